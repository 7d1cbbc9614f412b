"""Finds the better and the worse reply in a file's rows.

A layout is one function in `LAYOUTS`. It returns None unless the rows are of its kind.
"""

import math
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import combinations, product
from typing import Any, NamedTuple

import pyarrow as pa

from rm_pipeline.errors import brief
from rm_pipeline.reading.columns import NUMBERED_REPLY, Column, Rows, Unreadable, is_blank, tidy_name, values_of
from rm_pipeline.reading.labels import label_meanings, tidy_label

MAX_PAIRS_PER_ROW = 10_000
NO_NUMBER = {"na", "n/a", "#n/a", "null", "none", "-"}


class Pick(NamedTuple):
    chosen: Any
    reject: Any
    reason: str | None = None
    # Places in the row's lists of replies, for layouts that have them.
    chosen_rank: int | None = None
    reject_rank: int | None = None


@dataclass(frozen=True)
class File:
    name: str
    # Every label in the file: what 1 means can only be judged from all of them.
    labels: Callable[[], set[str]]


Picks = Iterable[list[Pick]]


def find_pairs(rows: Rows, file: File) -> dict[str, Column]:
    """The columns of `Pick`, and `row` for the place of each pair's row."""
    for layout in LAYOUTS:
        if isinstance(found := layout(rows, file), dict):
            return found
        if found is not None:
            picks = [(row, *pick) for row, some in enumerate(found) for pick in some or [Pick(None, None, "empty")]]
            return dict(zip(("row", *Pick._fields), map(list, zip(*picks, strict=True)), strict=True))
    raise Unreadable(_no_layout(rows, file))


def reply_lists(rows: Rows, file: File) -> Picks | None:
    """Best-of-N and RM-Bench: every chosen reply against every rejected one."""
    chosen, rejected = rows.column("chosen"), rows.column("rejected")
    if chosen is None or rejected is None or not (_holds_lists(chosen) or _holds_lists(rejected)):
        return None
    sides = (
        [value if value == [] or _is_reply_list(value) else [value] for value in values_of(side)]
        for side in (chosen, rejected)
    )
    return (
        _bounded(Pick(a, b, None, i, j) for (i, a), (j, b) in product(enumerate(better), enumerate(worse)))
        for better, worse in zip(*sides, strict=True)
    )


def two_columns(rows: Rows, file: File) -> dict[str, Column] | None:
    """Texts, messages or whole conversations. In ms-swift's files, `messages` is the chosen side."""
    chosen, rejected = rows.column("chosen"), rows.column("rejected")
    if set(rows.names_for("chosen")) & set(rows.names_for("rejected")):
        raise Unreadable("one column is named for both replies. Name two")
    if chosen is None and (rows.named("rejected_response") or rows.named("rejected_messages")):
        chosen = rows.columns.get("messages")
    return None if chosen is None or rejected is None else {"chosen": chosen, "reject": rejected}


def labelled_replies(rows: Rows, file: File) -> Picks | None:
    if not (replies := _reply_columns(rows)) or not (label_names := rows.names_for("label")):
        return None
    meanings = label_meanings(file.labels(), replies, label_names[0], rows, file.name)
    return _judged(rows, replies, [meanings.get(tidy_label(label)) for label in rows.values("label")])


def scored_replies(rows: Rows, file: File) -> Picks | None:
    if not (replies := _reply_columns(rows)):
        return None
    names = [
        rows.names_for(f"{role}_score") or _score_columns(rows, reply)
        for role, reply in zip(("first", "second"), replies, strict=True)
    ]
    if not all(names):
        return None
    first, second = ([as_number(value, found[0]) for value in values_of(rows.columns[found[0]])] for found in names)
    verdicts = [None if None in (a, b) else (a > b) - (a < b) for a, b in zip(first, second, strict=True)]  # type: ignore[operator]
    return _judged(rows, replies, verdicts)


