"""CSV files and workbooks, as people save them."""

import csv
import re
import zipfile
from collections.abc import Callable, Iterable, Iterator
from functools import partial, reduce
from itertools import chain, islice
from pathlib import Path
from typing import Any

from rm_pipeline.errors import brief
from rm_pipeline.reading.cells import MAX_TEXT_BYTES, Unreadable, is_blank, tidy_name
from rm_pipeline.reading.text_files import MAX_UNSTREAMED_BYTES, Chunk, Entry, chunked, lines_of, open_text

SEPARATORS = ",\t;|"
HEADER_SEARCH_ROWS = 20
# A sheet is held as a rectangle from A1 to its furthest cell, however empty that is.
MAX_SHEET_CELLS = 20_000_000
_FILLED_CELL = re.compile(rb'<(?:\w{1,20}:)?c\s[^<>]{0,200}?\br="([A-Za-z]{1,4})([0-9]{1,10})"[^<>]{0,200}(?<!/)>')

IsKnown = Callable[[str], bool]


def delimited(path: Path, is_known: IsKnown) -> Iterator[Chunk]:
    csv.field_size_limit(MAX_TEXT_BYTES)
    with open_text(path) as file:
        head = list(islice((line[:10_000] for line in lines_of(file) if line.strip()), HEADER_SEARCH_ROWS))

        def header_score(separator: str) -> tuple[int, int]:
            rows = [[cell.strip(' "\r\n') for cell in line.split(separator)] for line in head] or [[]]
            return max(_known_cells(row, is_known) for row in rows), len(rows[0])

        file.seek(0)
        separator = max(SEPARATORS, key=header_score)
        is_spaced = any(f"{separator} " in line and _known_cells(line.split(separator), is_known) > 1 for line in head)
        reader = csv.reader(lines_of(file), delimiter=separator, skipinitialspace=is_spaced, strict=True)
        try:
            yield from chunked(_records(reader, is_known, "row {}".format))
        except csv.Error as error:
            raise Unreadable(
                f"line {reader.line_num} is not valid CSV ({error}). "
                'Put quotes around a cell that holds a separator or a quote, and double each " inside it'
            ) from None


def workbook(path: Path, is_known: IsKnown) -> Iterator[Chunk]:
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    _check_size(path)
    try:
        with CalamineWorkbook.from_path(path) as book:
            visible = [sheet.name for sheet in book.sheets_metadata if sheet.visible == SheetVisibleEnum.Visible]
            sheets = {name: _filled_rows(book.get_sheet_by_name(name, load_merged_cells=True)) for name in visible}
    except CalamineError as error:
        raise Unreadable(f"it is not a whole workbook ({brief(error)}). Save it again as .xlsx") from None
    # A narrow sheet without any known column holds notes. A wide one might hold pairs.
    with_data = [name for name, rows in sheets.items() if any(_known_cells(row, is_known) for row in _head(rows))]
    for name in sheets.keys() - with_data if with_data else ():
        if sum(sum(not is_blank(cell) for cell in row) >= 3 for row in _head(sheets[name])) >= 2:
            raise Unreadable(f"its sheet {name} has no known column. Rename its columns, or hide it if it has no pairs")
    for name in with_data or list(sheets)[:1]:
        yield from chunked(_records(sheets[name], is_known, partial("row {1} of sheet {0}".format, name)), name)


def _check_size(path: Path) -> None:
    with zipfile.ZipFile(path) as archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_UNSTREAMED_BYTES:
            raise Unreadable(f"it unpacks to over {MAX_UNSTREAMED_BYTES:,} bytes. Save it as CSV")
        if any(member.flag_bits & 1 for member in archive.infolist()):
            raise Unreadable("it is encrypted or damaged. Save it again without a password")
        for name in filter(re.compile(r"(?i).*sheets/[^/]+\.xml").fullmatch, archive.namelist()):
            letters, last_row, tail = {b"A"}, 0, b""
            with archive.open(name) as sheet:
                while piece := sheet.read(1 << 22):
                    cells, tail = _FILLED_CELL.findall(tail + piece), piece[-500:]
                    letters |= {column.upper() for column, _ in cells}
                    last_row = max([last_row, *(int(row) for _, row in cells)])
            last_column = max(letters, key=_column_number)
            if last_row * _column_number(last_column) > MAX_SHEET_CELLS:
                raise Unreadable(
                    f"a sheet reaches to column {last_column.decode()} and row {last_row}, which is over "
                    f"{MAX_SHEET_CELLS:,} cells. Delete the stray cells out there (Ctrl+End), or save it as CSV"
                )


def _column_number(letters: bytes) -> int:
    return reduce(lambda number, letter: 26 * number + letter - ord("A") + 1, letters, 0)


def _filled_rows(sheet: Any) -> list[list[Any]]:
    """Whole numbers lose Excel's ".0", and a cell merged down several rows counts in each."""
    rows = sheet.to_python(skip_empty_area=False)
    for row in filter(any, rows):
        row[:] = [int(cell) if isinstance(cell, float) and cell.is_integer() else cell for cell in row]
    for (top, column), (bottom, _) in sheet.merged_cell_ranges or ():
        for row in rows[top + 1 : bottom + 1]:
            row[column : column + 1] = rows[top][column : column + 1]
    return rows


def _is_filled(row: list[Any]) -> bool:
    return row.count("") < len(row) and not all(map(is_blank, row))


def _head(rows: Iterable[list[Any]]) -> Iterator[list[Any]]:
    return islice(filter(_is_filled, rows), HEADER_SEARCH_ROWS)


def _records(rows: Iterable[list[Any]], is_known: IsKnown, place: Callable[[int], str]) -> Iterator[Entry]:
    """The header is the first row with two known names; what stands above it is a title."""
    filled = ((number, row) for number, row in enumerate(rows, 1) if _is_filled(row))
    if not (head := list(islice(filled, HEADER_SEARCH_ROWS))):
        return
    known = [min(2, _known_cells(row, is_known)) for _, row in head]
    widths = [sum(not is_blank(cell) for cell in row) for _, row in head]
    # One known name tells little, so then the first row as wide as any is the header.
    at = known.index(2) if 2 in known else widths.index(max(widths[:5]))
    header = head[at][1]
    names = {position: str(cell).strip() for position, cell in enumerate(header) if not is_blank(cell)}
    tidy = list(map(tidy_name, names.values()))
    if repeated := [name for name in dict.fromkeys(tidy) if is_known(name) and tidy.count(name) > 1]:
        raise Unreadable(f"it has two columns named {repeated[0]}. Rename one")

    width = max(names) + 1
    for number, row in chain(head[at + 1 :], filled):
        if known[at] and _is_filled(row[width:]):
            raise Unreadable(
                f"{place(number)} has more cells than the header. Name their column, or put quotes around a cell that "
                "holds a separator"
            )
        if row != header:  # Joined files repeat their header.
            row = row + [""] * (width - len(row))
            size = sum(len(cell) for cell in row if isinstance(cell, str))
            yield Entry({name: row[position] for position, name in names.items()}, size, number)


def _known_cells(row: list[Any], is_known: IsKnown) -> int:
    return sum(map(is_known, {tidy_name(cell) for cell in row[:1000] if isinstance(cell, str) and len(cell) < 100}))
