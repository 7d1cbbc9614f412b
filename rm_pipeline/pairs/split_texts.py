"""The texts that decide a pair's side of the split, for the few pairs whose cleaned texts cannot.

A side must never change, or pairs that a model was trained on would enter the holdout. So these rules are fixed, and
do not follow the cleaning. The split ignores ordinary white space, which leaves two things to fix: rare spaces count
only in code and tables, and markers count on every indented line.
"""

import re
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rm_pipeline.pairs.cleaning import CODE, INDENTED_LINE, SafeCleaner, matches, where

RARE_SPACES = "\x85\xa0\u1680\u2028\u2029\u202f\u205f"
# The same in UTF-8, by first byte: Arrow's regex engine jumps to that, and would step through a text for a class.
RARE_SPACE_BYTES = (r"\xc2[\x85\xa0]", r"\xe1\x9a\x80", r"\xe2(?:\x80[\xa8\xa9\xaf]|\x81\x9f)")
LONE_RETURN = r"\r[^\n]"
FENCE_OR_TABLE = r"~~~| ?(?:\|[^\n]*\||:?-{3,}:? *\|[-:| ]+)[ \t\r]*(?:\n|\z)"
LAYOUT = (
    "```",
    rf"\n(?:(?: {{2,}}| ?\t)[ \t]*[^ \t\r\n]|{FENCE_OR_TABLE})",
    rf"\A(?:(?: {{4,}}|\t)[^\n]*\n|{FENCE_OR_TABLE})",
)


def needs_split_text(raw: pa.Array, has_inner_marker: pa.Array) -> pa.Array:
    """Whether cleaning these texts may give other keys than `split_texts` does."""
    has_indent = pc.match_substring_regex(raw.filter(has_inner_marker), "  |\t")
    has_both = pc.replace_with_mask(has_inner_marker, has_inner_marker, has_indent)
    return pc.or_(has_both, matches(raw.cast(pa.large_binary()), [*RARE_SPACE_BYTES, LONE_RETURN]))


def split_texts(safe: SafeCleaner, raw: pa.Array, sides: int = 1) -> pa.Array:
    """`raw` holds the sides one after another. A row keeps its rare spaces if any side has code or a table."""
    texts = safe.strip_ends(raw)
    texts = where(safe.has_marker(texts), texts, partial(_remove_markers, safe.marker))
    has_layout = matches(texts, LAYOUT).to_numpy(zero_copy_only=False).reshape(sides, -1).any(axis=0)
    is_prose = pa.array(np.tile(~has_layout, sides))
    return where(is_prose, texts, lambda some: pc.replace_substring_regex(some, f"[{RARE_SPACES}]", ""))


def _remove_markers(marker: str, texts: pa.Array) -> pa.Array:
    in_prose = re.compile(f"{CODE}|(?P<marker>{marker})")
    in_layout = re.compile(f"{CODE}|{INDENTED_LINE}|(?P<marker>{marker})")
    cleaned = []
    for text, has_layout in zip(texts.to_pylist(), matches(texts, LAYOUT).to_pylist(), strict=True):
        pattern = in_layout if has_layout else in_prose
        cleaned.append(pattern.sub(_without_marker, text))
    return pa.array(cleaned, texts.type)


def _without_marker(match: re.Match[str]) -> str:
    if not match["marker"]:
        return match[0]
    return "\n" if "\n" in match[0] else ""
