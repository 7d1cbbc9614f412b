"""The `raw_files` stage: which files the raw folder holds, by content."""

import os
from collections.abc import Sequence
from pathlib import Path

from rm_pipeline.errors import PipelineError
from rm_pipeline.evaluation.result_files import HISTORY_FOLDER, results_among
from rm_pipeline.parallel import ordered_map
from rm_pipeline.reading.columns import matches
from rm_pipeline.reading.formats import READERS, format_of
from rm_pipeline.storage.files import read_json
from rm_pipeline.storage.hashing import digest, file_digest
from rm_pipeline.storage.publishing import MANIFEST, read_manifest
from rm_pipeline.storage.workspace import CACHE_FOLDER, Result, Workspace, stamp

# Hidden files, Excel's lock files, and what macOS leaves in archives.
UNLISTED = (".", "~$", "__MACOSX")
DELIVERY_NANOSECONDS = 3600 * 10**9


def find_files(raw: Path, ignore: Sequence[str] = ()) -> tuple[list[str], list[str]]:
    """The paths of the data files inside `raw`, in the order they are read, and of the other files."""
    names, visited = [], set()
    for folder, subfolders, files in os.walk(raw, onerror=_fail, followlinks=True):
        # Our own results may lie inside the raw folder, and links may lead in circles.
        holds_results = Path(folder) != raw and _is_output_folder(Path(folder))
        if (real := os.path.realpath(folder)) in visited or holds_results:
            subfolders.clear()
            continue
        visited.add(real)
        if HISTORY_FOLDER in subfolders:
            subfolders.remove(HISTORY_FOLDER)
            files = list(set(files) - results_among(Path(folder), files))
        subfolders[:] = sorted(name for name in subfolders if not name.startswith(UNLISTED))
        names += [Path(folder, name).relative_to(raw).as_posix() for name in files if not name.startswith(UNLISTED)]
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


def _is_output_folder(folder: Path) -> bool:
    manifest = read_json(folder / MANIFEST)
    return (folder / CACHE_FOLDER / "lock").exists() or (
        isinstance(manifest, dict) and {"complete", "assets"} <= set(manifest)
    )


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
