"""Moves finished results into the output folder, together, so that it never holds a mix of two runs."""

import shutil
from contextlib import suppress
from pathlib import Path
from typing import Any

from rm_pipeline.errors import PipelineError
from rm_pipeline.storage.files import PARTIAL_SUFFIX, atomic_path, read_json, write_json
from rm_pipeline.storage.workspace import Result, Workspace, stamp

MANIFEST = "outputs.json"
MANIFEST_FORMAT = 1
OUTDATED_FOLDER = "outdated"

Entries = dict[str, dict[str, Any]]


def read_manifest(out: Path) -> dict[str, Any]:
    manifest = read_json(out / MANIFEST) or {"format": MANIFEST_FORMAT, "complete": True, "assets": {}}
    if not isinstance(manifest, dict) or manifest.get("format") != MANIFEST_FORMAT:
        raise PipelineError(
            f"{out / MANIFEST} comes from a newer rm_pipeline or another program. Upgrade, or choose another --out."
        )
    return manifest


def publish(workspace: Workspace, raw: Path, *, replace: bool = True) -> None:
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

    manifest |= {"raw": str(raw)}
    write_json(workspace.out / MANIFEST, manifest | {"complete": False})
    for name in _files(before) - _files(after):
        _set_aside(workspace.out, name)
    for result, name in missing:
        _link(result.output(name), workspace.out / name)
    write_json(workspace.out / MANIFEST, manifest | {"complete": True, "assets": after})
    for folder in {(workspace.out / name).parent for name in _files(after)}:
        for leftover in folder.glob(f".*{PARTIAL_SUFFIX}"):
            leftover.unlink()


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


def _link(cached: Path, published: Path) -> None:
    with atomic_path(published) as scratch:
        try:
            scratch.hardlink_to(cached)
        except OSError:  # Some network and removable disks have no hard links.
            shutil.copy2(cached, scratch)


def _set_aside(out: Path, name: str) -> None:
    published, target = out / name, out / OUTDATED_FOLDER / name
    if published.exists():
        target.parent.mkdir(parents=True, exist_ok=True)
        published.replace(target)
        published.unlink(missing_ok=True)  # Renaming onto another link to the same file leaves both.
        for folder in Path(name).parents[:-1]:
            with suppress(OSError):
                (out / folder).rmdir()
