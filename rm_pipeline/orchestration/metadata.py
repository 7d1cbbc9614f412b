"""How results show in the UI. Users' text goes into table cells, which stay text, and never into markdown."""

from base64 import b64encode
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import dagster as dg
import pyarrow as pa
import pyarrow.parquet as pq

from rm_pipeline.errors import brief
from rm_pipeline.pairs.pair_set import PairSet
from rm_pipeline.pairs.summary import Cleaned
from rm_pipeline.records import Record
from rm_pipeline.stages.tables import main_file, table_of
from rm_pipeline.storage.artifacts import Artifact
from rm_pipeline.storage.files import read_json, write_json
from rm_pipeline.wording import some_of

PREVIEW_ROWS = 5
LISTED_ROWS = 200
CELL_CHARACTERS = 160


class Preview(Record):
    row_count: int
    columns: dict[str, str]
    rows: list[dict[str, Any]]


def table(rows: Sequence[dict[str, Any]]) -> dg.MetadataValue:
    records = [dg.TableRecord({name: _cell(value) for name, value in row.items()}) for row in rows[:LISTED_ROWS]]
    columns = [dg.TableColumn(name) for name in (rows[0] if rows else ())]
    return dg.MetadataValue.table(records, dg.TableSchema(columns))


def roles_table(cleaned: Cleaned) -> dg.MetadataValue:
    """Which column played which role. Files that were read alike share their rows."""
    rows = []
    for files, understood in cleaned.readings:
        roles = [*understood.roles.items(), *(("(unused)", name) for name in understood.unused)]
        rows += [{"files": some_of(files), "role": role, "column": name} for role, name in roles]
    return table(rows)


def described_artifact(artifact: Artifact[Any]) -> dict[str, Any]:
    """Its table, its files, and how much of it was in the cache."""
    preview = _preview(artifact)
    metadata = {
        "dagster/row_count": preview.row_count,
        "dagster/column_schema": dg.TableSchema([dg.TableColumn(*column) for column in preview.columns.items()]),
        "preview": table(preview.rows),
        **{name: dg.MetadataValue.path(artifact.output(name)) for name in artifact.outputs},
    }
    if shards := len(artifact.contents.shards):
        metadata |= {"shards built": artifact.built_shards, "shards reused": shards - artifact.built_shards}
    return metadata


def _preview(artifact: Artifact[Any]) -> Preview:
    """Saved, so that a run in which nothing has changed opens no table."""
    path = artifact.folder / "preview.json"
    if saved := read_json(path):
        return Preview(**saved)
    first, count = _first_rows(artifact)
    preview = Preview(
        row_count=count,
        columns={field.name: str(field.type).removeprefix("large_") for field in first.schema},
        rows=[{name: _cell(value) for name, value in row.items()} for row in first[:PREVIEW_ROWS].to_pylist()],
    )
    write_json(path, preview.model_dump())
    return preview


def _first_rows(artifact: Artifact[Any]) -> tuple[pa.RecordBatch | pa.Table, int]:
    """Without reading all of a large table."""
    if path := main_file(artifact, {}):
        with pq.ParquetFile(path, buffer_size=1 << 16, pre_buffer=False) as file:
            return next(file.iter_batches(PREVIEW_ROWS), file.schema_arrow.empty_table()), file.metadata.num_rows
    if isinstance(artifact.summary, Cleaned):
        return next(PairSet.load(artifact).kept_batches()), artifact.summary.kept
    whole = table_of(artifact, {})
    return whole, len(whole)


def image(path: Path, caption: str = "") -> dg.MarkdownMetadataValue:
    kind = "svg+xml" if path.suffix == ".svg" else "png"
    return dg.MetadataValue.md(
        f"![plot](data:image/{kind};base64,{b64encode(path.read_bytes()).decode()})\n\n{caption}"
    )


def _cell(value: Any) -> Any:
    return value if value is None or value == "" or isinstance(value, int | float) else brief(value, CELL_CHARACTERS)
