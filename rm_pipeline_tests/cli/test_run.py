import re
import shutil
import subprocess
import sys
from pathlib import Path

import dagster as dg
import pytest
import torch

from rm_pipeline.settings import ASSET_NAMES
from rm_pipeline_tests.support import (
    COMMAND,
    ROOT,
    free_port,
    hash_score,
    invoke,
    json_of,
    outputs_of,
    rows_of,
    sample_rows,
    some_pairs,
    write_pairs,
)


@pytest.fixture
def run(tokenizer):
    write_pairs("raw/a.parquet", some_pairs(40))
    return lambda *flags, **options: invoke(
        "run", "--raw", "raw", "--out", "out", "--tokenizer", tokenizer, *flags, **options
    )


@pytest.mark.slow
def test_a_first_run_takes_the_sample_through_the_whole_chain():
    output = invoke("run")
    assert "model-written sample" in output
    assert "the embedder's" in output
    assert re.search(r"\nNote +No model was named.+\nReport +data/out/sample/report.html\n", output)
    assert "worse" not in output
    out = Path("data/out/sample")
    kept, dropped = rows_of(out / "reply_only_pairs.parquet"), rows_of(out / "dropped_pairs.parquet")
    assert len(kept) + len(dropped) == len(sample_rows())
    assert {row["reason"] for row in dropped} == {"empty", "identical", "duplicate", "contradiction", "length_gap"}
    assert len(rows_of(out / "rule_rewards.parquet")) == 2 * len(kept) == 2 * len(rows_of(out / "http_eval.parquet"))
    assert json_of(out / "model_comparison.json")["verdict"] is None
    assert json_of(out / "http_eval.json")["view"] == "reply_only"
    assert {row["split"] for row in rows_of(out / "other_models/baseline.parquet")} == {"holdout"}

    with dg.DagsterInstance.from_config(".dagster") as instance:
        assert [run.is_success for run in instance.get_runs()] == [True]
        assert not instance.telemetry_enabled
        for name in ASSET_NAMES:
            metadata = instance.get_latest_materialization_event(dg.AssetKey(name)).asset_materialization.metadata
            assert {"dagster/row_count", "dagster/column_schema", "preview"} <= metadata.keys(), name


@pytest.mark.slow
def test_a_rerun_rewrites_nothing_and_a_changed_one_equals_a_rebuild(run):
    run()
    stamps = {path: path.stat().st_mtime_ns for path in Path("out").glob("*.*") if path.is_file()}
    run()
    assert {path: path.stat().st_mtime_ns for path in stamps} == stamps

    write_pairs("raw/b.parquet", some_pairs(10, "b"))
    run("--min-len", "5", "--quantile", "0.5")
    rerun = outputs_of("out")
    for path in Path("out").iterdir():
        if path.name != "split_record":
            shutil.rmtree(path) if path.is_dir() else path.unlink()
    run("--min-len", "5", "--quantile", "0.5")
    assert outputs_of("out") == rerun


def test_data_versions_cover_settings(run):
    def versions(*flags):
        run("--until", "reply_only_pairs", *flags)
        with dg.DagsterInstance.from_config(".dagster") as instance:
            events = [instance.get_latest_materialization_event(dg.AssetKey(name)) for name in ASSET_NAMES[:4]]
            return [event.asset_materialization.tags["dagster/data_version"] for event in events]

    assert [a == b for a, b in zip(versions(), versions("--quantile", "0.5"), strict=True)] == [
        True,
        True,
        False,
        False,
    ]


@pytest.mark.slow
def test_a_failed_run_leaves_the_last_good_outputs(run):
    run()
    good = outputs_of("out")
    write_pairs("raw/b.parquet", some_pairs(10, "b"))
    assert "is not working" in run("--server-url", f"http://127.0.0.1:{free_port()}", "--retries", "0", expect=1)
    assert outputs_of("out") == good

    Path("raw/broken.parquet").write_text("half a file")
    assert "broken.parquet" in run(expect=1)
    assert outputs_of("out") == good

    shutil.rmtree("raw")
    write_pairs("raw/c.parquet", [("p", "same", "same")])
    assert "No pair is left of 1 read (dropped: 1 identical)" in run(expect=1)
    assert outputs_of("out") == good


@pytest.mark.slow
def test_a_failed_run_is_never_published_later_and_fixes_no_side(run):
    run("--holdout", "0.9", "--server-url", f"http://127.0.0.1:{free_port()}", "--retries", "0", expect=1)
    run("--until", "reply_only_pairs")
    assert not Path("out/training_sets").exists()
    run("--until", "training_sets")
    assert len(rows_of("out/training_sets/reply_only/holdout.parquet")) < 12
    assert "applies only to new prompts" in run("--until", "training_sets", "--holdout", "0.9")


@pytest.mark.slow
def test_editing_a_comment_rebuilds_nothing_and_editing_a_template_the_report(tokenizer):
    write_pairs("raw/a.parquet", some_pairs(20))
    shutil.copytree(ROOT / "rm_pipeline", "rm_pipeline")

    def versions():
        subprocess.run([*COMMAND, "run", "--raw", "raw", "--out", "out", "--tokenizer", tokenizer], check=True)
        return {name: entry["version"] for name, entry in json_of("out/outputs.json")["assets"].items()}

    before = versions()
    for path in Path("rm_pipeline").rglob("*.py"):
        path.write_text(path.read_text() + "# A comment.\n")
    page = Path("rm_pipeline/report/templates/report.html")
    page.write_text(page.read_text() + "<p>New.</p>")
    assert [name for name, version in versions().items() if version != before[name]] == ["report"]


