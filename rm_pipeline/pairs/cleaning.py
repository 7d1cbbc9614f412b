"""Removes chat markers and tidies white space, a batch at a time."""

import re
from collections.abc import Callable, Iterable
from functools import reduce
from itertools import groupby
from operator import itemgetter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

MARKERS = (
    *("<|im_start|>", "<|im_end|>", "<|system|>", "<|user|>", "<|assistant|>"),
    *("<|start_header_id|>", "<|end_header_id|>", "<|eot_id|>", "|eot_id|", "<|end_of_text|>"),
    *("<s>", "</s>", "<bos>", "<eos>", "<pad>", "[INST]", "[/INST]"),
)
ALWAYS_KEPT = {"<think>", "</think>"}
HEADER_OPENERS = ("<|im_start|>", "<start_of_turn>")
ROLE = "(?:system|user|assistant|tool|model|ipython)"

# Python's white space, spelled out: the \s of Arrow's regex engine is ASCII only.
OTHER_SPACES = "\t\n\v\f\r\x1c\x1d\x1e\x1f\x85\xa0\u1680\u2028\u2029\u202f\u205f\u3000" + "".join(
    map(chr, range(0x2000, 0x200B))
)
SPACES = " " + OTHER_SPACES
SPACE = f"[{SPACES}]"

# Arrow's regex engine jumps to a pattern's first character if it has only one, which is ten times faster than
# stepping through the text. So patterns that could be one alternation are tried one by one.
FENCE_OR_TABLE = r"~~~| ?(?:\|[^\n]*\||:?-{3,}:? *\|[-:| ]+)[ \t\r]*(?:\n|\z)"
LAYOUT = (
    "```",
    rf"\n(?:(?: {{2,}}| ?\t)[ \t]*[^ \t\r\n]|{FENCE_OR_TABLE})",
    rf"\A(?:(?: {{4,}}|\t)[^\n]*\n|{FENCE_OR_TABLE})",
)
CODE = r"(?P<fence>```|~~~)(?s:.*?)(?:(?P=fence)|\Z)|`[^`\n]+`"
INDENTED_CODE = r"(?m:^)(?: {2,}|\t)[^\n]*"

# Scripts written without spaces: a gap between their characters would be damage too.
_UNSPACED = "\u0e00-\u0eff\u2e80-\u9fff\uf900-\ufaff\uff00-\uffef\U00020000-\U0003ffff"
_WORD_END = re.compile(rf"[^\W{_UNSPACED}]|[.,;:!?)]")
_WORD_START = re.compile(rf"[^\W{_UNSPACED}]")


def clean_plain(*sides: pa.Array) -> list[pa.Array]:
    pattern = _any_of(MARKERS)
    return [_collapse_spaces(pc.replace_substring_regex(texts, pattern, "")) for texts in sides]


class SafeCleaner:
    """Cleans as `clean_plain` does, except where that would damage code, tables, words or turn headers."""

    def __init__(self, special_tokens: Iterable[str] = ()) -> None:
        markers = {*MARKERS, *(token for token in special_tokens if token.strip())} - ALWAYS_KEPT
        self._markers = [_any_of(group) for _, group in groupby(sorted(markers), itemgetter(0))]
        unit = "|".join(
            [
                rf"{_any_of(markers.intersection(HEADER_OPENERS))} ?{ROLE}[ \t]*(?:\r?\n|$)",
                rf"<\|start_header_id\|>{ROLE}<\|end_header_id\|>",
                _any_of(markers),
            ]
        )
        self._leading = f"^(?:(?:{SPACE}*(?:{unit}))+(?:{SPACE}*\n)?|{SPACE}*\n)"
        self._trailing = f"(?:{SPACE}|{unit})+$"
        self._in_prose = re.compile(f"{CODE}|(?P<markers>(?:{unit})+)")
        self._in_layout = re.compile(f"{CODE}|{INDENTED_CODE}|(?P<markers>(?:{unit})+)")

    def __call__(self, *sides: pa.Array) -> list[pa.Array]:
        """Row i of every side keeps its layout if row i of any side has some: one alone would teach a shortcut."""
        # As one array, because Arrow compiles each pattern anew for each call.
        texts, rows = self._remove_markers(pa.concat_arrays(sides)), len(sides[0])
        has_layout = _matches(texts, LAYOUT).to_numpy(zero_copy_only=False).reshape(len(sides), rows).any(axis=0)
        texts = _where(pa.array(np.tile(~has_layout, len(sides))), texts, _collapse_spaces)
        return [texts.slice(side * rows, rows) for side in range(len(sides))]

    def _remove_markers(self, texts: pa.Array) -> pa.Array:
        # Nearly all markers stand at the ends, where Arrow removes them; the few others need their context.
        texts = self._strip_ends(texts)
        return _where(_matches(texts, self._markers), texts, self._remove_inner_markers)

    def _strip_ends(self, texts: pa.Array) -> pa.Array:
        texts = pc.replace_substring_regex(texts, self._trailing, "")
        texts = _where(
            _matches(texts, [self._leading]), texts, lambda some: pc.replace_substring_regex(some, self._leading, "")
        )
        # One space is what a tokenizer leaves, not indentation.
        return _where(pc.match_substring_regex(texts, "^ [^ \t]"), texts, lambda some: pc.ascii_ltrim(some, " "))

    def _remove_inner_markers(self, texts: pa.Array) -> pa.Array:
        cleaned = []
        for text, has_layout in zip(texts.to_pylist(), _matches(texts, LAYOUT).to_pylist(), strict=True):
            pattern = self._in_layout if has_layout else self._in_prose
            joined = pattern.sub(_without_marker, text)
            if any(match["markers"] for match in pattern.finditer(joined)):  # The pieces spell a new marker.
                joined = pattern.sub(lambda match: " " if match["markers"] else match[0], text)
            cleaned.append(joined)
        return pa.array(cleaned, texts.type)


def _without_marker(match: re.Match[str]) -> str:
    if not match["markers"]:
        return match[0]
    if "\n" in match[0]:
        return "" if match.string[match.start() - 1] == "\n" else "\n"
    between_words = _WORD_END.match(match.string, match.start() - 1) and _WORD_START.match(match.string, match.end())
    return " " if between_words else ""


def _collapse_spaces(texts: pa.Array) -> pa.Array:
    # A lone space is not matched: replacing each with itself would take most of the time.
    collapsed = pc.replace_substring_regex(texts, f"{SPACE}{{2,}}|[{OTHER_SPACES}]", " ")
    return pc.ascii_trim(collapsed, " ")


def _matches(texts: pa.Array, patterns: Iterable[str]) -> pa.Array:
    return reduce(pc.or_, (pc.match_substring_regex(texts, pattern) for pattern in patterns))


def _where(mask: pa.Array, texts: pa.Array, change: Callable[[pa.Array], pa.Array]) -> pa.Array:
    if mask.true_count == len(mask):
        return change(texts)
    return pc.replace_with_mask(texts, mask, change(texts.filter(mask))) if mask.true_count else texts


def _any_of(literals: Iterable[str]) -> str:
    longest_first = sorted(literals, key=lambda literal: (-len(literal), literal))
    return f"(?:{'|'.join(map(re.escape, longest_first))})"
