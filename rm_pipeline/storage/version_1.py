"""Brings an output folder of format version 1 up to date. It had no checksums, and another layout of the cache."""

import shutil
from pathlib import Path

from rm_pipeline.storage.files import read_json, stamp
from rm_pipeline.storage.hashing import file_digest
from rm_pipeline.storage.own_files import OwnFiles
from rm_pipeline.storage.publishing import MANIFEST, OUTDATED_FOLDER, find_manifest
from rm_pipeline.storage.workspace import Workspace


def published_names(out: Path) -> set[str]:
    """The files that the manifest in a folder accounts for, if it has one."""
    if not (manifest := find_manifest(out)):
        return set()
    names = {MANIFEST, *manifest.files}
    if not OwnFiles(out).wrote(MANIFEST):  # There is no list of what was set aside.
        names |= {path.relative_to(out).as_posix() for path in (out / OUTDATED_FOLDER).rglob("*") if path.is_file()}
    return names


def upgrade(workspace: Workspace) -> None:
    """A file counts as unchanged where its size and time are those that the old cache recorded."""
    old_results, own = workspace.cache / "results", OwnFiles(workspace.out)
    if not own.wrote(MANIFEST):
        records = [read_json(path) or {} for path in old_results.glob("*.json")]
        stamps = {name: found for record in records for name, found in record.get("files", {}).items()}
        # The manifest comes last, because its checksum marks the upgrade as done.
        for name in sorted(published_names(workspace.out), key=lambda name: name == MANIFEST):
            path = workspace.out / name
            is_unchanged = path.is_file() and (name == MANIFEST or stamp(path) == stamps.get(f"outputs/{name}"))
            own.record(name, [file_digest(path)] if is_unchanged else [])
    for folder in (old_results, *workspace.cache.glob("tokenizers/*/")):
        shutil.rmtree(folder, ignore_errors=True)
