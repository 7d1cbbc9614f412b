"""Bytes as text, and records as columns."""

import gzip
import io
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple, TextIO

from rm_pipeline.reading.cells import Unreadable
from rm_pipeline.reading.rows import BATCH_BYTES, BATCH_ROWS, Column

MAX_LINE_CHARACTERS = 100_000_000
MAX_KEYS = 1000
# The column of the rows that are no objects.
BARE_VALUE = "(the row itself)"
# JSON arrays and workbooks cannot be streamed.
MAX_UNSTREAMED_BYTES = 2_000_000_000
ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "gb18030", "big5hkscs", "cp1252"]
ENCODING_SAMPLE_BYTES = 16 << 20
ASCII = bytes(range(128))


class Chunk(NamedTuple):
    columns: dict[str, Column]
    section: str = ""
    lines: Sequence[int | None] = ()


class Entry(NamedTuple):
    record: Any
    characters: int
    # The line, or the spreadsheet's row, that an editor shows it in.
    line: int | None


@contextmanager
def open_text(path: Path) -> Iterator[TextIO]:
    import chardet

    with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
        # A long opening in ASCII says nothing, and would be all that the detector weighs.
        sample = file.read(ENCODING_SAMPLE_BYTES + 1).lstrip(ASCII)
        options: dict[str, Any] = {"include_encodings": ENCODINGS, "no_match_encoding": None, "compat_names": False}
        is_cut = bool(file.read(1))
        found = chardet.detect(sample, max_bytes=max(1, len(sample) - is_cut), **options)
        file.seek(0)
        yield io.TextIOWrapper(file, found["encoding"] or "utf-8")


def lines_of(file: TextIO) -> Iterator[str]:
    for line in iter(lambda: file.readline(MAX_LINE_CHARACTERS), ""):
        if len(line) == MAX_LINE_CHARACTERS:
            raise Unreadable(f"it has a line of over {MAX_LINE_CHARACTERS:,} characters. Put each row on its own line")
        yield line


def chunked(entries: Iterable[Entry], section: str = "") -> Iterator[Chunk]:
    names: dict[str, None] = {}
    for batch in _batches(entries):
        records, _, lines = zip(*batch, strict=True)
        records = tuple(record if isinstance(record, dict) else {BARE_VALUE: record} for record in records)
        names |= dict.fromkeys(name for record in records for name in record)
        if len(names) > MAX_KEYS:
            raise Unreadable(f"its rows have over {MAX_KEYS:,} different keys. Give all rows the same ones")
        yield Chunk({name: [record.get(name) for record in records] for name in names}, section, lines)


def _batches(entries: Iterable[Entry]) -> Iterator[list[Entry]]:
    batch, total = [], 0
    for entry in entries:
        batch.append(entry)
        total += entry.characters
        if len(batch) == BATCH_ROWS or total >= BATCH_BYTES // 2:
            yield batch
            batch, total = [], 0
    if batch:
        yield batch
