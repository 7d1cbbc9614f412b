"""Our own results may lie inside a raw folder. They are skipped file by file, so that they never hide data."""

import re
from pathlib import Path

from rm_pipeline.storage.eval_files import HISTORY_FOLDER, results_among
from rm_pipeline.storage.own_files import CHECKSUMS_FOLDER, OwnFiles
from rm_pipeline.storage.version_1 import published_names

HISTORY_FILE = re.compile(r"(?:history|rm_eval_history)/[^/]+-[0-9a-f]{16}-[0-9a-f]{6}\.parquet")


def results_in(folder: Path, subfolders: list[str], files: list[str]) -> set[Path]:
    """What a run or an evaluation has written in or below this folder, given the names of its entries."""
    names = published_names(folder)
    if CHECKSUMS_FOLDER in subfolders:
        names |= OwnFiles(folder).names()
    if HISTORY_FOLDER in subfolders:
        names |= results_among(folder, files)
    for history in {"history", HISTORY_FOLDER}.intersection(subfolders):
        names.update(
            filter(HISTORY_FILE.fullmatch, (f"{history}/{path.name}" for path in (folder / history).iterdir()))
        )
    return {folder / name for name in names}
