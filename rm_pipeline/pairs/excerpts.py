"""Pairs for people to read: with the place where each is found, and no longer than a page or a cell can hold."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rm_pipeline.pairs.pair_set import PairSet
from rm_pipeline.reading.batches import TEXTS
from rm_pipeline.reading.places import PLACE_COLUMNS, places_in
from rm_pipeline.reading.turns import TEXT
from rm_pipeline.statistics import mask_of
from rm_pipeline.storage.files import side_by_side
from rm_pipeline.storage.spreadsheets import write_csv

# Excel spills a cell of over 32,767 UTF-16 units into the next rows, and a character can take two.
CELL_CHARACTERS = 16_000
GAP = "\n[…]\n"


def shortened(texts: pa.Array, start: int, end: int, gap: str = GAP) -> pa.Array:
    """A long text keeps so many characters at its start and at its end."""
    ends = pc.utf8_slice_codeunits(texts, 0, start), pc.utf8_slice_codeunits(texts, -end)
    joined = pc.binary_join_element_wise(*ends, pa.scalar(gap, texts.type))
    return pc.if_else(pc.greater(pc.utf8_length(texts), start + end + len(gap)), joined, texts)


def with_short_texts(pairs: pa.Table | pa.RecordBatch, most: int) -> pa.Table:
    """A prompt keeps more of its end, where the question is."""
    starts = {"prompt": most // 4, "chosen": 3 * most // 4, "reject": 3 * most // 4}
    names = starts.keys() & pairs.schema.names
    return side_by_side(pairs, {name: shortened(pairs[name], starts[name], most - starts[name]) for name in names})


def excerpts(pairs: PairSet, rows: np.ndarray, most: int = CELL_CHARACTERS) -> pa.Table:
    """The origins, places and texts of these pairs, in the order given."""
    mask = mask_of(rows, len(pairs))
    parts = [with_short_texts(batch, most) for _, batch in pairs.batches(mask, TEXTS)]
    texts = pa.concat_tables([pa.schema(dict.fromkeys(TEXTS, TEXT)).empty_table(), *parts])
    places = side_by_side(pairs.origins(), pairs.index.select(PLACE_COLUMNS)).take(rows)
    return side_by_side(places, texts.take(np.searchsorted(np.flatnonzero(mask), rows)))


def write_sheet(path: Path, pairs: pa.Table) -> None:
    """A CSV file for Excel, which shows Chinese only after a byte order mark. The place is its last column."""
    places = pa.array(map(str, places_in(pairs)), pa.string())
    shown = with_short_texts(pairs.drop_columns([*PLACE_COLUMNS, "source_row"]), CELL_CHARACTERS)
    write_csv(path, shown.append_column("place", places), "utf-8-sig")
