from collections.abc import Mapping, Sequence
from typing import Any

import dagster as dg

from rm_pipeline.orchestration import data_assets, model_assets, review_assets, training_assets
from rm_pipeline.orchestration.automation import build_schedule, build_sensor
from rm_pipeline.orchestration.io_manager import IO_MANAGER, artifact_io_manager
from rm_pipeline.orchestration.resources import build_resources
from rm_pipeline.orchestration.webhooks import build_webhook_sensors
from rm_pipeline.settings import Settings

JOB_NAME = "rm_pipeline_job"
DECLARED = {
    one.stage.name: one
    for one in (*data_assets.ASSETS, *training_assets.ASSETS, *model_assets.ASSETS, *review_assets.ASSETS)
}


def build_definitions(
    settings: Settings,
    resources: Mapping[str, Any] | None = None,
    executor: dg.ExecutorDefinition | None = dg.in_process_executor,
    key_prefix: Sequence[str] = (),
) -> dg.Definitions:
    """`resources` replace ours by key. Pass `executor=None` to merge into a project that sets its own."""
    assets = [declared.build(key_prefix) for declared in DECLARED.values()]
    # In-process: a process per step would spend seconds on imports before each one.
    job = dg.define_asset_job(
        job_name(key_prefix), assets, description="Everything, from raw files on.", executor_def=dg.in_process_executor
    )
    return dg.Definitions(
        assets=assets,
        resources=build_resources(settings) | {IO_MANAGER: artifact_io_manager()} | dict(resources or {}),
        jobs=[job],
        sensors=[build_sensor(job, settings), *build_webhook_sensors(job)],
        schedules=[build_schedule(job, settings)],
        executor=executor,
    )


def needed_for(asset: str) -> set[str]:
    """Itself, and all that must be made before it."""
    required = (name for name, is_optional in DECLARED[asset].inputs.items() if not is_optional)
    return {asset}.union(*map(needed_for, required))


def job_name(key_prefix: Sequence[str]) -> str:
    return "_".join([JOB_NAME, *key_prefix])