def test_another_raw_folder_does_not_take_over_a_projects_assets(run):
    Path("rm-pipeline.toml").write_text('raw = "raw"\nout = "out"')
    write_pairs("other/a.parquet", some_pairs(7, "b"))
    run("--until", "cleaned_pairs")
    run("--until", "cleaned_pairs", "--raw", "other", "--out", "elsewhere")
    with dg.DagsterInstance.from_config(".dagster") as instance:
        rows = {
            len(key.path): instance.get_latest_materialization_event(key).asset_materialization.metadata["read"].value
            for key in instance.get_asset_keys()
            if key.path[-1] == "cleaned_pairs"
        }
    assert rows == {1: 40, 2: 7}


@pytest.mark.slow
def test_outputs_of_older_data_are_set_aside(run):
    run()
    scores = Path("out/http_eval.csv").read_bytes()
    run("--until", "reply_only_pairs")
    assert Path("out/http_eval.csv").exists()
    assert "keeps the last whole run" in run("--until", "cleaned_pairs", "--cleaning", "plain")
    assert Path("out/http_eval.csv").exists()
    run("--until", "reply_only_pairs", "--quantile", "0.5")
    assert not Path("out/http_eval.csv").exists()
    assert Path("out/outdated/http_eval.csv").read_bytes() == scores


def test_unscored_pairs_raise_a_warning(run, serve):
    server = serve(lambda text: None if "bad a1 " in text else len(text))
    assert "1 of 40 pairs are unscored" in run("--server-url", server.url, "--quantile", "1")


@pytest.mark.slow
def test_a_release_gate_in_the_pipeline(run, serve):
    write_pairs("raw/a.parquet", some_pairs(500))
    good, bad = serve(lambda text: text.count("good") + hash_score(text) / 2), serve()
    assert "old is better than" in run(
        "--server-url", f"old={good.url}", "--server-url", bad.url, "--require", "better"
    )
    assert json_of("out/http_eval.json")["sent_sample"][0] == "good a0 <|im_end|>"

    good.shutdown()
    shutil.rmtree("out/.rm-cache")
    output = run("--server-url", f"new={bad.url}", "--incumbent", "old", "--require", "not_worse", expect=3)
    assert "new is worse than old@" in output
    assert "new is worse" in Path("out/report.html").read_text()
    with dg.DagsterInstance.from_config(".dagster") as instance:
        key = dg.AssetCheckKey(dg.AssetKey("model_comparison"), "release_gate")
        assert instance.get_latest_asset_check_evaluation_record(key).status.value == "FAILED"


def test_warnings_for_an_idle_column_rule_and_a_model_below_the_baseline(run, serve):
    backwards = [
        f"--server-url={serve(lambda text, n=n: n * hash_score(text) - 9 * text.count('good')).url}" for n in (1, 2)
    ]
    output = run(*backwards, "--holdout", "0.5", "--columns", "*.csv:chosen=best")
    assert "matches no raw file" in output
    assert "worse than the n-gram baseline" in output


@pytest.mark.slow
def test_one_pair_is_enough_for_a_run(run, serve):
    write_pairs("raw/a.parquet", some_pairs(1))
    assert "no second model" in run("--server-url", serve().url)
    two = ["--out", "none-held-out", "--server-url", serve().url, "--server-url", serve(len).url, "--holdout", "0"]
    assert "there is no held-out pair" in run(*two, "--require", "not_worse", expect=3)


def test_two_raw_folders_of_one_name_do_not_replace_each_other(tokenizer):
    for team in ("one", "two"):
        write_pairs(f"{team}/pk/a.parquet", some_pairs(3, team))
    invoke("run", "--raw", "one/pk", "--tokenizer", tokenizer, "--until", "length_stats")
    assert "another raw folder" in invoke("run", "--raw", "two/pk", "--tokenizer", tokenizer, expect=1)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--device", f"cuda:{torch.cuda.device_count()}"], "Use --device cpu or auto"),
        (["--device", "gpu"], "auto, cpu, cuda"),
        (["--quantile", "95"], "--quantile: Input should be less than or equal to 1"),
        (["--out", "s3://bucket/x"], "--out: This must be a folder, not a URL"),
        (["--raw", "missing"], "missing is not a folder"),
        (["--out", "raw"], "among the raw files"),
        (["--cutoff", "0"], "Raise --cutoff"),
        (["--server-url", "http://me:hunter2@127.0.0.1:1"], "holds credentials"),
    ],
)
def test_mistakes_get_a_plain_message(run, flags, message):
    write_pairs("raw/a.parquet", [("p", "a long reply", "b")])
    output = run(*flags, expect=1)
    assert message in output
    assert "hunter2" not in output


def test_help_imports_nothing_heavy():
    imports = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "rm_pipeline", "--help"], capture_output=True, text=True
    )
    assert "serve" in imports.stdout
    assert not [name for name in ("dagster", "torch", "numpy", "pyarrow", "pydantic") if name in imports.stderr]
