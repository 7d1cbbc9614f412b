"""An output folder's cache: its lock, and which version of each artifact counts."""

import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from filelock import FileLock, Timeout

from rm_pipeline.errors import PipelineError
from rm_pipeline.execution.workers import Workers
from rm_pipeline.storage.artifacts import Stored, read_stored
from rm_pipeline.storage.files import read_json, remove_scratch_files, write_json
from rm_pipeline.storage.hashing import CHECKSUM_SUFFIX

CACHE_FOLDER = ".rm-cache"


@dataclass(frozen=True)
class Workspace:
    out: Path
    run_id: str = ""
    workers: Workers = field(default_factory=Workers)

    @property
    def cache(self) -> Path:
        return self.out / CACHE_FOLDER

    @contextmanager
    def locked(self, on_wait: Callable[[str], None]) -> Iterator[None]:
        """One run at a time. The system releases the lock when its holder dies."""
        try:
            self.cache.mkdir(parents=True, exist_ok=True)
            lock = FileLock(self.cache / "lock", thread_local=False)
            try:
                lock.acquire(timeout=0)
            except Timeout:
                on_wait(f"Another run is writing to {self.out}; waiting for it to finish.")
                lock.acquire()
        except OSError as error:
            raise PipelineError(f"Cannot write to {self.out}: {error.strerror}. Choose another --out.") from None
        try:
            yield
        finally:
            lock.release()

    def is_busy(self) -> bool:
        if (self.cache / "lock").exists():
            try:
                FileLock(self.cache / "lock").acquire(timeout=0).lock.release()
            except Timeout:
                return True
        return False

    def latest(self) -> dict[str, str]:
        """The version of each asset that was last materialized, and that its page therefore describes."""
        return read_json(self.cache / "latest.json") or {}

    def finished(self) -> dict[str, str]:
        """The version of each asset from the last run that got to its end. Only these are published."""
        return read_json(self.cache / "finished.json") or {}

    def mark_latest(self, artifact: Stored) -> None:
        write_json(self.cache / "latest.json", self.latest() | {artifact.name: artifact.version})

    def mark_finished(self, versions: dict[str, str]) -> None:
        write_json(self.cache / "finished.json", self.finished() | versions)

    def stored(self, versions: dict[str, str]) -> list[Stored]:
        return [found for name, version in versions.items() if (found := read_stored(self.cache, name, version))]

    def check_usable(self, artifact: Stored) -> None:
        """As an input: it must come from the latest version of everything upstream, and all of that must be whole."""
        latest = self.latest()
        for name, version in artifact.contents.lineage.items():
            if latest.get(name) != version:
                raise PipelineError(f"{artifact.name} is older than {name}. Materialize it again, or materialize all.")
        upstream = {found.name: found for found in self.stored(artifact.contents.lineage)}
        for name in (*artifact.contents.lineage, artifact.name):
            found = artifact if name == artifact.name else upstream.get(name)
            if found is None or not found.is_intact():
                raise PipelineError(f"Files of {name} are damaged or gone. Materialize it again, or materialize all.")

    def prune(self) -> None:
        """Deletes the artifacts and shards that are neither latest nor finished. Model outputs stay."""
        in_use = self.stored(self.latest()) + self.stored(self.finished())
        for folder in set(self.cache.glob("artifacts/*/")) - {artifact.folder for artifact in in_use}:
            shutil.rmtree(folder)
        shards = {self.cache / shard for artifact in in_use for shard in artifact.contents.shards}
        for path in set(self.cache.glob("shards/*/*")) - shards - {s.with_suffix(CHECKSUM_SUFFIX) for s in shards}:
            path.unlink()
        for folder in (self.cache, self.cache / "scores", self.cache / "tokenizers"):
            remove_scratch_files(folder)
