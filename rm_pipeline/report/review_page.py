"""A page on which a person decides the doubted labels, one by one."""

import pyarrow as pa

from rm_pipeline.reading.places import places_in
from rm_pipeline.report.examples import notes_on
from rm_pipeline.report.rendering import render
from rm_pipeline.report.words import joined, place_in_words

MOST_PAIRS = 1000
SHOWN = ("pair_id", "prompt", "reply_a", "reply_b", "labelled")


def review_page(asked: pa.Table) -> str:
    first = asked[:MOST_PAIRS]
    pairs = [
        {name: row[name] for name in SHOWN}
        | {"place": vars(place_in_words(place)), "evidence": vars(joined(notes_on(row)))}
        for row, place in zip(first.to_pylist(), places_in(first), strict=True)
    ]
    return render("review", pairs=pairs, total=len(asked))
