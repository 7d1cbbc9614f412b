"""The files that `rm-pipeline eval` writes beside its CSV."""

from collections.abc import Iterable
from pathlib import Path

from rm_pipeline.storage.files import read_json

HISTORY_FOLDER = "rm_eval_history"
REGRESSED, REVIEW = "regressed_pairs.parquet", "review_pairs.parquet"
SHEETS = {REGRESSED: "regressed_pairs.csv", REVIEW: "review_pairs.csv"}


def beside(csv: Path, name: str) -> Path:
    return csv.with_name(f"{csv.stem}.{name}")


def companions(csv: Path) -> list[Path]:
    return [beside(csv, name) for name in ("json", "parquet", *SHEETS, *SHEETS.values())]


def is_result(csv: Path) -> bool:
    """Whether an evaluation wrote the files of this name. Version 1 kept no checksums, so its JSON has to tell."""
    path = beside(csv, "json")
    summary = read_json(path) if path.is_file() and path.stat().st_size < 50 << 20 else None
    return isinstance(summary, dict) and {"accuracy", "model", "unscored"} <= summary.keys()


def results_among(folder: Path, names: Iterable[str]) -> set[str]:
    tables = (folder / name for name in names if name.endswith(".csv"))
    return {path.name for csv in tables if is_result(csv) for path in (csv, *companions(csv))}
