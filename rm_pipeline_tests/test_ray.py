import secrets
import subprocess
import sys
import threading
from collections import Counter
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from rm_pipeline.reading import formats
from rm_pipeline_tests.support import ROOT, background, free_port, invoke, outputs_of, some_pairs, wait_for, write_pairs

pytestmark = pytest.mark.slow


@pytest.fixture
def cluster(monkeypatch):
    pytest.importorskip("ray")
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    monkeypatch.setenv("RAY_AUTH_MODE", "token")
    monkeypatch.setenv("RAY_AUTH_TOKEN", secrets.token_hex())
    with background(sys.executable, ROOT / "rm_pipeline_tests/ray_cluster.py", stdin=subprocess.PIPE) as process:
        yield wait_for(Path("address").read_text), process


def test_two_nodes_give_the_local_outputs_even_if_one_is_killed(cluster, tokenizer, monkeypatch):
    import ray

    from rm_pipeline.execution import ray_workers
    from rm_pipeline.models.ray_embedder import RayEmbedder

    address, nodes = cluster
    pairs = some_pairs(6000)
    write_pairs("raw/large.parquet", pairs, keywords=[["good"] if n < 12 else None for n in range(len(pairs))])
    pq.write_table(pq.read_table("raw/large.parquet"), "raw/large.parquet", row_group_size=500)
    monkeypatch.setattr(formats, "PART_BYTES", 10_000)
    monkeypatch.setattr("rm_pipeline.pairs.bundling.BUNDLE_BYTES", 0)
    flags = ["run", "--raw", "raw", "--tokenizer", tokenizer]
    invoke(*flags, "--out", "local")

    Path("tasks").mkdir()
    log, run_task, actors = Path("tasks").resolve(), ray_workers._run_task, Counter()

    def logged_task(*arguments):
        context = ray.get_runtime_context()
        (log / f"{context.get_node_id()}.{context.get_task_id()}").touch()
        return run_task(*arguments)

    def count_actors(self, release=RayEmbedder.release):
        actors["started"] = len(self._actors)
        release(self)

    monkeypatch.setattr(ray_workers, "_run_task", logged_task)
    monkeypatch.setattr(RayEmbedder, "release", count_actors)
    invoke(*flags, "--out", "spread", "--ray-address", address)
    assert outputs_of("spread") == outputs_of("local")
    assert len({path.stem for path in log.iterdir()}) == actors["started"] == 2

    def kill_the_worker_midway(before=len(list(log.iterdir()))):  # noqa: B008
        wait_for(lambda: len(list(log.iterdir())) >= before + 4)
        nodes.stdin.write(b"\n")
        nodes.stdin.flush()

    threading.Thread(target=kill_the_worker_midway).start()
    invoke(*flags, "--out", "survived", "--ray-address", address, "--until", "training_sets")
    assert Path("killed").exists()
    assert outputs_of("survived").items() <= outputs_of("local").items()


def test_a_cluster_that_is_down_is_named():
    pytest.importorskip("ray")
    assert "Cannot join the Ray cluster" in invoke("run", "--ray-address", f"127.0.0.1:{free_port()}", expect=1)
