"""Where a person finds a row in its file."""

from array import array
from bisect import bisect_right
from typing import Literal, NamedTuple

import pyarrow as pa

from rm_pipeline.reading.formats import format_of
from rm_pipeline.reading.rows import Rows

SPREADSHEETS = (".csv", ".tsv", ".xlsx")
# Beside source_file and source_row.
PLACE_COLUMNS = ("source_sheet", "source_line")


class Place(NamedTuple):
    file: str
    sheet: str | None
    # Rows and lines count from 1, as an editor shows them. A file without lines has an index, from 0 as in pandas.
    unit: Literal["row", "line", "index"]
    number: int

    @classmethod
    def of(cls, file: str, section: str | None, line: int | None, row: int) -> "Place":
        if not line:
            return cls(file, None, "index", row)
        return cls(file, section, "row", line) if format_of(file) in SPREADSHEETS else cls(file, None, "line", line)

    def __str__(self) -> str:
        sheet = f", sheet {self.sheet}" if self.sheet else ""
        return f"{self.file}{sheet}, {self.unit} {self.number}"


def places_in(pairs: pa.Table) -> list[Place]:
    columns = pairs.select(["source_file", *PLACE_COLUMNS, "source_row"]).to_pydict()
    return list(map(Place.of, *columns.values()))


class PlaceFinder:
    """Remembers each row's section and line, since a pair may come long after its row was read."""

    def __init__(self) -> None:
        self._lines = array("i")
        self._starts: list[int] = []
        self._sections: list[str | None] = []

    def note(self, rows: Rows) -> None:
        if rows.lines and rows.start == len(self._lines):
            self._lines.extend(line or 0 for line in rows.lines)
            self._starts.append(rows.start)
            self._sections.append(rows.section or None)

    def added_to(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        if not self._lines:
            return batch
        rows = batch["source_row"].to_pylist()
        columns = dict(zip(batch.schema.names, batch.columns, strict=True))
        columns["source_sheet"] = [self._sections[bisect_right(self._starts, row) - 1] for row in rows]
        columns["source_line"] = [self._lines[row] for row in rows]
        return pa.record_batch(columns, batch.schema)
