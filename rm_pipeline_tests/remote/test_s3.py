import json
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import dagster as dg
import pytest

from rm_pipeline.errors import PipelineError
from rm_pipeline.orchestration import automation
from rm_pipeline.orchestration.build import JOB_NAME, build_definitions
from rm_pipeline.pairs.sources import each_data_file, fetch_benchmarks, fetch_raw
from rm_pipeline.settings import Settings
from rm_pipeline.urls import source_of
from rm_pipeline_tests.support import COMMAND, background, invoke, json_of, outputs_of, prepare, some_pairs

CACHE = Path("out/.rm-cache")
REFUSED = 403, "AccessDenied", "Access Denied"


def jsonl(count, tag="a"):
    rows = (dict(zip(("prompt", "chosen", "reject"), pair, strict=True)) for pair in some_pairs(count, tag))
    return "".join(json.dumps(row) + "\n" for row in rows).encode()


def fetch(url, *ignore):
    listing = fetch_raw(source_of(url), ignore, CACHE.resolve())
    return {file.name: Path(listing.folder, file.name).read_bytes() for file in listing.files}


def copies():
    return sorted(path.name for path in CACHE.rglob("*") if path.is_file() and path.parent.name != ".receipts")


def test_only_new_and_changed_data_files_are_fetched(bucket):
    raw = f"{bucket.url}/raw/"
    for key in ("a.csv", "周 1/b.csv", "old/c.csv", "notes.txt", ".hidden/d.csv", "folder/"):
        bucket.put(f"raw/{key}", b"one")
    bucket.put("raw-2/e.csv", b"one")
    assert fetch(raw, "old/*") == {"a.csv": b"one", "周 1/b.csv": b"one"}
    assert bucket.fetched() == ["raw/a.csv", "raw/周 1/b.csv"]

    bucket.put("raw/a.csv", b"two")
    bucket.put("raw/周 1/b.csv", b"one")
    assert fetch(raw, "old/*") == {"a.csv": b"two", "周 1/b.csv": b"one"}
    assert bucket.fetched() == ["raw/a.csv"], "the same size with other bytes, but not the same bytes again"

    bucket.delete("raw/周 1/b.csv")
    assert fetch(raw, "old/*") == {"a.csv": b"two"}
    assert (bucket.fetched(), copies()) == ([], ["a.csv"])

    next(CACHE.rglob("a.csv")).write_bytes(b"bad")
    assert fetch(f"{raw}a.csv") == {"a.csv": b"two"}


def test_odd_keys_stay_inside_the_mirror(bucket):
    for key in ("raw/../../../../../../../x.csv", "raw//slash.csv", "raw/spark.parquet/part-0.parquet"):
        bucket.put(key, b"one")
    bucket.put("raw/spark.parquet", b"")
    assert list(fetch(f"{bucket.url}/raw")) == ["slash.csv", "spark.parquet/part-0.parquet"]
    assert not list(Path().rglob("x.csv"))
    bucket.put("raw/slash.csv", b"two")
    with pytest.raises(PipelineError, match=r"raw/slash\.csv is the name of two files"):
        fetch(f"{bucket.url}/raw")


def test_a_file_replaced_during_its_download_is_not_kept(bucket):
    def replace_once(request):
        if request.path.endswith("a.csv"):
            bucket.intercept = lambda request: None
            bucket.put("a.csv", b"two")

    bucket.put("a.csv", b"one")
    bucket.intercept = replace_once
    with pytest.raises(PipelineError, match=r"a\.csv changed while it was fetched"):
        fetch(bucket.url)
    bucket.put("a.csv", b"one")
    assert fetch(bucket.url) == {"a.csv": b"one"}


def test_faults_name_the_fix_and_no_secret_and_keep_the_copies(bucket, monkeypatch):
    def problem(url=bucket.url):
        with pytest.raises(PipelineError) as caught:
            fetch(url)
        assert caught.value.__context__ is None
        assert copies() == ["a.csv"]
        return str(caught.value)

    bucket.put("a.csv", b"one")
    bucket.put("docs/notes.txt", b"one")
    fetch(bucket.url)
    assert "Cannot list s3://no-such-bucket: it was not found" in problem("s3://no-such-bucket")
    assert f"There is no file at {bucket.url}/typo" in problem(f"{bucket.url}/typo")
    assert "holds no data file" in problem(f"{bucket.url}/docs")
    assert "Nothing reads s4:// URLs" in problem("s4://bucket")
    bucket.intercept = lambda request: (403, "InvalidAccessKeyId", "No key dummy-key-id at http://me:pw@host/?sig=1")
    assert "access was refused (No key $AWS_ACCESS_KEY_ID at http://host/)" in problem()
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    assert "FSSPEC_S3_ANON=true" in problem()


def test_a_missing_driver_is_named(bucket):
    code = "import sys; sys.modules['s3fs'] = None; from rm_pipeline.pairs.sources import *; "
    code += f"next(each_data_file('{bucket.url}'))"
    assert "its extra: '.[s3]'" in subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr


def test_benchmarks_may_overlap_and_are_dropped_when_no_longer_named(bucket):
    bucket.put("bench/a.csv", b"one")
    bucket.put("bench/b.csv", b"two")
    paths = fetch_benchmarks([f"{bucket.url}/bench", "mine.csv", f"{bucket.url}/bench/b.csv"], CACHE)
    assert [Path(path).name for path in paths] == ["a.csv", "b.csv", "mine.csv", "b.csv"]
    assert bucket.fetched() == ["bench/a.csv", "bench/b.csv"]
    assert (fetch_benchmarks(["mine.csv"], CACHE), copies()) == (["mine.csv"], [])


