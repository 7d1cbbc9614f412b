"""Turns a file of any supported format into rows."""

import re
import zipfile
import zlib
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from fnmatch import fnmatchcase
from itertools import accumulate, chain, islice, pairwise
from pathlib import Path
from typing import Any, NamedTuple, TextIO

import pyarrow as pa
import pyarrow.parquet as pq
from pydantic_core import from_json

from rm_pipeline.errors import brief
from rm_pipeline.reading.cells import Unreadable, tidy_name
from rm_pipeline.reading.rows import BATCH_BYTES, BATCH_ROWS, Rows
from rm_pipeline.reading.splits import says_test
from rm_pipeline.reading.tables import IsKnown, delimited, workbook
from rm_pipeline.reading.text_files import BARE_VALUE, MAX_UNSTREAMED_BYTES, Chunk, Entry, chunked, lines_of, open_text
from rm_pipeline.reading.vocabulary import is_core_name, is_known_name

PART_BYTES = 64 << 20
PROBE_ROWS = 8


def format_of(name: str) -> str | None:
    suffix = Path(name.lower().removesuffix(".gz")).suffix
    return suffix if suffix in READERS else None


class Part(NamedTuple):
    """Row groups of a parquet file, from `first` up to `stop`, and the number of their first row."""

    first: int = 0
    stop: int | None = None
    start_row: int = 0


def parts_of(path: Path) -> list[Part]:
    """A large parquet file is read in parts, which can run side by side. Other formats cannot be entered midway."""
    if format_of(path.name) != ".parquet" or path.stat().st_size < 2 * PART_BYTES:
        return [Part()]
    with _plain_errors():
        metadata = pq.read_metadata(path)
    parts, size, rows = [Part()], 0, 0
    for number in range(metadata.num_row_groups):
        if size >= PART_BYTES:
            parts[-1:], size = [parts[-1]._replace(stop=number), Part(number, None, rows)], 0
        size, rows = size + metadata.row_group(number).total_byte_size, rows + metadata.row_group(number).num_rows
    return parts


def read_rows(
    path: Path,
    stated: Collection[str] = (),
    part: Part | None = None,
    only: Collection[str] | None = None,
    *,
    bare_values: bool = False,
) -> Iterator[Rows]:
    """The `stated` columns help to find a table's header. With `only`, parquet skips the other columns.

    With `bare_values`, a row of JSON need not be an object.
    """
    patterns = [tidy_name(name) for text in stated for name in (text, *re.split(r"\+|\..*", text)) if name]

    def is_known(name: str) -> bool:
        return is_known_name(name) or any(name == known or fnmatchcase(name, known) for known in patterns)

    part = part or Part()
    start, reader = part.start_row, READERS[format_of(path.name) or ".parquet"]
    with _plain_errors():
        if not path.stat().st_size:
            raise Unreadable("it is empty. Copy or export it again, or remove it")
        for chunk in _parquet(path, only, part) if reader is None else reader(path, is_known):
            if BARE_VALUE in chunk.columns and not bare_values:
                stray = brief(next(filter(None, chunk.columns[BARE_VALUE]), None), 60)
                raise Unreadable(f"it holds {stray} where a row should be. Make each row a JSON object")
            if len(rows := Rows(start, *chunk)):
                yield rows
            start += len(rows)


@contextmanager
def _plain_errors() -> Iterator[None]:
    try:
        yield
    except UnicodeError:
        raise Unreadable("its text is damaged or in a mix of encodings. Save it again as UTF-8") from None
    except (OSError, EOFError, NotImplementedError, zlib.error, zipfile.BadZipFile, pa.ArrowException) as error:
        cause = getattr(error, "strerror", None) or brief(error, 160).rstrip(".")
        raise Unreadable(f"{cause}. If it was cut short, copy or export it again; otherwise remove it") from None


