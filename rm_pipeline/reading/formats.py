"""Turns a file of any supported format into rows."""

import ast
import csv
import gzip
import io
import re
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple, TextIO

import pyarrow as pa
import pyarrow.parquet as pq
from pydantic_core import from_json

from rm_pipeline.errors import brief
from rm_pipeline.reading.columns import (
    KNOWN_NAMES,
    NAMES,
    NUMBERED_REPLY,
    Column,
    Rows,
    Unreadable,
    is_blank,
    tidy_name,
)

BATCH_ROWS = 1024
BATCH_BYTES = 64 << 20
PART_BYTES = 64 << 20
MAX_TEXT_BYTES = 10_000_000
MAX_LINE_CHARACTERS = 100_000_000
# JSON arrays and workbooks cannot be streamed.
MAX_UNSTREAMED_BYTES = 2_000_000_000
# Big5 is left out: short GBK files are often valid Big5 too, and would be misread.
ENCODINGS = ["utf_8", "utf_16", "gb18030", "cp1252"]
ENCODING_SAMPLE_BYTES = 16 << 20
SEPARATORS = ",\t;|"
HEADER_SEARCH_ROWS = 20
LIST_COLUMNS = {*NAMES["ranked"], *NAMES["keywords"], "history"}
MESSAGE_CELL = re.compile(r"""\s*\[?\s*\{\s*["'](role|content|from|value)["']\s*:""")
MESSAGE_KEYS = [re.compile(f"[\"']({names})[\"']") for names in ("role|from", "content|value")]
LIST_ITEM = re.compile(r"""('(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+"|\})(\s++(?=['"{]))?""")

Chunks = Iterator[dict[str, Column]]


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


def read_rows(path: Path, hints: dict[str, str], part: Part | None = None, role: str | None = None) -> Iterator[Rows]:
    """With a `role`, only that role's columns are wanted, which saves a parquet file from reading the others."""
    known = KNOWN_NAMES | set(map(tidy_name, hints.values()))
    part = part or Part()
    start, reader = part.start_row, READERS[format_of(path.name) or ".parquet"]
    with _plain_errors():
        if not path.stat().st_size:
            raise Unreadable("it is empty. Copy or export it again, or remove it")
        wanted = {*NAMES[role], tidy_name(hints.get(role))} if role else None
        for columns in _parquet(path, wanted, part) if reader is None else reader(path, known):
            size = len(next(iter(columns.values()), ()))
            yield Rows(start, size, columns, hints)
            start += size


@contextmanager
def _plain_errors() -> Iterator[None]:
    try:
        yield
    except UnicodeError:
        raise Unreadable("its text is damaged or in a mix of encodings. Save it again as UTF-8") from None
    except (OSError, EOFError, zlib.error, zipfile.BadZipFile, pa.ArrowException) as error:
        cause = getattr(error, "strerror", None) or brief(error, 160).rstrip(".")
        raise Unreadable(f"{cause}. If it was cut short, copy or export it again; otherwise remove it") from None


