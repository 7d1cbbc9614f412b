"""Pairs as a page shows them."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from rm_pipeline.pairs.excerpts import with_short_texts
from rm_pipeline.pairs.pair_set import groups_of
from rm_pipeline.reading.places import Place, places_in
from rm_pipeline.report.words import Words, explanation

CHARACTERS = 1500
# The first of all, and the first of each file, so that the filter finds every file that matters.
BROWSABLE, BROWSABLE_OF_A_FILE = 100, 10


class Example(NamedTuple):
    pair_id: str
    place: Place
    prompt: str
    chosen: str
    reject: str
    notes: list[Words]


@dataclass(frozen=True)
class Listing:
    """The first pairs of a longer list."""

    examples: list[Example]
    total: int
    # Where the spreadsheet of them all is, from the page.
    sheet: str

    @classmethod
    def of(cls, pairs: pa.Table, sheet: str) -> "Listing":
        with_text = pairs.filter(pairs["chosen"].is_valid())
        firsts = [rows[:BROWSABLE_OF_A_FILE] for rows in groups_of(with_text["source_file"]).values()]
        rows = np.unique(np.concatenate([np.arange(min(BROWSABLE, len(with_text))), *firsts]))[: 2 * BROWSABLE]
        return cls(examples_of(with_text.take(rows)), len(pairs), sheet)


def examples_of(pairs: pa.Table) -> list[Example]:
    rows = with_short_texts(pairs, CHARACTERS).to_pylist()
    return [
        Example(row["pair_id"], place, row["prompt"], row["chosen"], row["reject"], notes_on(row))
        for row, place in zip(rows, places_in(pairs), strict=True)
    ]


def notes_on(row: dict[str, Any]) -> list[Words]:
    """The evidence in a row of doubts, or the margins in one of a comparison."""
    margins = {name.removesuffix("_delta"): value for name, value in row.items() if name.endswith("_delta")}
    roles = {"candidate": Words("the candidate", "候选模型"), "incumbent": Words("the incumbent", "现任模型")}
    notes = []
    for name, margin in margins.items():
        model = roles.get(name, Words(name, name))
        notes.append(Words(f"margin of {model.en} {margin:+.3g}", f"{model.zh} 的分差 {margin:+.3g}"))
    if "doubt" not in row:
        return notes
    judges, votes, others = row["judges_against"], row["votes_for"], row["other_votes"]
    evidence = [
        (True, Words(f"doubt {row['doubt']:.1f}", f"可疑度 {row['doubt']:.1f}")),
        (judges, Words(f"opposed by {judges}", f"{judges} 反对")),
        (row["other_pairs_against"], Words("the prompt's other pairs speak against it", "与同一问题的其他标注不符")),
        (row["unusual_choice"], Words("such pairs mostly go the other way", "同类数据大多相反")),
        (row["in_cycle"], Words("on a cycle", "处于循环偏好中")),
        (others, Words(f"{votes:g} of {votes + others:g} votes", f"{votes + others:g} 票中得 {votes:g} 票")),
        (row["close_scores"], Words("the scores are close", "两边得分接近")),
    ]
    notes = [words for applies, words in evidence if applies]
    if reason := row["dropped_as"]:
        why = explanation("reasons", reason).name
        notes.append(Words(f"dropped: {why.en.lower()}", f"已剔除：{why.zh}"))
    return notes
