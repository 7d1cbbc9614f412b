"""Every phrase stands in the page in English and in Chinese, and the reader's choice hides one."""

import re
import tomllib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from html import escape
from pathlib import Path

from rm_pipeline.reading.places import Place
from rm_pipeline.wording import MOST_NAMED, count_of, some_of

TEMPLATES = Path(__file__).with_name("templates")
FLAG = re.compile(r"(?<![\w-])--[a-z][a-z-]+")


@dataclass(frozen=True)
class Words:
    """Plain text."""

    en: str
    zh: str

    def __html__(self) -> str:
        return f'<span lang="en">{_marked_up(self.en)}</span><span lang="zh">{_marked_up(self.zh)}</span>'


@dataclass(frozen=True)
class Explanation:
    name: Words
    why: Words
    step: Words


def explanation(section: str, key: str) -> Explanation:
    return Explanation(**{part: Words(*both) for part, both in _explanations()[section][key].items()})


def term(key: str) -> Words:
    """For one of our own names, such as that of a render."""
    return Words(*_explanations()["terms"][key])


def pairs_in_words(count: int) -> Words:
    return Words(count_of(count, "pair"), f"{count:,} 对")


def names_in_words(names: Sequence[str]) -> Words:
    more = f" 等 {len(names):,} 个" if len(names) > MOST_NAMED else ""
    return Words(some_of(names), "、".join(names[:MOST_NAMED]) + more)


def joined(parts: Iterable[Words]) -> Words:
    listed = list(parts)
    return Words(", ".join(part.en for part in listed), "、".join(part.zh for part in listed))


def place_in_words(place: Place) -> Words:
    sheet = f"，工作表 {place.sheet}" if place.sheet else ""
    if place.unit == "index":
        return Words(f"{place} (from 0)", f"{place.file}，索引 {place.number}（从 0 起）")
    return Words(str(place), f"{place.file}{sheet}，第 {place.number} 行")


def points(share: float) -> str:
    return f"{100 * share:+.1f}"


def _marked_up(text: str) -> str:
    return FLAG.sub(r"<code>\g<0></code>", escape(text))


@cache
def _explanations() -> dict:
    return tomllib.loads((TEMPLATES / "explanations.toml").read_text(encoding="utf-8"))