def test_each_data_file_is_fetched_in_its_turn(bucket):
    bucket.put("a.csv", b"one")
    bucket.put("b/c.csv", b"two")
    files = each_data_file(bucket.url)
    name, first = next(files)
    assert (name, first.read_bytes(), bucket.fetched()) == ("a.csv", b"one", ["a.csv"])
    assert [(name, path.read_bytes()) for name, path in files] == [("b/c.csv", b"two")]
    assert not first.exists()


@pytest.fixture
def instance():
    with dg.instance_for_test(overrides={"telemetry": {"enabled": False}}) as instance:
        yield instance


def sensor_for(monkeypatch, instance, **chosen):
    """A function that lets time pass, and returns "run" or the reason for skipping."""
    definitions = build_definitions(Settings(out="out", **chosen))
    sensor, cursor, clock = definitions.resolve_sensor_def("raw_files_sensor"), None, time.time()

    def tick(after_seconds=60):
        nonlocal cursor, clock
        clock += after_seconds
        monkeypatch.setattr(time, "time", lambda: clock)
        with dg.build_sensor_context(
            instance, cursor=cursor, definitions=definitions, resources=definitions.resources
        ) as context:
            result = sensor.evaluate_tick(context)
        cursor = result.cursor
        return "run" if result.run_requests else result.skip_message

    return tick


@pytest.mark.slow
def test_the_sensor_sees_changes_and_sits_out_an_outage(bucket, tokenizer, monkeypatch, instance):
    bucket.put("a.jsonl", jsonl(5))
    prepare(tokenizer, bucket.url)
    bucket.fetched()
    tick = sensor_for(monkeypatch, instance, raw=bucket.url)
    assert [tick(), tick()][-1] == "The results are up to date."
    bucket.put("a.jsonl", jsonl(5, "b"))
    assert [tick(), tick()] == ["Waiting for the raw files to stop changing.", "run"]

    bucket.intercept = lambda request: (503, "ServiceUnavailable", "Down")
    assert tick().startswith(f"Cannot list {bucket.url}")
    silence = threading.Event()
    bucket.intercept = lambda request: silence.wait(20) and None
    with monkeypatch.context() as patch:
        patch.setattr(automation, "LISTING_SECONDS", 0.2)
        assert "within 0.2 seconds" in tick()
    silence.set()
    assert tick() == "No raw file has changed."
    assert not bucket.fetched()

    instance.add_run(dg.DagsterRun(JOB_NAME, status=dg.DagsterRunStatus.FAILURE))
    assert tick() == "No raw file has changed."
    bucket.intercept = lambda request: REFUSED
    assert "access was refused" in tick()
    bucket.intercept = lambda request: None
    assert [tick(), tick()] == ["run", "No raw file has changed."], "a failed run is tried once more after an outage"


@pytest.mark.slow
def test_the_sensor_watches_benchmarks(bucket, monkeypatch, instance):
    bucket.put("raw/a.jsonl", jsonl(5))
    bucket.put("bench.jsonl", jsonl(1))
    tick = sensor_for(monkeypatch, instance, raw=f"{bucket.url}/raw", benchmark=[f"{bucket.url}/bench.jsonl"])
    assert [tick(), tick(), tick()][1:] == ["run", "No raw file has changed."]
    bucket.put("bench.jsonl", jsonl(2))
    assert [tick(), tick()][-1] == "run"


@pytest.mark.slow
def test_a_run_on_urls_equals_one_on_paths_and_shows_the_urls(bucket, tokenizer):
    files = {"pk/a.jsonl": jsonl(30), "pk/b.jsonl": jsonl(30, "b"), "bench.jsonl": jsonl(3)}
    Path("pk").mkdir()
    for name, body in files.items():
        bucket.put(name, body)
        Path(name).write_bytes(body)
    run = "run", "--tokenizer", tokenizer, "--until", "training_sets"
    raw = f"{bucket.url}/pk"
    remote = *run, "--raw", raw, "--benchmark", f"{bucket.url}/bench.jsonl"
    invoke(*run, "--raw", "pk", "--benchmark", "bench.jsonl", "--out", "local")
    summary = invoke(*remote)
    assert f"2 files in {raw}" in summary
    assert "3 benchmark_overlap" in summary
    assert outputs_of("data/out/pk") == outputs_of("local")
    assert json_of("data/out/pk/outputs.json")["raw"] == raw
    assert any(f'"{raw}"' in path.read_text() for path in Path("data/out/pk/snapshots").rglob("*.json"))
    assert bucket.fetched() == sorted(files)
    invoke(*remote)
    assert not bucket.fetched()
    assert "another raw folder" in invoke(*run, "--raw", "pk", expect=1)

    bucket.put("pk/c.parquet", b"not parquet")
    assert f"Cannot read {raw}/c.parquet" in invoke(*remote, expect=1)
    bucket.intercept = lambda request: REFUSED
    assert f"Cannot list {raw}: access was refused" in invoke(*remote, expect=1)
    assert outputs_of("data/out/pk") == outputs_of("local")


@pytest.mark.slow
def test_a_killed_download_leaves_nothing_wrong(bucket):
    body = bytes(range(256)) * 80_000
    bucket.put("a.csv", body)
    is_midway, is_killed = threading.Event(), threading.Event()

    def stall(request):
        if request.range and request.range.ranges[0][0]:
            is_midway.set()
            is_killed.wait(60)

    bucket.intercept = stall
    with background(*COMMAND, "run", "--raw", bucket.url, "--out", "out", "--until", "raw_files") as process:
        assert is_midway.wait(120), Path("background.log").read_text()
        process.send_signal(signal.SIGKILL)
    is_killed.set()
    assert list(CACHE.rglob("*.partial"))
    assert fetch(bucket.url) == {"a.csv": body}
    assert not list(CACHE.rglob("*.partial"))
