"""Which files the raw folder holds, by content."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from rm_pipeline.errors import PipelineError
from rm_pipeline.pairs.raw_files import RawFile, RawListing, change_stamp, find_files, read_listing
from rm_pipeline.reading.formats import READERS
from rm_pipeline.storage.artifacts import Artifact, Draft
from rm_pipeline.storage.publishing import find_manifest
from rm_pipeline.storage.stage import stage
from rm_pipeline.storage.workspace import Workspace


@stage("raw_files", version="1")
def raw_files(draft: Draft, files: list[RawFile]) -> RawListing:
    return RawListing(files=files, folder="", stamps=[], ignored=[])


def list_raw_files(workspace: Workspace, raw: Path, ignore: Sequence[str] = ()) -> Artifact[RawListing]:
    listing = read_listing(raw, ignore)
    if not listing.files:
        raise PipelineError(f"{raw} holds no data file ({', '.join(READERS)}). Add one, or point --raw elsewhere.")
    # Only the files make the version: touching one, or adding a stray one, must not redo the cleaning.
    artifact = replace(raw_files(workspace, listing.files), summary=listing)
    artifact.save()
    return artifact


def is_published(raw: Path, out: Path, ignore: Sequence[str]) -> bool:
    """Whether the results in `out` were made from the files now in `raw`."""
    manifest = find_manifest(out)
    published = manifest.assets.get(raw_files.name) if manifest else None
    return published is not None and published.version == raw_files.version_for(read_listing(raw, ignore).files)


def bytes_changed(workspace: Workspace, raw: Path, ignore: Sequence[str]) -> int:
    """A quick guess, from the files' stamps alone."""
    listing = raw_files.find_latest(workspace)
    known = set(listing.summary.stamps if listing else ())
    stamps = [change_stamp(raw / name) for name in find_files(raw, ignore)[0]]
    return sum(found.size for found in stamps if found not in known)
