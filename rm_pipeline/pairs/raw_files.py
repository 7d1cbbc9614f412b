"""Finds the data files in a raw folder."""

import os
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from rm_pipeline.errors import PipelineError
from rm_pipeline.execution.parallel import ordered_map
from rm_pipeline.models import training_text
from rm_pipeline.pairs.saved_datasets import bookkeeping
from rm_pipeline.reading.columns import matches
from rm_pipeline.reading.formats import format_of
from rm_pipeline.records import Record
from rm_pipeline.storage.hashing import checksum
from rm_pipeline.storage.mirror import origin_of
from rm_pipeline.storage.own_files import COPIES_FOLDER
from rm_pipeline.storage.result_names import results_in

# Hidden files, Excel's lock files, what macOS leaves in archives, and two names of our own.
UNLISTED = (".", "~$", "__MACOSX", COPIES_FOLDER, training_text.FILE)
DELIVERY_NANOSECONDS = 3600 * 10**9


class Stamp(NamedTuple):
    size: int
    modified: int
    # Even a copy that preserves times cannot keep this one.
    changed: int


class RawFile(Record):
    name: str
    hash: str
    bytes: int


class RawListing(Record):
    folder: str
    files: list[RawFile]
    stamps: list[Stamp]
    ignored: list[str]

    @property
    def origin(self) -> str:
        """The folder as the user knows it: its URL, where `folder` holds copies of remote files."""
        return origin_of(self.folder)

    def deliveries(self, arrivals: Mapping[str, int]) -> list[list[str]]:
        """These files by when they came, the oldest first. If all came in one run, the latest hour's are the newest."""
        if len(set(arrivals.values())) == 1:
            dated = zip(self.files, self.stamps, strict=True)
            times = {file.name: stamp.modified for file, stamp in dated if file.name in arrivals}
            hour_before = max(times.values()) - DELIVERY_NANOSECONDS
            arrivals = {name: time > hour_before for name, time in times.items()}
        return [[name for name in arrivals if arrivals[name] == one] for one in sorted(set(arrivals.values()))]


def find_files(raw: Path, ignore: Sequence[str] = ()) -> tuple[list[str], list[str]]:
    """The paths of the data files inside `raw`, in the order they are read, and of the other files."""
    names: list[str] = []
    visited, results = set(), set()
    for folder, subfolders, files in os.walk(raw, onerror=_fail, followlinks=True):
        if (real := os.path.realpath(folder)) in visited:  # Links may lead in circles.
            subfolders.clear()
            continue
        visited.add(real)
        results |= results_in(Path(folder), subfolders, files)
        subfolders[:] = sorted(name for name in subfolders if not name.startswith(UNLISTED))
        paths = (Path(folder, name) for name in files if not name.startswith(UNLISTED))
        names += [path.relative_to(raw).as_posix() for path in paths if path not in results]
    if garbled := [name for name in names if name != name.encode(errors="replace").decode() and format_of(name)]:
        raise PipelineError(f"The name of {garbled[0]!a} in {raw} is not UTF-8. Rename it.")
    return sort_out(names, ignore, lambda name: (raw / name).read_bytes())


def sort_out(
    names: Collection[str], ignore: Sequence[str], read: Callable[[str], bytes]
) -> tuple[list[str], list[str]]:
    """The data files among `names`, and the others. `read` is asked only for a saved dataset's state.json."""
    data = {name for name in names if format_of(name) and not matches(name, ignore)} - bookkeeping(names, read)
    return sorted(data), sorted(name.encode(errors="replace").decode() for name in set(names) - data)


def read_listing(raw: Path, names: list[str], ignored: list[str]) -> RawListing:
    def describe(name: str) -> RawFile:
        return RawFile(name=name, hash=checksum(raw / name), bytes=(raw / name).stat().st_size)

    try:
        stamps = [change_stamp(raw / name) for name in names]
        return RawListing(folder=str(raw), files=list(ordered_map(describe, names)), stamps=stamps, ignored=ignored)
    except OSError as error:
        raise PipelineError(f"Cannot read {error.filename}: {error.strerror}. Fix or remove it.") from None


def change_stamp(path: Path) -> Stamp:
    status = path.stat()
    return Stamp(status.st_size, status.st_mtime_ns, status.st_ctime_ns)


def _fail(error: OSError) -> None:
    raise error
