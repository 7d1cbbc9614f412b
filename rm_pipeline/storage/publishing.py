"""Moves finished results into the output folder, together, so that it never holds a mix of two runs."""

import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from rm_pipeline.errors import PipelineError
from rm_pipeline.storage.files import read_json, remove_scratch_files, write_json
from rm_pipeline.storage.hashing import file_digest
from rm_pipeline.storage.own_files import CHECKSUMS_FOLDER, OwnFiles
from rm_pipeline.storage.workspace import Result, Workspace, stamp

MANIFEST = "outputs.json"
MANIFEST_FORMAT = 1
OUTDATED_FOLDER = "outdated"

Entries = dict[str, dict[str, Any]]


def read_manifest(out: Path) -> dict[str, Any]:
    """That of an empty folder where the file is missing, damaged or another program's."""
    manifest = _own_manifest(out) or {"format": MANIFEST_FORMAT, "complete": True, "assets": {}}
    if manifest["format"] != MANIFEST_FORMAT:
        raise PipelineError(f"{out / MANIFEST} comes from a newer rm_pipeline. Upgrade, or choose another --out.")
    return manifest


def published_names(out: Path) -> set[str]:
    """The files that the manifest in a folder accounts for, if it has one."""
    if not (manifest := _own_manifest(out)):
        return set()
    names = {MANIFEST, *_files(manifest["assets"])}
    if not (out / CHECKSUMS_FOLDER).exists():  # Version 1 kept no list of what it set aside.
        names |= {path.relative_to(out).as_posix() for path in (out / OUTDATED_FOLDER).rglob("*") if path.is_file()}
    return names


def add_missing_checksums(workspace: Workspace) -> None:
    """Version 1 kept none. Its files count as unchanged where size and time are those in its cache's records."""
    if (workspace.out / CHECKSUMS_FOLDER).exists():
        return
    recorded = {name: result.stamp_of(name) for result in workspace.results() for name in result.outputs}
    own = OwnFiles(workspace.out)
    for name in published_names(workspace.out):
        path = workspace.out / name
        is_unchanged = path.is_file() and (name == MANIFEST or stamp(path) == recorded.get(name))
        own.record(name, [file_digest(path)] if is_unchanged else [])


def publish(workspace: Workspace, raw: Path, tell: Callable[[str], None], *, replace: bool = True) -> None:
    """Publishes the latest results. Without `replace` it only adds, as a failed run may."""
    manifest = read_manifest(workspace.out)
    before: Entries = manifest["assets"]
    results = {result.name: result for result in workspace.results() if result.is_intact()}
    after = _consistent(before | {name: _entry(result, before) for name, result in results.items()})
    displaces = any(entry["files"] and after.get(name) != entry for name, entry in before.items())
    missing = [
        (result, name)
        for result in results.values()
        if result.name in after
        for name in result.outputs
        if not _is_copy(workspace.out / name, result.output(name))
    ]
    if (not missing and manifest["complete"]) or (displaces and not replace):
        return

    own = OwnFiles(workspace.out, tell)
    manifest |= {"raw": str(raw)}
    with own.replacing(MANIFEST) as scratch:
        write_json(scratch, manifest | {"complete": False})
    for name in _files(before) - _files(after):
        _set_aside(own, name)
    for result, name in missing:
        _link(own, result.output(name), name)
    with own.replacing(MANIFEST) as scratch:
        write_json(scratch, manifest | {"complete": True, "assets": after})
    for folder in {Path(name).parent for name in _files(after)}:
        for place in (".", OUTDATED_FOLDER, CHECKSUMS_FOLDER):
            remove_scratch_files(workspace.out / place / folder)


def _own_manifest(out: Path) -> dict[str, Any] | None:
    manifest = read_json(out / MANIFEST) if (out / MANIFEST).is_file() else None
    return manifest if isinstance(manifest, dict) and {"format", "complete", "assets"} <= manifest.keys() else None


def _entry(result: Result, published: Entries) -> dict[str, Any]:
    if published.get(result.name, {}).get("version") == result.version:
        return published[result.name]
    return {"version": result.version, "run_id": result.run_id, "inputs": result.inputs, "files": result.outputs}


def _consistent(entries: Entries) -> Entries:
    """Those entries that were made from exactly the other entries."""

    def holds(name: str, version: str) -> bool:
        entry = entries.get(name)
        return bool(entry and entry["version"] == version and all(holds(*pair) for pair in entry["inputs"].items()))

    return {name: entry for name, entry in entries.items() if holds(name, entry["version"])}


def _files(entries: Entries) -> set[str]:
    return {name for entry in entries.values() for name in entry["files"]}


def _is_copy(published: Path, cached: Path) -> bool:
    return published.exists() and stamp(published) == stamp(cached)


def _link(own: OwnFiles, source: Path, name: str) -> None:
    with own.replacing(name) as scratch:
        try:
            scratch.hardlink_to(source)
        except OSError:  # Some network and removable disks have no hard links.
            shutil.copy2(source, scratch)


def _set_aside(own: OwnFiles, name: str) -> None:
    if own.is_unchanged(name):
        _link(own, own.folder / name, f"{OUTDATED_FOLDER}/{name}")
    own.remove(name)
    for folder in Path(name).parents[:-1]:
        with suppress(OSError):
            (own.folder / folder).rmdir()
