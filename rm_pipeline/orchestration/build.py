import dagster as dg

from rm_pipeline.orchestration import data_assets, model_assets
from rm_pipeline.orchestration.automation import build_schedule, build_sensor
from rm_pipeline.orchestration.resources import build_resources
from rm_pipeline.settings import Settings

JOB_NAME = "rm_pipeline_job"
ASSETS = [*data_assets.ASSETS, *model_assets.ASSETS]


def build_definitions(settings: Settings) -> dg.Definitions:
    # In-process: a process per step would spend seconds on imports before each one.
    job = dg.define_asset_job(
        JOB_NAME, ASSETS, description="Everything, from raw files on.", executor_def=dg.in_process_executor
    )
    return dg.Definitions(
        assets=ASSETS,
        resources=build_resources(settings),
        jobs=[job],
        sensors=[build_sensor(job, settings)],
        schedules=[build_schedule(job, settings)],
        executor=dg.in_process_executor,
    )