def ranked_list(rows: Rows, file: File) -> Picks | None:
    """Alpaca's `output`, best first: every reply against every later one."""
    if (ranked := rows.column("ranked")) is None or not _holds_lists(ranked):
        return None
    lists: Iterator[list] = (value if _is_reply_list(value) else [] for value in values_of(ranked))
    return (_bounded(Pick(a, b) for a, b in combinations(replies, 2)) for replies in lists)


LAYOUTS: list[Callable[[Rows, File], Picks | dict[str, Column] | None]] = [
    reply_lists,
    two_columns,
    labelled_replies,
    scored_replies,
    ranked_list,
]


def as_number(value: Any, column: str) -> float | None:
    text = unicodedata.normalize("NFKC", str(value)).strip().lower()
    if is_blank(value) or text in NO_NUMBER:
        return None
    try:
        # A comma before three digits could be a thousands mark, so it is refused.
        number = float(text if text[-4:-3] == "," else text.replace(",", "."))
    except ValueError:
        raise Unreadable(
            f"its column {column} holds {brief(value, 40)}, which is not a number. Correct that cell"
        ) from None
    return number if math.isfinite(number) else None


def _judged(rows: Rows, replies: list[str], verdicts: list[int | None]) -> Picks:
    """A verdict is 1 for the first reply, -1 for the second, 0 for a tie, or None."""
    for first, second, verdict in zip(*(values_of(rows.columns[name]) for name in replies), verdicts, strict=True):
        reason = "unlabelled" if verdict is None else "tie" if verdict == 0 else None
        yield [Pick(second, first) if verdict == -1 else Pick(first, second, reason)]


def _reply_columns(rows: Rows) -> list[str] | None:
    if len(hinted := rows.names_for("first") + rows.names_for("second")) == 2:
        return hinted
    for name in rows.columns:
        if numbered := NUMBERED_REPLY.fullmatch(tidy_name(name)):
            found = {mark: names[0] for mark in "ab0123c" if (names := rows.named(numbered[1] + mark))}
            if "".join(found) in ("ab", "01", "12"):
                return list(found.values())
    return None


def _score_columns(rows: Rows, reply: str) -> list[str]:
    reply, mark = tidy_name(reply), tidy_name(reply)[-1]
    forms = ("{word}_{mark}", "{word}{mark}", "{mark}_{word}", "{reply}_{word}", "{word}_{reply}")
    guesses = (
        form.format(word=word, mark=mark, reply=reply)
        for word in ("score", "rating", "reward", "分数")
        for form in forms
    )
    return [name for guess in guesses for name in rows.named(guess)]


def _is_reply_list(value: Any) -> bool:
    return isinstance(value, list) and any(isinstance(item, str) for item in value)


def _holds_lists(column: Column) -> bool:
    return (isinstance(column, list) or pa.types.is_nested(column.type)) and any(map(_is_reply_list, values_of(column)))


def _bounded(picks: Iterator[Pick]) -> list[Pick]:
    some = [pick for pick, _ in zip(picks, range(MAX_PAIRS_PER_ROW + 1), strict=False)]
    if len(some) > MAX_PAIRS_PER_ROW:
        raise Unreadable(f"one row's replies make over {MAX_PAIRS_PER_ROW:,} pairs. Keep fewer replies per row")
    return some


def _no_layout(rows: Rows, file: File) -> str:
    found, setting = f"Its columns are {rows.listing()}", f"--columns '{file.name}:"
    if replies := _reply_columns(rows):
        return (
            f"nothing says whether {' or '.join(replies)} is better. {found}. "
            f"Name the winner's column with {setting}label=COLUMN'"
        )
    has_one_reply = any(rows.named(name) for name in ("completion", "output", "response", "messages", "conversations"))
    if has_one_reply and not rows.names_for("chosen") and not rows.names_for("rejected"):
        kind = "KTO-style, one reply with a good or bad label" if rows.names_for("label") else "one reply per row"
        return f"it holds unpaired data ({kind}), and a reward model needs pairs. {found}. Remove it, or use --ignore"
    return (
        f"no pair of replies is recognised. {found}. "
        f"Name them with {setting}prompt=COLUMN,chosen=COLUMN,rejected=COLUMN', or leave the file out with --ignore"
    )
