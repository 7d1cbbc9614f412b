import re
import sys

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rm_pipeline.pairs.cleaning import MARKERS, SPACES, SafeCleaner, clean_plain

SAFE = SafeCleaner(["<|endoftext|>", "<think>", "</think>", "<start_of_turn>"])


def cleaned(*sides, cleaner=SAFE):
    return [texts[0].as_py() for texts in cleaner(*(pa.array([side], pa.large_string()) for side in sides))]


def texts_of(*pieces):
    return st.lists(st.sampled_from(pieces), max_size=12).map("".join)


@pytest.mark.parametrize(
    ("raw", "expected"),
    [
        ("  two\n\nparagraphs\u3000here <|im_end|>\n", "two paragraphs here"),
        ("\u3000\u3000第一段。\n\u3000\u3000第二段。", "第一段。 第二段。"),
        ("<|im_start|>assistant\nHi<|im_end|>", "Hi"),
        ("<|start_header_id|>assistant<|end_header_id|>\n\nHi<|eot_id|>", "Hi"),
        ("<start_of_turn>model\nHi", "Hi"),
        ("<|im_start|>user research matters", "user research matters"),
        ("one<|im_end|><|im_start|>user\ntwo", "one two"),
        ("done<|endoftext|>", "done"),
        ("<think>a</think>:b", "<think>a</think>:b"),
        ("one</s>two", "one two"),
        ("End.</s><s>Start", "End. Start"),
        ("你好</s>世界", "你好世界"),
        ("a<<s>s>b", "a< s>b"),
        ("Use `<s>` to strike</s>", "Use `<s>` to strike"),
        ("```html\n<s>old</s>\n```</s>", "```html\n<s>old</s>\n```"),
        ("<s>See:</s>\n```\nx  = '<pad>'", "See:\n```\nx  = '<pad>'"),
        ('if x:\n    print("<eos>")<|im_end|>', 'if x:\n    print("<eos>")'),
        ("\n    a()\n    b()\n", "    a()\n    b()"),
        (" Table:\n| a | b |\n|---|---|", "Table:\n| a | b |\n|---|---|"),
        ("a | b\n--- | ---\n1 | 2", "a | b\n--- | ---\n1 | 2"),
        ("<|im_end|> </s>\n", ""),
    ],
)
def test_safe_cleaning(raw, expected):
    assert cleaned(raw) == [expected]


def test_both_sides_keep_their_layout_if_one_has_code():
    pair = ["if x:\n  a()\n  b()", "Call a.\n\nThen b."]
    assert cleaned(*pair) == pair
    assert cleaned(*pair[::-1]) == pair[::-1]


def test_spaces_are_exactly_pythons():
    assert set(SPACES) == {chr(code) for code in range(sys.maxunicode + 1) if chr(code).isspace()}


@given(texts_of(*MARKERS, *SPACES, "<", "|", "s>", "word", "字", "\u200b", "\0"))
def test_plain_cleaning_is_marker_removal_then_space_collapsing(text):
    expected = " ".join(re.sub("|".join(map(re.escape, MARKERS)), "", text).split())
    assert cleaned(text, cleaner=clean_plain) == [expected]


@given(texts_of("word ", "字", "。\n", "\n\nnext", "\u3000", ". ", "x <s> y", "end</s> then"))
def test_safe_equals_plain_on_prose(text):
    assert cleaned(text + "<|im_end|>") == cleaned(text + "<|im_end|>", cleaner=clean_plain)


@given(texts_of(*MARKERS, "<", "</", "s>", "|", "eot_id|", "[", "INST]", "a", "字", "user\n"))
def test_no_marker_is_left_in_prose(text):
    [result] = cleaned("a" + text)
    assert not [marker for marker in MARKERS if marker in result]