def _parquet(path: Path, only: Collection[str] | None, part: Part) -> Iterator[Chunk]:
    with pq.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False) as file:
        numbers = list(range(file.num_row_groups))[part.first : part.stop]
        groups = map(file.metadata.row_group, numbers)
        row_bytes = max((group.total_byte_size // max(1, group.num_rows) for group in groups), default=0)
        if (
            file.metadata.num_rows > PROBE_ROWS
        ):  # A text that repeats is stored once, so the sizes above can be far off.
            probe = next(file.iter_batches(PROBE_ROWS, numbers, only, use_threads=False), None)
            row_bytes = max(row_bytes, probe.nbytes // len(probe) if probe else 0)
        for batch in file.iter_batches(_rows_at_once(row_bytes), numbers, only, use_threads=False):
            yield _chunk_of(batch)


def _arrow(path: Path, is_known: IsKnown) -> Iterator[Chunk]:
    """Either of Arrow's two layouts: `datasets` writes the stream, and Feather is the file."""
    with pa.OSFile(str(path)) as file:
        is_stream = file.read_at(6, 0) != b"ARROW1"
        file.seek(0)
        reader = pa.ipc.open_stream(file) if is_stream else pa.ipc.open_file(file)
        for batch in reader if is_stream else map(reader.get_batch, range(reader.num_record_batches)):
            batch.validate(full=True)
            step = _rows_at_once(batch.nbytes // max(1, len(batch)))
            yield from (_chunk_of(batch.slice(start, step)) for start in range(0, len(batch), step))


def _rows_at_once(row_bytes: int) -> int:
    return min(BATCH_ROWS, BATCH_BYTES // (row_bytes + 1) + 1)


def _chunk_of(batch: pa.RecordBatch) -> Chunk:
    return Chunk(dict(zip(batch.schema.names, batch.columns, strict=True)))


def _json(path: Path, is_known: IsKnown) -> Iterator[Chunk]:
    with open_text(path) as file:
        lines = ((number, line) for number, line in enumerate(lines_of(file), 1) if not line.isspace())
        opening = file.read(4096).lstrip()
        file.seek(0)
        head = [] if opening.startswith("[") else list(islice(lines, 2))
        if len(head) == 2 and head[0][1].rstrip().endswith(("}", '"')):
            yield from chunked(
                Entry(_parse_json(line, number), len(line), number) for number, line in chain(head, lines)
            )
        elif opening:
            document, size, starts = _whole_document(file)
            sections = _sections(document, is_known)
            count = sum(map(len, sections.values()))
            numbers = iter(starts if len(starts) == count else [None] * count)
            for name, records in sections.items():
                yield from chunked((Entry(record, size // count, next(numbers)) for record in records), name)


def _whole_document(file: TextIO) -> tuple[Any, int, list[int]]:
    file.seek(0)
    # As UTF-8: one emoji would make a Python text of the whole file four bytes a character.
    content = bytearray()
    while piece := file.read(1 << 20):
        content += piece.encode()
        if len(content) > MAX_UNSTREAMED_BYTES:
            raise Unreadable(f"it is one JSON value of over {MAX_UNSTREAMED_BYTES:,} bytes. Save it as JSON Lines")
    return _parse_json(content), len(content), _lines_of_objects(content)


def _lines_of_objects(content: bytearray) -> list[int]:
    """In indented JSON, the rows are the objects that start a line as the first one does. No text has a line break."""
    first = re.search(rb"\n[ \t]{0,40}\{", content)
    starts = [match.end() for match in re.finditer(re.escape(first[0]), content)] if first else []
    breaks = (content.count(b"\n", start, stop) for start, stop in pairwise([0, *starts]))
    return [1 + above for above in accumulate(breaks)]


def _sections(document: Any, is_known: IsKnown) -> dict[str, list[Any]]:
    """An object is one row, unless it only wraps an array of rows, or one for each split."""
    if not isinstance(document, dict):
        return {"": document if isinstance(document, list) else [document]}
    arrays = {
        key: rows for key, rows in document.items() if isinstance(rows, list) and rows and isinstance(rows[0], dict)
    }
    if any(is_core_name(key) or (key in arrays and is_known(tidy_name(key))) for key in document):
        return {"": [document]}
    in_objects = any(is_core_name(key) for value in document.values() if isinstance(value, dict) for key in value)
    in_arrays = any(is_known(tidy_name(key)) for rows in arrays.values() for key in rows[0])
    is_wrapper = (in_arrays or not in_objects) and (len(arrays) == 1 or any(map(says_test, arrays)))
    return arrays if is_wrapper else {"": [document]}


def _parse_json(text: str | bytearray, line: int | None = None) -> Any:
    try:
        return from_json(text, cache_strings="keys")
    except ValueError as error:
        cause = re.sub(r"line \d+", f"line {line}", str(error)) if line else str(error)
        cause = cause.replace("recursion limit exceeded", "more than 200 levels of nesting")
        raise Unreadable(f"it is not valid JSON ({cause}). Correct that place, or export the file again") from None


READERS: dict[str, Callable[[Path, IsKnown], Iterator[Chunk]] | None] = {
    ".parquet": None,
    **dict.fromkeys((".arrow", ".feather"), _arrow),
    **dict.fromkeys((".json", ".jsonl", ".ndjson"), _json),
    **dict.fromkeys((".csv", ".tsv"), delimited),
    ".xlsx": workbook,
}