def _parquet(path: Path, wanted: set[str] | None, part: Part) -> Chunks:
    with pq.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False) as file:
        numbers = list(range(file.num_row_groups))[part.first : part.stop]
        groups = map(file.metadata.row_group, numbers)
        row_bytes = max((group.total_byte_size // max(1, group.num_rows) for group in groups), default=0)
        columns = wanted and [name for name in file.schema_arrow.names if tidy_name(name) in wanted]
        size = min(BATCH_ROWS, BATCH_BYTES // (row_bytes + 1) + 1)
        for batch in file.iter_batches(size, numbers, columns, use_threads=False):
            yield dict(zip(batch.schema.names, batch.columns, strict=True))


def _json(path: Path, known: set[str]) -> Chunks:
    with _open_text(path) as file:
        yield from _chunked(_json_records(file))


def _json_records(file: TextIO) -> Iterator[Any]:
    lines = ((number, line) for number, line in enumerate(_lines(file), 1) if line.strip())
    opening = file.read(4096).lstrip()
    file.seek(0)
    head = [] if opening.startswith("[") else list(islice(lines, 2))
    if len(head) == 2 and head[0][1].rstrip().endswith("}"):
        yield from (_parse_json(line, number) for number, line in chain(head, lines))
    elif opening:
        file.seek(0)
        # As UTF-8: one emoji would make a Python text of the whole file four bytes a character.
        content = bytearray()
        while piece := file.read(1 << 20):
            content += piece.encode()
            if len(content) > MAX_UNSTREAMED_BYTES:
                raise Unreadable(f"it is one JSON value of over {MAX_UNSTREAMED_BYTES:,} bytes. Save it as JSON Lines")
        document = _parse_json(content)
        del content
        if isinstance(document, dict):
            wrapped = [
                value for value in document.values() if isinstance(value, list) and value and isinstance(value[0], dict)
            ]
            is_wrapper = len(wrapped) == 1 and not KNOWN_NAMES.intersection(map(tidy_name, document))
            document = wrapped[0] if is_wrapper else [document]
        yield from document if isinstance(document, list) else [document]


def _parse_json(text: str | bytearray, line: int | None = None) -> Any:
    try:
        return from_json(text, cache_strings="keys")
    except ValueError as error:
        cause = re.sub(r"line \d+", f"line {line}", str(error)) if line else str(error)
        cause = cause.replace("recursion limit exceeded", "more than 200 levels of nesting")
        raise Unreadable(f"it is not valid JSON ({cause}). Correct that place, or export the file again") from None


def _delimited(path: Path, known: set[str]) -> Chunks:
    csv.field_size_limit(MAX_TEXT_BYTES)
    with _open_text(path) as file:
        head = list(islice((line for line in _lines(file) if line.strip()), HEADER_SEARCH_ROWS))

        def header_score(separator: str) -> tuple[int, int]:
            rows = [[cell.strip(' "') for cell in line[:10_000].split(separator)] for line in head] or [[]]
            return max(_known_cells(row, known) for row in rows), len(rows[0])

        file.seek(0)
        separator = max(SEPARATORS, key=header_score)
        is_spaced = any(f"{separator} " in line and _known_cells(line.split(separator), known) > 1 for line in head)
        reader = csv.reader(_lines(file), delimiter=separator, skipinitialspace=is_spaced, strict=True)
        try:
            yield from _chunked(_table_records(reader, known, lambda _: f"line {reader.line_num}"))
        except csv.Error as error:
            raise Unreadable(
                f"line {reader.line_num} is not valid CSV ({error}). "
                'Put quotes around a cell that holds a separator or a quote, and double each " inside it'
            ) from None


def _workbook(path: Path, known: set[str]) -> Chunks:
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    with zipfile.ZipFile(path) as archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_UNSTREAMED_BYTES:
            raise Unreadable(f"it unpacks to over {MAX_UNSTREAMED_BYTES:,} bytes. Save it as CSV")
    try:
        with CalamineWorkbook.from_path(path) as workbook:
            visible = [sheet.name for sheet in workbook.sheets_metadata if sheet.visible == SheetVisibleEnum.Visible]
            sheets = {name: _cells(workbook.get_sheet_by_name(name, load_merged_cells=True)) for name in visible}
    except CalamineError as error:
        raise Unreadable(f"it is not a whole workbook ({brief(error)}). Save it again as .xlsx") from None
    # A narrow sheet without any known column holds notes. A wide one might hold pairs.
    with_data = [name for name, rows in sheets.items() if any(_known_cells(row, known) for row in _head(rows))]
    for name in sheets.keys() - with_data if with_data else ():
        if sum(sum(not is_blank(cell) for cell in row) >= 3 for row in _head(sheets[name])) >= 2:
            raise Unreadable(f"its sheet {name} has no known column. Rename its columns, or hide it if it has no pairs")
    for name in with_data or list(sheets)[:1]:
        yield from _chunked(_table_records(sheets[name], known, partial("row {1} of sheet {0}".format, name)))


def _cells(sheet: Any) -> list[list[Any]]:
    """Whole numbers lose Excel's ".0", and a cell merged down several rows counts in each."""
    rows = [
        [int(cell) if isinstance(cell, float) and cell.is_integer() else cell for cell in row]
        for row in sheet.to_python(skip_empty_area=False)
    ]
    for (top, column), (bottom, _) in sheet.merged_cell_ranges or ():
        for row in rows[top + 1 : bottom + 1]:
            row[column : column + 1] = rows[top][column : column + 1]
    return rows


def _head(rows: Iterable[list[Any]]) -> Iterator[list[Any]]:
    return islice((row for row in rows if not all(map(is_blank, row))), HEADER_SEARCH_ROWS)


def _table_records(rows: Iterable[list[Any]], known: set[str], place: Callable[[int], str]) -> Iterator[dict[str, Any]]:
    """The header is the first row with two known names; what stands above it is a title."""
    filled = ((place(number), row) for number, row in enumerate(rows, 1) if not all(map(is_blank, row)))
    if not (head := list(islice(filled, HEADER_SEARCH_ROWS))):
        return
    at = max(
        range(len(head)), key=lambda number: (min(2, _known_cells(head[number][1], known)), len(head[number][1]) > 1)
    )
    header = head[at][1]
    names = {position: str(cell).strip() for position, cell in enumerate(header) if not is_blank(cell)}
    tidy = list(map(tidy_name, names.values()))
    if repeated := [name for name in tidy if name in known and tidy.count(name) > 1]:
        raise Unreadable(f"it has two columns named {repeated[0]}. Rename one")
    holds_list = {position for position, name in names.items() if tidy_name(name) in LIST_COLUMNS}

    for where, row in chain(head[at + 1 :], filled):
        if _known_cells(header, known) and not all(map(is_blank, row[max(names) + 1 :])):
            raise Unreadable(f"{where} has more cells than the header. Put quotes around a cell that holds a separator")
        if row != header:  # Joined files repeat their header.
            row = row + [""] * (len(header) - len(row))
            yield {name: _cell(row[position], position in holds_list) for position, name in names.items()}


def _known_cells(row: list[Any], known: set[str]) -> int:
    names = {tidy_name(cell) for cell in row if isinstance(cell, str) and len(cell) < 100}
    return sum(name in known or bool(NUMBERED_REPLY.fullmatch(name)) for name in names)


def _cell(value: Any, holds_list: bool) -> Any:
    """Lists and messages reach a spreadsheet as JSON, or as Python's text for them."""
    is_message = isinstance(value, str) and MESSAGE_CELL.match(value) and all(key.search(value) for key in MESSAGE_KEYS)
    if isinstance(value, str) and (is_message or (holds_list and value.startswith("["))):
        for parse in (from_json, lambda text: ast.literal_eval(LIST_ITEM.sub(_with_comma, text))):
            with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                return parse(value)
        if value.startswith("[{'") and value.endswith("}]"):
            raise Unreadable(
                f"the messages {brief(value, 60)} cannot be parsed. Save the file as JSON Lines or parquet"
            )
    return value


def _with_comma(item: re.Match[str]) -> str:
    """NumPy prints a list without commas, and Python would read adjacent texts as one."""
    return item[1] + "," if item[2] else item[0]


def _chunked(records: Iterator[Any]) -> Chunks:
    names: dict[str, None] = {}
    while chunk := list(islice(records, BATCH_ROWS)):
        if strays := [record for record in chunk if not isinstance(record, dict)]:
            raise Unreadable(f"it holds {brief(strays[0], 60)} where a row should be. Make each row a JSON object")
        names |= dict.fromkeys(name for record in chunk for name in record)
        if len(names) > 1000:
            raise Unreadable("its rows have over 1,000 different keys. Give all rows the same ones")
        yield {name: [record.get(name) for record in chunk] for name in names}


def _lines(file: TextIO) -> Iterator[str]:
    for line in iter(lambda: file.readline(MAX_LINE_CHARACTERS), ""):
        if len(line) == MAX_LINE_CHARACTERS:
            raise Unreadable(f"it has a line of over {MAX_LINE_CHARACTERS:,} characters. Put each row on its own line")
        yield line


@contextmanager
def _open_text(path: Path) -> Iterator[TextIO]:
    from charset_normalizer import from_bytes

    with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
        sample = file.read(ENCODING_SAMPLE_BYTES)
        if file.read(1):  # End the sample between two characters.
            sample = sample[: max(sample.rfind(b'"'), sample.rfind(b"\n"))]
        matches = from_bytes(sample, cp_isolation=ENCODINGS, threshold=100, preemptive_behaviour=False)
        # Valid UTF-8 is UTF-8, however odd its characters look.
        match = min(matches, key=lambda match: "utf_8" not in match.could_be_from_charset, default=None)
        if match is None:
            raise UnicodeError
        file.seek(0)
        yield io.TextIOWrapper(file, "utf_8_sig" if match.encoding == "utf_8" else match.encoding)


READERS: dict[str, Callable[[Path, set[str]], Chunks] | None] = {
    ".parquet": None,
    **dict.fromkeys((".json", ".jsonl", ".ndjson"), _json),
    **dict.fromkeys((".csv", ".tsv"), _delimited),
    ".xlsx": _workbook,
}
