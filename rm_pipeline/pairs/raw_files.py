"""The `raw_files` stage: which files the raw folder holds, by content."""

import os
from collections.abc import Sequence
from pathlib import Path

from rm_pipeline.errors import PipelineError
from rm_pipeline.models import training_text
from rm_pipeline.pairs.result_names import results_in
from rm_pipeline.parallel import ordered_map
from rm_pipeline.reading.columns import matches
from rm_pipeline.reading.formats import READERS, format_of
from rm_pipeline.storage.hashing import digest, file_digest
from rm_pipeline.storage.own_files import COPIES_FOLDER
from rm_pipeline.storage.publishing import read_manifest
from rm_pipeline.storage.workspace import Result, Workspace, stamp

# Hidden files, Excel's lock files, what macOS leaves in archives, and two names of our own.
UNLISTED = (".", "~$", "__MACOSX", COPIES_FOLDER, training_text.FILE)
DELIVERY_NANOSECONDS = 3600 * 10**9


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
    data = {name for name in names if format_of(name) and not matches(name, ignore)}
    return sorted(data), sorted(name.encode(errors="replace").decode() for name in set(names) - data)


def snapshot(raw: Path, ignore: Sequence[str]) -> str:
    """Changes whenever a data file is added, removed, renamed or written to. Reads no content."""
    return digest([(name, change_stamp(raw / name)) for name in find_files(raw, ignore)[0]])


def list_raw_files(workspace: Workspace, raw: Path, ignore: Sequence[str] = ()) -> Result:
    files, ignored, stamps = _list(raw, ignore)
    if not files:
        raise PipelineError(f"{raw} holds no data file ({', '.join(READERS)}). Add one, or point --raw elsewhere.")
    result = workspace.build("raw_files", [], files, lambda _: {"files": files})
    # These are no part of the version: touching a file or adding a stray one must not redo the cleaning.
    notes = {"ignored": ignored, "stamps": stamps}
    return workspace.annotate(result, notes)


def is_published(raw: Path, out: Path, ignore: Sequence[str]) -> bool:
    """Whether the results in `out` were made from the files now in `raw`."""
    listing = Workspace(out).find("raw_files")
    published = read_manifest(out)["assets"].get("raw_files", {})
    return bool(
        listing and listing.version == published.get("version") and listing.facts["files"] == _list(raw, ignore)[0]
    )


def change_stamp(path: Path) -> list[int]:
    """Size, modification time and change time, which even a copy that preserves times cannot keep."""
    return [*stamp(path), path.stat().st_ctime_ns]


def bytes_changed(workspace: Workspace, raw: Path, ignore: Sequence[str]) -> int:
    """A quick guess, from the files' stamps alone."""
    listing = workspace.find("raw_files")
    known = set(map(tuple, listing.facts.get("stamps", ()) if listing else ()))
    return sum(mark[0] for name in find_files(raw, ignore)[0] if (mark := tuple(change_stamp(raw / name))) not in known)


def newest_files(listing: Result) -> list[str]:
    """The files written within an hour of the latest one or, if that is all of them, the latest alone."""
    names, modified = [file["name"] for file in listing.facts["files"]], [mark[1] for mark in listing.facts["stamps"]]
    since = max(modified) - DELIVERY_NANOSECONDS
    recent = [name for name, time in zip(names, modified, strict=True) if time > since]
    return recent if len(recent) < len(names) else [max(zip(modified, names, strict=True))[1]]


def _list(raw: Path, ignore: Sequence[str]) -> tuple[list[dict], list[str], list[list[int]]]:
    try:
        names, ignored = find_files(raw, ignore)
        stamps = [change_stamp(raw / name) for name in names]
        return list(ordered_map(lambda name: _describe(raw, name), names)), ignored, stamps
    except OSError as error:
        raise PipelineError(f"Cannot read {error.filename}: {error.strerror}. Fix or remove it.") from None


def _describe(raw: Path, name: str) -> dict:
    return {"name": name, "hash": file_digest(raw / name), "bytes": (raw / name).stat().st_size}


def _fail(error: OSError) -> None:
    raise error
