"""What starts a run when nobody clicks."""

import json
import time
from datetime import UTC, datetime, timedelta
from typing import Any

import dagster as dg

from rm_pipeline.errors import PipelineError, brief
from rm_pipeline.orchestration.instance import end_dead_runs
from rm_pipeline.orchestration.resources import StorageResource
from rm_pipeline.pairs.raw_files import folder_state
from rm_pipeline.settings import AutomationSettings
from rm_pipeline.stages.raw_files import is_published
from rm_pipeline.storage.workspace import Workspace

UNFINISHED = [dg.DagsterRunStatus[name] for name in ("QUEUED", "NOT_STARTED", "STARTING", "STARTED")]
# A run that lost its process before it began must not hold up the schedule for ever.
LONGEST_START = timedelta(hours=6)


def build_sensor(job: Any, settings: AutomationSettings) -> dg.SensorDefinition:
    @dg.sensor(
        job=job,
        minimum_interval_seconds=min(settings.settle_seconds, 15),
        default_status=dg.DefaultSensorStatus.RUNNING,
        description="Runs the pipeline when raw files were added, changed or removed, and have stopped changing.",
    )
    def raw_files_sensor(
        context: dg.SensorEvaluationContext, storage: StorageResource
    ) -> dg.RunRequest | dg.SkipReason:
        try:
            seen = folder_state(storage.raw_folder, storage.ignore)
        except OSError as error:
            return dg.SkipReason(f"Cannot list {storage.raw_folder}: {error.strerror}.")
        cursor = json.loads(context.cursor or "{}")
        if cursor.get("seen") != seen:
            # No run key: adding a file and deleting it again brings back an earlier state, which must run too.
            cursor |= {"seen": seen, "since": time.time()}
        outcome = _decide(cursor, storage, settings.settle_seconds)
        context.update_cursor(json.dumps(cursor))
        return outcome

    return raw_files_sensor


def _decide(cursor: dict[str, Any], storage: StorageResource, settle_seconds: int) -> dg.RunRequest | dg.SkipReason:
    if cursor.get("seen") is None:
        return dg.SkipReason(f"{storage.raw_folder} holds no data file yet.")
    if cursor.get("handled") == cursor["seen"]:
        return dg.SkipReason("No raw file has changed.")
    if time.time() - cursor["since"] < settle_seconds:
        return dg.SkipReason("Waiting for the raw files to stop changing.")
    if Workspace(storage.out_folder).is_busy():
        return dg.SkipReason("Waiting for the current run to finish.")
    is_first_look = "handled" not in cursor
    cursor["handled"] = cursor["seen"]
    if is_first_look and is_published(storage.raw_folder, storage.out_folder, storage.ignore):
        return dg.SkipReason("The results are up to date.")
    return dg.RunRequest()


def build_schedule(job: Any, settings: AutomationSettings) -> dg.ScheduleDefinition:
    def tick(context: dg.ScheduleEvaluationContext, storage: StorageResource) -> dg.RunRequest | dg.SkipReason:
        end_dead_runs(context.instance)
        recent = dg.RunsFilter(job_name=job.name, statuses=UNFINISHED, updated_after=datetime.now(UTC) - LONGEST_START)
        if Workspace(storage.out_folder).is_busy() or context.instance.get_runs(recent, limit=1):
            return dg.SkipReason("The run before this one has not finished.")
        return dg.RunRequest()

    try:
        return dg.schedule(
            name="rm_pipeline_schedule",
            job=job,
            cron_schedule=settings.cron,
            execution_timezone=settings.timezone,
            description="Runs the pipeline at set times, unless it is still running. Off until you switch it on.",
        )(tick)
    except dg.DagsterInvalidDefinitionError as error:
        raise PipelineError(f"{brief(error)} Correct --cron or --timezone.") from None
