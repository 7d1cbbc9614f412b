"""How results show in the UI. Users' text goes into table cells, which stay text, and never into markdown."""

from base64 import b64encode
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import dagster as dg
import pyarrow as pa
import pyarrow.parquet as pq

from rm_pipeline.errors import brief

PREVIEW_ROWS = 5
LISTED_ROWS = 200
CELL_CHARACTERS = 160


def table(rows: Sequence[dict[str, Any]]) -> dg.MetadataValue:
    records = [dg.TableRecord({name: _cell(value) for name, value in row.items()}) for row in rows[:LISTED_ROWS]]
    columns = [dg.TableColumn(name) for name in (rows[0] if rows else ())]
    return dg.MetadataValue.table(records, dg.TableSchema(columns))


def described(preview: pa.RecordBatch | pa.Table, rows: int) -> dict[str, Any]:
    columns = [dg.TableColumn(field.name, str(field.type).removeprefix("large_")) for field in preview.schema]
    return {
        "dagster/row_count": rows,
        "dagster/column_schema": dg.TableSchema(columns),
        "preview": table(preview.slice(0, PREVIEW_ROWS).to_pylist()),
    }


def described_file(path: Path) -> dict[str, Any]:
    with pq.ParquetFile(path, buffer_size=1 << 16, pre_buffer=False) as file:
        return described(next(file.iter_batches(PREVIEW_ROWS), file.schema_arrow.empty_table()), file.metadata.num_rows)


def image(png: bytes, caption: str = "") -> dg.MarkdownMetadataValue:
    return dg.MetadataValue.md(f"![plot](data:image/png;base64,{b64encode(png).decode()})\n\n{caption}")


def _cell(value: Any) -> Any:
    return value if value is None or value == "" or isinstance(value, int | float) else brief(value, CELL_CHARACTERS)
