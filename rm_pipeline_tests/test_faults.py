"""After each fault: no torn output, no raw file touched, nothing left held, and the next run equals a clean rebuild.

`make faults` runs this with 50 kills instead of 3.
"""

import os
import random
import shutil
import signal
import subprocess
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

import dagster as dg
import psutil
import pytest

from rm_pipeline.stages.raw_files import raw_files
from rm_pipeline.storage.workspace import Workspace
from rm_pipeline_tests.support import (
    COMMAND,
    background,
    free_port,
    hash_score,
    invoke,
    outputs_of,
    some_pairs,
    wait_for,
    write_pairs,
)

pytestmark = pytest.mark.slow
KILLS = int(os.environ.get("RM_PIPELINE_TEST_KILLS", "3"))


class Site:
    """An output folder with the results of one file, and a second file waiting."""

    def __init__(self, tokenizer):
        self.flags = ["run", "--raw", "raw", "--tokenizer", tokenizer, "--out"]
        write_pairs("raw/a.parquet", some_pairs(200))
        os.utime("raw/a.parquet", (0, 0))  # So that a folder without a past also takes it for the older file.
        invoke(*self.flags, "out")
        shutil.copytree("out", "before")
        write_pairs("raw/b.parquet", some_pairs(100, "b"))
        invoke(*self.flags, "clean")
        self.old, self.new, self.raw = outputs_of("out"), outputs_of("clean"), self.raw_files()

    def raw_files(self):
        return {path.name: (path.read_bytes(), path.stat().st_mtime_ns) for path in Path("raw").iterdir()}

    def assert_whole(self):
        assert self.raw_files() == self.raw
        assert outputs_of("out") in (self.old, self.new)

    def assert_recovers(self):
        self.assert_whole()
        assert not Workspace(Path("out")).is_busy()
        invoke(*self.flags, "out")
        assert outputs_of("out") == self.new
        assert not list(Path("out").rglob("*.partial"))
        with dg.DagsterInstance.from_config(".dagster") as instance:
            assert not instance.event_log_storage.get_concurrency_run_ids()


@pytest.fixture
def site(tokenizer):
    return Site(tokenizer)


def has_started():
    return raw_files.find_latest(Workspace(Path("out"))).summary.files[-1].name == "b.parquet"


def survivors(group):
    members = (process for process in psutil.process_iter(["status"]) if process.info["status"] != "zombie")
    return [process for process in members if psutil.pid_exists(process.pid) and os.getpgid(process.pid) == group]


def test_kill_9_at_random_moments(site):
    generator, seconds = random.Random(0), None
    for _ in range(KILLS + 1):
        shutil.rmtree("out")
        shutil.copytree("before", "out")
        with background(*COMMAND, *site.flags, "out") as process:
            wait_for(has_started)
            if seconds is None:  # The first round only measures how long there is to kill in.
                started = time.monotonic()
                assert process.wait() == 0
                seconds = time.monotonic() - started
                continue
            time.sleep(generator.uniform(0, seconds))
            process.kill()
            process.wait()
            wait_for(lambda: not survivors(process.pid), seconds=10)
        site.assert_recovers()


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_a_stop_while_holding_the_gpu_slot_and_waiting_for_a_server(site, serve, stop):
    asked = []
    server = serve(intercept=lambda request: asked.append(1) or time.sleep(20))
    # A background shell job would otherwise pass on its indifference to Ctrl-C.
    listening = {"preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)}
    with background(*COMMAND, *site.flags, "out", "--server-url", server.url, **listening) as process:
        wait_for(lambda: asked)
        os.killpg(process.pid, stop)
        assert process.wait(15) == (130 if stop == signal.SIGINT else -stop)
    assert "Traceback" not in Path("background.log").read_text()
    site.assert_recovers()


def test_a_second_run_waits_for_the_first(site):
    with ExitStack() as stack:
        with Workspace(Path("out")).locked(print):
            runs = [stack.enter_context(background(*COMMAND, *site.flags, "out")) for _ in range(2)]
            wait_for(lambda: Path("background.log").read_text().count("Another run is writing") == 2)
        assert [run.wait(120) for run in runs] == [0, 0]
    site.assert_recovers()


def test_a_full_disk_and_a_read_only_one(site):
    if not shutil.which("unshare") or subprocess.run(["unshare", "-rm", "true"], capture_output=True).returncode:
        pytest.skip("mounting a small disk needs Linux user namespaces")
    size = sum(path.stat().st_size + 4096 for path in Path("out").rglob("*"))
    script = f"""
        mount -t tmpfs -o size={size} tmpfs out && cp -a before/. out || exit 9
        head -c {size} /dev/zero >out/filler; truncate -s -150K out/filler
        "$@"; echo "status $?"
        mount -o remount,ro out
        "$@"; echo "status $?"
        cp -a out after && rm after/filler
    """
    shell = ["unshare", "-rm", "sh", "-c", script, "sh", *COMMAND, *site.flags, "out"]
    output = subprocess.run(shell, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True).stdout
    assert output.count("status 1") == 2, output
    assert "Check the disk's space" in output
    assert "Read-only file system" in output
    assert "Traceback" not in output
    shutil.rmtree("out")
    Path("after").rename("out")
    site.assert_recovers()


def test_bad_servers_half_a_file_and_a_damaged_cache(site, serve):
    answers = ["reset", (200, b"<html>"), (200, {"rewards": "high"}), (502, b"")]
    servers = [serve(intercept=lambda request, answer=answer: answer) for answer in answers]
    for server in [*servers, serve(lambda text: time.sleep(1) or hash_score(text))]:
        flags = ["--server-url", server.url, "--timeout", "0.1", "--retries", "1", "--backoff", "0"]
        assert "is not working" in invoke(*site.flags, "out", *flags, expect=1)
        site.assert_whole()

    Path("raw/c.parquet").write_bytes(site.raw["b.parquet"][0][:-100])
    assert "c.parquet" in invoke(*site.flags, "out", expect=1)
    Path("raw/c.parquet").unlink()
    site.assert_recovers()

    generator = random.Random(0)
    for share in (0.2, 1):
        for path in sorted(Path("out").rglob("*")):
            if path.is_file() and not {"split_record", "snapshots"} & set(path.parts) and generator.random() < share:
                os.truncate(path, path.stat().st_size // 2) if generator.random() < 0.6 else path.unlink()
        invoke(*site.flags, "out")
        assert outputs_of("out") == site.new


def test_the_cache_does_not_grow(site):
    def cached():
        return Counter(path.suffix for path in Path("out/.rm-cache").rglob("*"))

    before = cached()
    invoke(*site.flags, "out")
    Path("raw/a.parquet").unlink()
    invoke(*site.flags, "out")
    assert cached() <= before


def test_no_network_with_and_without_cached_models(tmp_path):
    from rm_pipeline import compute_rewards

    compute_rewards(["fills the cache"], keywords=[["cache"]])
    write_pairs("raw/a.parquet", some_pairs(2), keywords=[["good"]] * 2)
    command = [*COMMAND, "run", "--raw", "raw", "--until", "rule_rewards"]
    offline = os.environ | {"HF_ENDPOINT": f"http://127.0.0.1:{free_port()}"}
    uncached = subprocess.run(
        command, env=offline | {"HF_HUB_CACHE": str(tmp_path / "empty")}, capture_output=True, text=True
    )
    assert "cannot be fetched from Hugging Face" in uncached.stderr
    assert "Traceback" not in uncached.stderr
    cached = subprocess.run(command, env=offline, capture_output=True, text=True)
    assert cached.returncode == 0, cached.stderr
