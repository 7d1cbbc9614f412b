"""The cache under an output folder: each stage's latest result, and the content-addressed shards behind it."""

import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import pyarrow as pa
from filelock import FileLock, Timeout

from rm_pipeline.errors import PipelineError
from rm_pipeline.storage.files import is_whole_arrow, read_json, remove_scratch_files, write_json
from rm_pipeline.storage.hashing import code_version, digest
from rm_pipeline.workers import Workers

CACHE_FOLDER = ".rm-cache"
OUTPUTS = "outputs"

Facts = dict[str, Any]


@dataclass(frozen=True)
class Result:
    """What one stage made of one version of its inputs and settings."""

    name: str
    version: str
    inputs: dict[str, str]
    facts: Facts
    run_id: str
    files: dict[str, list[int]]
    shards: dict[str, int]
    cache: Path = field(compare=False)
    built_shards: frozenset[str] = field(default=frozenset(), compare=False)

    @property
    def folder(self) -> Path:
        return self.cache / "results" / f"{self.name}-{self.version}"

    @property
    def outputs(self) -> list[str]:
        """The files meant for the user, relative to the output folder."""
        return [name.removeprefix(f"{OUTPUTS}/") for name in self.files if name.startswith(f"{OUTPUTS}/")]

    def output(self, name: str) -> Path:
        return self.folder / OUTPUTS / name

    def stamp_of(self, output: str) -> list[int]:
        return self.files[f"{OUTPUTS}/{output}"]

    def is_intact(self) -> bool:
        try:
            return all(stamp(self.folder / name) == known for name, known in self.files.items()) and all(
                (self.cache / name).stat().st_size == size for name, size in self.shards.items()
            )
        except FileNotFoundError:
            return False


@dataclass
class Draft:
    """A result being made."""

    cache: Path
    folder: Path
    workers: Workers
    shards: set[str] = field(default_factory=set)
    built_shards: set[str] = field(default_factory=set)

    def output(self, name: str) -> Path:
        return self.folder / OUTPUTS / name

    def shard(self, kind: str, key: Any) -> tuple[str, bool]:
        """The shard for `key`, as a path inside the cache, and whether the caller has to make it."""
        name = f"shards/{kind}/{digest(key, code_version())}.arrow"
        is_missing = name not in self.shards and not is_whole_arrow(self.cache / name)
        self.shards.add(name)
        if is_missing:
            self.built_shards.add(name)
        return name, is_missing

    def discard_shards(self) -> None:
        while self.shards:
            (self.cache / self.shards.pop()).unlink(missing_ok=True)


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

    def build(self, name: str, inputs: Sequence[Result], settings: Any, make: Callable[[Draft], Facts]) -> Result:
        """The stage's result for these inputs and settings. `make` runs only if the latest result is another one."""
        versions = {result.name: result.version for result in inputs}
        version = digest(name, versions, settings, code_version())
        latest = self.find(name)
        if latest and latest.version == version and latest.is_intact():
            return latest

        draft = Draft(self.cache, self.cache / "results" / f"{name}-{version}", self.workers)
        shutil.rmtree(draft.folder, ignore_errors=True)
        draft.folder.mkdir(parents=True)
        try:
            facts = make(draft)
        except BaseException:
            shutil.rmtree(draft.folder, ignore_errors=True)  # A full disk needs the room back.
            raise
        pa.default_memory_pool().release_unused()  # NumPy and torch cannot reuse what Arrow keeps.
        files = {
            path.relative_to(draft.folder).as_posix(): stamp(path)
            for path in sorted(draft.folder.rglob("*"))
            if path.is_file()
        }
        shards = {shard: (self.cache / shard).stat().st_size for shard in sorted(draft.shards)}
        result = Result(
            name, version, versions, facts, self.run_id, files, shards, self.cache, frozenset(draft.built_shards)
        )
        return self.annotate(result, {})

    def annotate(self, result: Result, facts: Facts) -> Result:
        """Records the result with further facts, which are no part of its version."""
        result = replace(result, facts=result.facts | facts)
        record = {name: value for name, value in vars(result).items() if name not in ("cache", "built_shards")}
        write_json(self._record(result.name), record)
        return result

    def find(self, name: str) -> Result | None:
        record = read_json(self._record(name))
        try:
            return Result(**record, cache=self.cache)
        except TypeError:
            return None

    def latest(self, name: str) -> Result:
        result = self.find(name)
        if result is None or not result.is_intact():
            raise PipelineError(f"{self.out} has no usable {name} yet. Materialize it first, or materialize all.")
        for upstream, version in result.inputs.items():
            if self.latest(upstream).version != version:
                raise PipelineError(f"{name} is older than {upstream}. Materialize it again, or materialize all.")
        return result

    def results(self) -> list[Result]:
        return [result for path in sorted(self.cache.glob("results/*.json")) if (result := self.find(path.stem))]

    def discard(self, name: str) -> None:
        self._record(name).unlink(missing_ok=True)

    def prune(self) -> None:
        """Deletes the results and shards that no latest result refers to. Model outputs stay."""
        results = self.results()
        in_use = {result.folder for result in results} | {self.cache / "tokenizers" / code_version()}
        for folder in {*self.cache.glob("results/*/"), *self.cache.glob("tokenizers/*/")} - in_use:
            shutil.rmtree(folder)
        for folder in (self.cache / "results", self.cache / "scores", *self.cache.glob("tokenizers/*/")):
            remove_scratch_files(folder)
        for shard in set(self.cache.glob("shards/*/*")) - {self.cache / s for result in results for s in result.shards}:
            shard.unlink()

    def _record(self, name: str) -> Path:
        return self.cache / "results" / f"{name}.json"


def stamp(path: Path) -> list[int]:
    status = path.stat()
    return [status.st_size, status.st_mtime_ns]
