"""The `raw_files` stage: which files the raw folder holds, by content."""

from dataclasses import replace
from pathlib import Path

from rm_pipeline.errors import PipelineError
from rm_pipeline.parallel import ordered_map
from rm_pipeline.storage.hashing import digest, file_digest
from rm_pipeline.storage.publishing import read_manifest
from rm_pipeline.storage.workspace import Result, Workspace, stamp


def find_files(raw: Path) -> tuple[list[str], list[str]]:
    """The names of the data files, in the order they are read, and of the other files."""
    names = sorted(path.name for path in raw.iterdir() if not path.name.startswith("."))
    data = [name for name in names if name.lower().endswith(".parquet")]
    return data, sorted(set(names) - set(data))


def snapshot(raw: Path) -> str:
    """Changes whenever a data file is added, removed, renamed or written to. Reads no content."""
    return digest([(name, stamp(raw / name)) for name in find_files(raw)[0]])


def list_raw_files(workspace: Workspace, raw: Path) -> Result:
    files, ignored = _list(raw)
    if not files:
        raise PipelineError(f"{raw} holds no parquet file. Add one, or point --raw at another folder.")
    result = workspace.build("raw_files", [], files, lambda _: {"files": files})
    # Stray files are no part of the version: they change no output.
    return replace(result, facts=result.facts | {"ignored": ignored})


def is_published(raw: Path, out: Path) -> bool:
    """Whether the results in `out` were made from the files now in `raw`."""
    listing = Workspace(out).find("raw_files")
    published = read_manifest(out)["assets"].get("raw_files", {})
    return bool(listing and listing.version == published.get("version") and listing.facts["files"] == _list(raw)[0])


def _list(raw: Path) -> tuple[list[dict], list[str]]:
    try:
        names, ignored = find_files(raw)
        return list(ordered_map(lambda name: _describe(raw, name), names)), ignored
    except OSError as error:
        raise PipelineError(f"Cannot read {error.filename}: {error.strerror}. Fix or remove it.") from None


def _describe(raw: Path, name: str) -> dict:
    return {"name": name, "hash": file_digest(raw / name), "bytes": (raw / name).stat().st_size}
