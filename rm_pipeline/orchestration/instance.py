"""The Dagster instance that the command line and the UI share.

Dagster has no public way to do what is here, which is why its minor version is pinned.
"""

import os
import shutil
import sys
from collections.abc import Iterator, Set
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import dagster as dg
from dagster._core.definitions.job_base import InMemoryJob
from dagster._core.execution.api import execute_run
from dagster._core.instance.ref import InstanceRef
from dagster._core.remote_origin import ManagedGrpcPythonEnvCodeLocationOrigin, RemoteJobOrigin, RemoteRepositoryOrigin
from dagster._core.types.loadable_target_origin import LoadableTargetOrigin
from filelock import FileLock, Timeout

from rm_pipeline.errors import PipelineError

DEFAULT_HOME = ".dagster"
SCRATCH_HOME = ".tmp_dagster_home"
MODULE = "rm_pipeline.definitions"


def home_folder() -> Path:
    """DAGSTER_HOME, or .dagster in the working folder. A plain `dagster dev` sets the former to a scratch folder."""
    named = Path(os.environ.get("DAGSTER_HOME") or DEFAULT_HOME).expanduser().resolve()
    return Path(DEFAULT_HOME).resolve() if named.name.startswith(SCRATCH_HOME) and has_shared_history() else named


def has_shared_history() -> bool:
    """Whether the dagster.yaml in the working folder, as `init` writes it, leads to the default home."""
    return Path("dagster.yaml").is_file() and f"base_dir: {DEFAULT_HOME}\n" in Path("dagster.yaml").read_text("utf-8")


def prepare_home() -> Path:
    """A dagster.yaml that is already there stays."""
    home = home_folder()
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


def execute_as_the_ui_would(
    instance: dg.DagsterInstance,
    job: dg.JobDefinition,
    config: dict[str, Any],
    selection: Set[dg.AssetKey] | None,
    tags: dict[str, str],
) -> dg.JobExecutionResult:
    """In this process, but with the origin that the UI needs to launch the run again."""
    target = LoadableTargetOrigin(executable_path=sys.executable, module_name=MODULE, working_directory=str(Path.cwd()))
    repository = RemoteRepositoryOrigin(ManagedGrpcPythonEnvCodeLocationOrigin(target, MODULE), "__repository__")
    origin = RemoteJobOrigin(repository, job.name)
    run = instance.create_run_for_job(
        job, run_config=config, tags=tags, asset_selection=selection, remote_job_origin=origin
    )
    return execute_run(InMemoryJob(job), run, instance)


def end_dead_runs(instance: dg.DagsterInstance) -> None:
    """Dagster cannot see a local run die, so a killed one would hold its GPU slot for ever."""
    folder = Path(instance.root_directory, "alive")
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / "lock"):
        for mark in folder.glob("*.run"):
            with suppress(Timeout), FileLock(mark, timeout=0):
                _end_dead_run(instance, mark.name.partition(".")[0])
                mark.unlink(missing_ok=True)


@contextmanager
def marked_alive(instance: dg.DagsterInstance, run_id: str) -> Iterator[None]:
    """Holds a lock while the run lives, and ends the runs whose lock fell."""
    if instance.is_ephemeral:
        yield
        return
    end_dead_runs(instance)
    folder = Path(instance.root_directory, "alive")
    own = FileLock(folder / f"{run_id}.{os.getpid()}.run", thread_local=False)
    with FileLock(folder / "lock"):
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
