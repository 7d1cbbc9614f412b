"""A text is junk if most of it is waste. What falls short of that still earns nothing for its waste."""

import re
from collections.abc import Sequence
from itertools import pairwise
from typing import Literal

from rm_pipeline.rewards.substance import Substance

Junk = Literal["blank", "bad_tags", "loop", "random_characters", "counting", "padding", "keyword_stuffing"]

# In units of about one Chinese character.
LEAST_WASTE, WASTED_SHARE = 12, 0.6
# A classical poem has few of today's words.
LEAST_RANDOM = 40
# A long text repeats its terms, its code and its table cells, so more of it must be waste.
LONG_TEXT, WASTED_SHARE_OF_LONG_TEXT = 160, 0.8
# What a number and a table's bar count for: lists, answer keys, matrices and tables are made of little else.
NUMBER_UNITS, BAR_UNITS = 1.5, 0.5
# In characters: from here on, a text that is nothing but one passage three times is a loop, whatever is in it.
LONG_LOOP = 80
LONGEST_HONEST_COUNT = 39
STUFFED_SHARE, STUFFED_REPEATS, ONLY_KEYWORDS_SHARE = 0.5, 4, 0.9

_NUMBER = re.compile(r"\d{1,9}")
_NUMBERS_IN_A_ROW = re.compile(rf"\d{{1,9}}+(?:[\W_]{{1,6}}+\d{{1,9}}+){{{LONGEST_HONEST_COUNT},}}")
# Not the spaces and rules that tables and code are laid out with.
_PADDING = re.compile(r"(?:[^\w\s|:+=*\-─-╿]\s?){8,}+|(\d)\1{30,}+")
_NOT_WORD = re.compile(r"[\W_]+")


def waste_in(text: str, found: Substance) -> Junk | None:
    """The main kind, if there is enough of it."""
    if _is_one_passage_over_again(text) and (found.letters or "\n" not in text):  # The rows of a matrix may be equal.
        return "loop"
    waste: dict[Junk, float] = {"loop": found.repeated}
    waste["random_characters"] = found.random if found.random >= LEAST_RANDOM else 0
    share = WASTED_SHARE_OF_LONG_TEXT if found.units > LONG_TEXT else WASTED_SHARE
    if sum(found.letters.values()) > 0.6 * len(text) and sum(waste.values()) < share * found.units:
        return None  # Most texts end here, and need no more searching.

    counted = sum(map(_counted, _NUMBERS_IN_A_ROW.findall(text)))
    padding = sum(len(run[0]) for run in _PADDING.finditer(text)) / 2
    numbers = len(_NUMBER.findall(_PADDING.sub("", text) if padding else text)) - counted
    whole = found.units + NUMBER_UNITS * numbers + BAR_UNITS * text.count("|") + counted + padding
    waste |= {"counting": counted, "padding": padding}
    return max(waste, key=waste.__getitem__) if sum(waste.values()) >= max(LEAST_WASTE, share * whole) else None


def keyword_shares(text: str, keywords: Sequence[str]) -> tuple[float, int]:
    """The share of the text's letters that are keywords, and how often they recur after their first use."""
    tidy = sorted({_NOT_WORD.sub("", keyword.lower()) for keyword in keywords} - {""}, key=len, reverse=True)
    if not tidy:
        return 0.0, 0
    words = _NOT_WORD.sub("", text.lower())
    found = re.findall("|".join(map(re.escape, tidy)), words)
    return sum(map(len, found)) / max(1, len(words)), len(found) - len(set(found))


def is_stuffed(share: float, repeats: int) -> bool:
    return (share >= STUFFED_SHARE and repeats >= STUFFED_REPEATS) or (share >= ONLY_KEYWORDS_SHARE and repeats > 0)


def _is_one_passage_over_again(text: str) -> bool:
    period = text.find(text[: len(text) // 3], 1, len(text) * 2 // 3 + 2) if len(text) >= LONG_LOOP else -1
    return period > 0 and text.startswith(text[period:])


def _counted(numbers: str) -> int:
    """All of them, if nearly all follow from the one before by the same step."""
    values = list(map(int, _NUMBER.findall(numbers)))
    steps = [later - earlier for earlier, later in pairwise(values)]
    step = max(set(steps[:20]), key=steps[:20].count)
    return len(values) if step and steps.count(step) >= 0.9 * len(steps) else 0
