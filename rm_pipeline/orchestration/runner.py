"""Runs the job in this process, on the instance that the UI shows."""

import logging
from dataclasses import dataclass

import dagster as dg

from rm_pipeline.errors import PipelineError
from rm_pipeline.orchestration.build import JOB_NAME, build_definitions
from rm_pipeline.orchestration.failures import causes, own_message
from rm_pipeline.orchestration.instance import open_instance
from rm_pipeline.settings import Settings
from rm_pipeline.storage.workspace import Facts, Workspace

INTERRUPTIONS = ("KeyboardInterrupt", "DagsterExecutionInterruptedError")


@dataclass(frozen=True)
class Outcome:
    facts: dict[str, Facts]
    warnings: list[str]


def run_pipeline(settings: Settings, until: str | None) -> Outcome:
    job = build_definitions(settings).resolve_job_def(JOB_NAME)
    selection = dg.AssetSelection.assets(until).upstream() if until else dg.AssetSelection.all()
    with open_instance() as instance:
        result = job.execute_in_process(
            run_config={"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}},
            instance=instance,
            asset_selection=sorted(selection.resolve(job.asset_layer.asset_graph)) if until else None,
            raise_on_error=False,
        )
        logged = instance.all_logs(result.run_id)
    notes = [entry.user_message for entry in logged if entry.level == logging.WARNING and not entry.dagster_event]
    failed_checks = [check for check in result.get_asset_check_evaluations() if not check.passed]
    if not result.success:
        blocking = [check.description for check in failed_checks if check.blocking]
        failure = PipelineError(blocking[0]) if blocking else _failure(result)
        raise PipelineError("\n".join([str(failure), *notes])) if isinstance(failure, PipelineError) else failure
    assets = [
        event.asset_key.to_user_string() for event in result.get_asset_materialization_events() if event.asset_key
    ]
    facts = {done.name: done.facts for done in Workspace(settings.out_folder).results() if done.name in assets}
    return Outcome(facts, [check.description or check.check_name for check in failed_checks] + notes)


def _failure(result: dg.ExecuteInProcessResult) -> BaseException:
    """Our own errors as their message alone. Anything else is a bug, and keeps its traceback."""
    errors = [error for event in result.all_events if (error := getattr(event.event_specific_data, "error", None))]
    if message := next(filter(None, map(own_message, errors)), None):
        return PipelineError(message)
    if (
        any(cause.cls_name in INTERRUPTIONS for error in errors for cause in causes(error))
        or result.dagster_run.status == dg.DagsterRunStatus.CANCELED
    ):
        return KeyboardInterrupt()
    return RuntimeError("\n".join(error.to_string() for error in errors))
