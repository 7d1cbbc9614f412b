"""Model-written example pairs, for a first run. They show the features and are not fit to train on."""

import json
import tempfile
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq


def write_sample(folder: Path) -> None:
    """Does nothing if the folder exists: what the user changed in it stays."""
    if folder.exists():
        return
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".") as scratch:
        draft = Path(scratch, folder.name)
        draft.mkdir()
        for source in sorted(Path(__file__).parent.glob("*.jsonl")):
            rows = [json.loads(line) for line in source.read_bytes().splitlines()]
            pq.write_table(pa.Table.from_pylist(rows), draft / f"{source.stem}.parquet")
        try:
            draft.rename(folder)
        except OSError:
            if not folder.exists():  # Otherwise another run was first.
                raise
