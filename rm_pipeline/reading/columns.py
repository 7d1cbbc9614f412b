"""Rows of a file, and the names that public datasets give their columns."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import lru_cache
from pathlib import PurePosixPath
from typing import Any, TypeAlias

import pyarrow as pa

from rm_pipeline.errors import PipelineError

# Parquet columns stay in Arrow, so that plain text never passes through Python.
Column: TypeAlias = pa.Array | list[Any]

# In order of preference.
NAMES = {
    "prompt": (
        *("chosen_prompt", "prompt", "question", "instruction", "query", "conversations", "conversation"),
        *("messages", "context", "input", "newsbeginning", "问题", "提示词"),
    ),
    "chosen": (
        *("chosen", "chosen_response", "response_chosen", "chosen_messages", "text_chosen", "preferred"),
        *("response_j", "realcontinuation"),
    ),
    "rejected": (
        *("reject", "rejected", "rejected_response", "response_rejected", "rejected_messages", "text_rejected"),
        *("dispreferred", "response_k", "hallucinatedcontinuation"),
    ),
    "label": ("label", "labels", "winner", "preference", "choice", "better_response_id", "better", "标签"),
    "ranked": ("output", "outputs", "ranked_responses"),
    "keywords": ("keywords", "keyword", "关键词"),
    "subset": ("subset", "category", "domain", "类别"),
    **dict.fromkeys(("first", "second", "first_score", "second_score"), ()),
    **{name: (name,) for name in ("system", "history", "min_len", "max_len")},
}
NUMBERED_REPLY = re.compile(
    r"((?:response|output|answer|reply|completion|conversation|human_ref|回答|回复)_?)([ab012])"
)
KNOWN_NAMES = {name for names in NAMES.values() for name in names}


class Unreadable(Exception):
    """The cause and the fix. The caller adds the file's name."""


@lru_cache(4096, typed=True)
def tidy_name(name: object) -> str:
    return re.sub(r"[\s_-]+", "_", str(name).strip(" \t\r\n\xa0\u3000\ufeff").lower())


def values_of(column: Column) -> list[Any]:
    return column if isinstance(column, list) else column.to_pylist()


def is_blank(value: Any) -> bool:
    return value is None or value != value or (isinstance(value, str) and not value.strip())


@dataclass(frozen=True)
class Rows:
    """Consecutive rows of a file. `start` counts from 0, and leaves out titles, headers and blank lines."""

    start: int
    size: int
    columns: dict[str, Column]
    hints: dict[str, str]

    def names_for(self, role: str) -> list[str]:
        if hinted := self.hints.get(role):
            if found := [hinted] if hinted in self.columns else self.named(tidy_name(hinted)):
                return found
            raise Unreadable(
                f"it has no column {hinted}. Its columns are {self.listing()}. Name one of them for {role}"
            )
        return [name for known in NAMES[role] for name in self.named(known) if name not in self.hints.values()]

    def named(self, tidy: str) -> list[str]:
        return [name for name in self.columns if tidy_name(name) == tidy]

    def column(self, role: str) -> Column | None:
        """Joined files use several names for one role, so later names fill the gaps of earlier ones."""
        columns = [self.columns[name] for name in self.names_for(role)]
        if len(columns) < 2 or (role == "prompt" and not isinstance(columns[0], list)):
            return columns[0] if columns else None
        rows = zip(*map(values_of, columns), strict=True)
        return [next((value for value in row if value is not None and value != ""), None) for row in rows]

    def values(self, role: str) -> list[Any]:
        column = self.column(role)
        return [None] * self.size if column is None else values_of(column)

    def listing(self) -> str:
        names = [name[:40] for name in self.columns]
        return ", ".join(names[:30]) + (", …" if len(names) > 30 else "")


def matches(name: str, patterns: Iterable[str]) -> bool:
    """A pattern may match the path inside the raw folder, or the file's name alone."""
    return any(fnmatchcase(text, pattern) for pattern in patterns for text in (name, PurePosixPath(name).name))


def hints_for(name: str, rules: Sequence[str]) -> dict[str, str]:
    """Reads the `columns` setting: rules of the form `[PATTERN:]ROLE=COLUMN,...`, later ones winning."""
    hints: dict[str, str] = {}
    for rule in rules:
        parts = re.fullmatch(r"(?:(.*):)?\s*(\w+\s*=.*)", rule)
        entries = [entry.partition("=") for entry in (parts[2] if parts else rule).split(",")]
        given = {{"reject": "rejected"}.get(role.strip(), role.strip()): value.strip() for role, _, value in entries}
        if not parts or not all(given.values()) or not given.keys() <= {*NAMES, "labels"}:
            raise PipelineError(
                f"--columns {rule} is not of the form [PATTERN:]ROLE=COLUMN,... "
                f"The roles are {', '.join(NAMES)}, labels."
            )
        if parts[1] is None or matches(name, [parts[1]]):
            hints |= given
    return hints
