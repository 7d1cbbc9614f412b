"""The Dagster instance that the command line and the UI share."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import dagster as dg
from dagster._core.instance.ref import InstanceRef
from filelock import FileLock, Timeout

from rm_pipeline.errors import PipelineError

DEFAULT_HOME = ".dagster"


def prepare_home() -> Path:
    """DAGSTER_HOME, or .dagster in the working folder. A dagster.yaml that is already there stays."""
    home = Path(os.environ.get("DAGSTER_HOME") or DEFAULT_HOME).expanduser().resolve()
    try:
        home.mkdir(parents=True, exist_ok=True)
        if not (home / "dagster.yaml").exists():
            shutil.copyfile(Path(__file__).with_name("dagster.yaml"), home / "dagster.yaml")
    except OSError as error:
        raise PipelineError(f"Cannot keep the run history in {home}: {error.strerror}. Set DAGSTER_HOME.") from None
    return home


def open_instance() -> dg.DagsterInstance:
    home = prepare_home()
    # Capturing output would take the terminal away from the progress bars.
    logs = {"module": "dagster._core.storage.noop_compute_log_manager", "class": "NoOpComputeLogManager"}
    with FileLock(home / "setup.lock"):  # Two first runs would both create the tables.
        reference = InstanceRef.from_dir(os.fspath(home), overrides={"compute_logs": logs})
        return dg.DagsterInstance.from_ref(reference)


@contextmanager
def marked_alive(instance: dg.DagsterInstance, run_id: str) -> Iterator[None]:
    """Holds a lock while the run lives, and ends the runs whose lock fell.

    Dagster cannot see a local run die, so a killed one would hold its GPU slot for ever.
    """
    if instance.is_ephemeral:
        yield
        return
    folder = Path(instance.root_directory, "alive")
    folder.mkdir(parents=True, exist_ok=True)
    own = FileLock(folder / f"{run_id}.{os.getpid()}.run", thread_local=False)
    with FileLock(folder / "lock"):
        for mark in folder.glob("*.run"):
            with suppress(Timeout), FileLock(mark, timeout=0):
                _end_dead_run(instance, mark.name.partition(".")[0])
                mark.unlink(missing_ok=True)
        own.acquire()
    try:
        yield
    finally:
        with FileLock(folder / "lock"):
            Path(own.lock_file).unlink(missing_ok=True)
            own.release()


def _end_dead_run(instance: dg.DagsterInstance, run_id: str) -> None:
    instance.event_log_storage.free_concurrency_slots_for_run(run_id)
    if (run := instance.get_run_by_id(run_id)) and not run.is_finished:
        instance.report_run_failed(run, "The process of this run was killed.")
