import os
import time
from pathlib import Path

import dagster as dg
import pytest

from rm_pipeline.errors import PipelineError
from rm_pipeline.orchestration import checks
from rm_pipeline.orchestration.build import JOB_NAME, build_definitions
from rm_pipeline.orchestration.resources import StorageResource
from rm_pipeline.settings import ASSET_NAMES, Settings
from rm_pipeline_tests.support import prepare, rows_of, some_pairs, write_pairs


def test_every_asset_is_described_and_listed():
    definitions = build_definitions(Settings(cron="5 4 * * 1"))
    dg.Definitions.validate_loadable(definitions)
    assert {spec.key.to_user_string() for spec in definitions.resolve_all_asset_specs() if spec.description} == set(
        ASSET_NAMES
    )
    assert definitions.resolve_schedule_def("rm_pipeline_schedule").cron_schedule == "5 4 * * 1"
    with pytest.raises(PipelineError, match="--cron"):
        build_definitions(Settings(cron="nightly"))


def test_a_team_merges_the_definitions_with_its_own_resources(tokenizer):
    @dg.asset(deps=["reply_only_pairs"])
    def uploaded(storage: StorageResource) -> int:
        return len(rows_of(storage.out_folder / "reply_only_pairs.parquet"))

    write_pairs("theirs/a.parquet", some_pairs(5))
    storage = StorageResource(raw="theirs", out="their-out")
    ours = build_definitions(Settings(tokenizer=tokenizer, quantile=1), {"storage": storage}, executor=None)
    merged = dg.Definitions.merge(ours, dg.Definitions([uploaded], executor=dg.multiprocess_executor))
    selection = list(map(dg.AssetKey, [*ASSET_NAMES[:4], "uploaded"]))
    result = merged.resolve_implicit_global_asset_job_def().execute_in_process(asset_selection=selection)
    assert result.output_for_node("uploaded") == 5


def test_the_launchpad_changes_one_setting_and_keeps_the_others(tokenizer):
    write_pairs("other/a.parquet", some_pairs(5))
    job = build_definitions(Settings(raw="raw", out="chosen-out", tokenizer=tokenizer)).resolve_job_def(JOB_NAME)
    config = {"resources": {"storage": {"config": {"raw": "other"}}}}
    assert job.execute_in_process(config, asset_selection=list(map(dg.AssetKey, ASSET_NAMES[:3]))).success
    assert Path("chosen-out/length_stats.json").exists()


def test_an_asset_alone_needs_its_upstream():
    write_pairs("raw/a.parquet", some_pairs(5))
    job = build_definitions(Settings(raw="raw")).resolve_job_def(JOB_NAME)
    with pytest.raises(dg.Failure, match="no usable length_stats"):
        job.execute_in_process(asset_selection=[dg.AssetKey("reply_only_pairs")])


def test_the_ledger_check_notices_a_lost_pair():
    assert checks.ledger_balances(10, {"kept": 7, "dropped_rows": 3}).passed
    assert not checks.ledger_balances(10, {"kept": 7, "dropped_rows": 2}).passed


def test_the_sensor_waits_for_files_to_settle(tokenizer, monkeypatch):
    definitions = build_definitions(Settings(raw="raw", out="out"))
    sensor, cursor, clock = definitions.resolve_sensor_def("raw_files_sensor"), None, time.time()

    def fires(after_seconds):
        nonlocal cursor, clock
        clock += after_seconds
        monkeypatch.setattr(time, "time", lambda: clock)
        with dg.build_sensor_context(
            cursor=cursor, definitions=definitions, resources=definitions.resources
        ) as context:
            tick = sensor.evaluate_tick(context)
        cursor = tick.cursor
        return bool(tick.run_requests)

    assert not fires(0), "no folder yet"
    write_pairs("raw/a.parquet", some_pairs(5))
    prepare(tokenizer)
    assert [fires(0), fires(60)] == [False, False], "already processed"
    write_pairs("raw/b.parquet", some_pairs(5))
    assert not fires(60)
    os.utime("raw/b.parquet", (1, 1))
    assert [fires(60), fires(10), fires(30), fires(60)] == [False, False, True, False]
    Path("raw/b.parquet").unlink()
    assert [fires(0), fires(60)] == [False, True], "back to an earlier state"
