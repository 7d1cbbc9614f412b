"""A decisions file: any table with the columns pair_id and decision."""

import re
from pathlib import Path
from typing import Any, NamedTuple

from rm_pipeline.errors import brief
from rm_pipeline.reading.cells import Unreadable, is_blank, tidy_name
from rm_pipeline.reading.formats import read_rows
from rm_pipeline.reading.places import Place
from rm_pipeline.reading.rows import Rows
from rm_pipeline.reading.vocabulary import words

PAIR_ID = re.compile(r"p([0-9a-f]{16})")
SPELLINGS = {
    "a": words("a reply_a"),
    "b": words("b reply_b"),
    "tie": words("tie 平 平局 持平"),
    "drop": words("drop 弃 丢弃 删除"),
}
CHOICES = {spelling: choice for choice, spellings in SPELLINGS.items() for spelling in spellings}
REVIEW_COLUMNS = {"pair_id", "reply_a", "reply_b", "labelled"}
MIXED = "it holds both decisions and pairs. Save the decisions as a file of their own"
SAMPLED_IDS = 20


class Decision(NamedTuple):
    pair_id: str
    choice: str
    place: Place

    @property
    def pair_key(self) -> int:
        return int(self.pair_id[1:], 16)


def holds_decisions(rows: Rows) -> bool:
    """A team's own pairs may have these two columns too, but then with their texts and with ids of their own."""
    names = {tidy_name(name): name for name in rows.columns}
    if "pair_id" not in names:
        return False
    if "decision" not in names:
        if names.keys() >= REVIEW_COLUMNS and _has_our_ids(rows.cells(names["pair_id"])):
            raise Unreadable("it is a review list without its column decision. Give that column its name back")
        return False
    return len(names) < 4 or _has_our_ids(rows.cells(names["pair_id"]))


def read_decisions(path: Path, name: str) -> list[Decision] | None:
    """Those that are filled in, or None for a file without rows."""
    decisions = None
    for rows in read_rows(path):
        names = {tidy_name(name): name for name in rows.columns}
        if not names.keys() >= {"pair_id", "decision"}:
            raise Unreadable(MIXED)
        decisions = decisions or []
        for number, cells in enumerate(zip(rows.cells(names["pair_id"]), rows.cells(names["decision"]), strict=True)):
            if not is_blank(cells[1]):
                line = rows.lines[number] if rows.lines else None
                decisions.append(_decision(*cells, Place.of(name, rows.section or None, line, rows.start + number)))
    return decisions


def _has_our_ids(cells: list[Any]) -> bool:
    return any(PAIR_ID.fullmatch(tidy_name(brief(cell))) for cell in cells[:SAMPLED_IDS])


def _decision(pair_id: Any, value: Any, place: Place) -> Decision:
    where = str(place).removeprefix(f"{place.file}, ")
    if not PAIR_ID.fullmatch(tidy_id := tidy_name(brief(pair_id))):
        found = "no pair_id" if is_blank(pair_id) else f"the pair_id {brief(pair_id, 40)}"
        raise Unreadable(f"{where} has {found}. An id is p and 16 digits or letters: copy it from to_review.csv")
    if not (choice := CHOICES.get(tidy_name(brief(value)))):
        raise Unreadable(f"{where} has the decision {brief(value, 40)}. Write a, b, tie or drop, or leave it blank")
    return Decision(tidy_id, choice, place)
