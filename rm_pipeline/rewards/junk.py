"""Recognises text that only games the formula: blank, padded, looping or stuffed with keywords."""

import re
from collections.abc import Sequence
from functools import cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np

SCRIPTS = {
    "han": [(0x3400, 0x4DBF), (0x4E00, 0x9FFF), (0xF900, 0xFAFF)],
    "kana": [(0x3040, 0x30FF)],
    "hangul": [(0xAC00, 0xD7AF)],
    "latin": [(0x41, 0x24F), (0x1E00, 0x1EFF)],
    "cyrillic": [(0x400, 0x52F)],
    "arabic": [(0x600, 0x6FF)],
}
LANGUAGES = {
    "zh": ["han"],
    "ja": ["han", "kana"],
    "ko": ["hangul"],
    "en": ["latin"],
    "ru": ["cyrillic"],
    "ar": ["arabic"],
}
KINDS = ("other", "digit", "letter", *SCRIPTS)
ANCHORS = 12
NUMBER = re.compile(r"\d{1,9}")
TABLE_RULE = re.compile(r"--:? ?\| ?:?--|\| ?:?-{2,80}:? ?\|")


class Words(NamedTuple):
    """A text's letters and digits, in lower case: a loop is the same loop under any punctuation."""

    text: str
    codes: np.ndarray
    counts: dict[str, int]

    @classmethod
    def of(cls, text: str) -> "Words":
        codes = np.frombuffer(text.lower().encode("utf-32-le", "surrogatepass"), np.uint32)
        kinds = _kinds().take(codes, mode="clip")
        codes = codes[kinds > 0]
        return cls(
            codes.tobytes().decode("utf-32-le"),
            codes,
            dict(zip(KINDS, np.bincount(kinds, minlength=len(KINDS)).tolist(), strict=True)),
        )

    @property
    def letters(self) -> int:
        return len(self.text) - self.counts["digit"]

    def share_in(self, language: str) -> float | None:
        return sum(self.counts[script] for script in LANGUAGES[language]) / self.letters if self.letters else None


def is_padded(answer: str, words: Words) -> bool:
    """Nothing, or next to nothing, but punctuation and spaces. Tables and code need more of those than prose."""
    return not words.text or (
        len(answer) >= 20 and len(words.text) < (0.08 if has_layout(answer) else 0.2) * len(answer)
    )


def has_table(text: str) -> bool:
    return "--" in text and text.count("|") >= 4 and bool(TABLE_RULE.search(text))


def has_layout(text: str) -> bool:
    return has_table(text) or (text.count("```") >= 2 and text.count("\n") >= 2)


def is_looping(text: str, words: Words) -> bool:
    is_table = has_table(text)
    if words.counts["digit"] >= 5 and not is_table and _only_counts(text):
        words = Words.of(NUMBER.sub("", text))
    return len(words.text) >= 6 and (_repeats_in_a_row(words.text, is_table) or _lacks_variety(words, is_table))


def keyword_shares(words: Words, keywords: Sequence[str]) -> tuple[float, int]:
    """The share of the text that is keywords, and how often they recur after their first use."""
    tidy = sorted({Words.of(keyword).text for keyword in keywords} - {""}, key=len, reverse=True)
    found = re.findall("|".join(map(re.escape, tidy)), words.text) if tidy else []
    return sum(map(len, found)) / max(1, len(words.text)), len(found) - len(set(found))


def _only_counts(text: str) -> bool:
    """Whether the numbers just count up, which adds nothing to a loop."""
    numbers = (int(number[0]) for number in NUMBER.finditer(text))
    return all(later == earlier + 1 for earlier, later in pairwise(numbers))


def _repeats_in_a_row(text: str, is_table: bool) -> bool:
    """Looks for the unit of a loop at a few evenly spaced places, which any loop worth punishing must cover."""
    for start in range(0, len(text) - 4, len(text) // ANCHORS + 1):
        for probe in (4, 24):
            period = text.find(text[start : start + probe], start + 1) - start
            if period <= 0:
                break
            unit = text[start : start + period]
            if text.startswith(unit, start + period):
                run = re.match(f"(?s)(.{{{period}}})\\1*", text[start:]).end()  # type: ignore[union-attr]
                repeats, share = run // period, run / len(text)
                if is_table or unit.isdigit():  # Columns of zeros and round numbers are honest.
                    is_loop = (share >= 0.8 and run >= 40 and repeats >= 3) or (
                        period == 1 and run >= 50 and unit.isalpha()
                    )
                else:  # A refrain comes back a few times, and has verses around it.
                    is_loop = (share >= 0.9 and (repeats >= 3 or period >= 8)) or (
                        share >= 0.5 and repeats >= 5 and run >= 15
                    )
                    is_loop = is_loop or (repeats >= 8 and run >= 40) or (share >= 0.6 and repeats >= 3 and run >= 30)
                if is_loop and repeats > 1:
                    return True
    return False


def _lacks_variety(words: Words, is_table: bool) -> bool:
    """Catches loops that shuffle or number their parts."""
    codes = words.codes
    if words.letters < 60:
        return False
    is_chinese = 2 * words.counts["han"] > words.letters
    width = 4 if is_chinese else 10
    hashes = codes[: 1 - width].astype(np.uint64)
    for offset in range(1, width):
        hashes = hashes * np.uint64(1_000_003) + codes[offset : offset + len(hashes)]
    hashes.sort()
    if np.count_nonzero(hashes[1:] != hashes[:-1]) < (0.15 if is_table else 0.3) * len(hashes):
        return True
    return is_chinese and not is_table and len(set(words.text[:2000])) ** 2 < min(2000, words.counts["han"])


@cache
def _kinds() -> np.ndarray:
    """For each character of the basic plane, its place in KINDS. The last entry stands for all higher ones."""
    kinds = np.array([2 if c.isalpha() else int(c.isalnum()) for c in map(chr, range(0x10000))], np.uint8)
    for script, ranges in SCRIPTS.items():
        for first, last in ranges:
            block = kinds[first : last + 1]
            block[block == 2] = KINDS.index(script)
    return kinds
