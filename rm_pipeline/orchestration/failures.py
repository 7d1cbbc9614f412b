"""Why a run failed, and telling someone when nobody was watching."""

import html
import os
from collections.abc import Iterator
from typing import Any

import dagster as dg

from rm_pipeline.errors import PipelineError, brief

# A webhook's URL is its password, so it is no setting: Dagster would store and show those.
WEBHOOK_VARIABLE = "RM_PIPELINE_WEBHOOK_URL"
UNATTENDED_TAGS = {"dagster/schedule_name", "dagster/sensor_name"}


def causes(error: Any) -> Iterator[Any]:
    while error:
        yield error
        error = error.cause


def own_message(error: Any) -> str | None:
    """The message of the `PipelineError` inside an error that Dagster recorded."""
    ours = (cause for cause in causes(error) if cause.cls_name in ("Failure", PipelineError.__name__))
    return next((cause.message.partition(": ")[2].strip() for cause in ours), None)


def build_failure_sensors(job: Any) -> list[dg.SensorDefinition]:
    @dg.run_failure_sensor(
        monitored_jobs=[job],
        default_status=dg.DefaultSensorStatus.RUNNING,
        minimum_interval_seconds=5,
        description=f"Posts to {WEBHOOK_VARIABLE} when a run that the schedule or the sensor started fails.",
    )
    def failure_webhook(context: dg.RunFailureSensorContext) -> None:
        run = context.dagster_run
        if UNATTENDED_TAGS & run.tags.keys():
            events = [*context.get_step_failure_events(), context.failure_event]
            errors = [error for event in events if (error := getattr(event.event_specific_data, "error", None))]
            messages = [*filter(None, map(own_message, errors)), *(error.message for error in errors)]
            _post(run.run_id, brief(next(iter(messages), context.failure_event.message), 1000))

    return [failure_webhook] if os.environ.get(WEBHOOK_VARIABLE) else []


def _post(run_id: str, message: str) -> None:
    import requests
    from urllib3.util import Retry

    # Slack reads <...> in `text` as a mention or a link, and a file name can be anything.
    body = {
        "text": html.escape(f"rm_pipeline run {run_id[:8]} failed: {message}", False),
        "run_id": run_id,
        "error": message,
    }
    retry = Retry(3, backoff_factor=1, status_forcelist=(429, 500, 502, 503, 504), allowed_methods=None)
    with requests.Session() as session:
        for scheme in ("http://", "https://"):
            session.mount(scheme, requests.adapters.HTTPAdapter(max_retries=retry))
        try:
            response = session.post(os.environ[WEBHOOK_VARIABLE], json=body, timeout=10)
            problem = None if response.ok else f"HTTP {response.status_code}"
        except requests.RequestException as error:
            problem = type(error).__name__
    # Raised out here, because Dagster would record the original error, whose text holds the URL.
    if problem:
        raise PipelineError(f"The webhook could not be called ({problem}). Check {WEBHOOK_VARIABLE}.")
