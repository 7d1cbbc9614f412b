import re
import sys

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rm_pipeline.pairs.cleaning import MARKERS, SPACES, SafeCleaner, clean_plain

SAFE = SafeCleaner(["<|endoftext|>", "<think>", "</think>", "<start_of_turn>"])


def cleaned(*sides, cleaner=SAFE):
    return cleaner(pa.array(sides, pa.large_string())).to_pylist()


def texts_of(*pieces):
    return st.lists(st.sampled_from(pieces), max_size=12).map("".join)


@pytest.mark.parametrize(
    ("raw", "expected"),
    [
        ("  two\n\nparagraphs\u3000here <|im_end|>\n", "  two\n\nparagraphs\u3000here"),
        ("\u3000\u3000第一段。\n\u3000\u3000第二段。", "\u3000\u3000第一段。\n\u3000\u3000第二段。"),
        (" \u3000\u3000第一段。\n第二段。", "\u3000\u3000第一段。\n第二段。"),
        ("\u3000 \t one  line\xa0here \n", "one  line\xa0here"),
        ("\n \n a  \n\n\n b\n\n", "a  \n\n\n b"),
        ("a\r\nb\rc\r\n", "a\nb\nc"),
        ("<|im_start|>assistant\rHi", "Hi"),
        ("<|im_start|>assistant\nHi<|im_end|>", "Hi"),
        ("<|start_header_id|>assistant<|end_header_id|>\n\nHi<|eot_id|>", "Hi"),
        ("<start_of_turn>model\nHi", "Hi"),
        ("<|im_start|>user research matters", "user research matters"),
        ("one<|im_end|><|im_start|>user\ntwo", "one\ntwo"),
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
        ("one </s> <s> two", "one two"),
        ("你好</s> 世界", "你好 世界"),
        ("one</s> \n<s> two", "one\ntwo"),
        ("one\n<s>    two", "one\n    two"),
        ("one<|im_start|>user\n    two", "one\n    two"),
        ("- a\n  - b</s>\n    1. <s> c\n- d", "- a\n  - b\n    1. c\n- d"),
        ("- a\n  - use `<s>`</s>\n- d", "- a\n  - use `<s>`\n- d"),
        ("题\n    他说</s>好。\n\u3000\u3000又<s>说\n完", "题\n    他说好。\n\u3000\u3000又说\n完"),
        ("Note\n\tIt works</s>\nfine", "Note\n\tIt works\nfine"),
        ("    one <s> line", "one line"),
    ],
)
def test_safe_cleaning(raw, expected):
    assert cleaned(raw) == [expected]


@pytest.mark.parametrize("line", ["return <eos>", "- <pad>", '- "<s>"', "bos: <s>", "<s>old</s>", "f(<s>)  # Do it."])
def test_markers_stay_on_an_indented_line_that_may_be_code(line):
    text = f"start:\n    {line}\nend"
    assert cleaned(text) == [text]


def test_a_reply_is_cleaned_without_regard_to_the_other():
    assert cleaned("if x:\n  a()", "Call a.\n\nThen b.", " c ") == ["if x:\n  a()", "Call a.\n\nThen b.", "c"]


def test_spaces_are_exactly_pythons():
    assert set(SPACES) == {chr(code) for code in range(sys.maxunicode + 1) if chr(code).isspace()}


@given(texts_of(*MARKERS, *SPACES, "<", "|", "s>", "word", "字", "\u200b", "\0"))
def test_plain_cleaning_is_marker_removal_then_space_collapsing(text):
    expected = " ".join(re.sub("|".join(map(re.escape, MARKERS)), "", text).split())
    assert cleaned(text, cleaner=clean_plain) == [expected]


@given(texts_of(*SPACES.replace("\r", ""), "\n", "word", "字", "- ", "```"))
def test_inner_white_space_stays(inner):
    assert cleaned(f"<s>a{inner}z<|im_end|>\n") == [f"a{inner}z"]


@given(texts_of("\n", " ", "  ", "word", "字。", "```", "</s>", "<|im_start|>user\n"), st.sampled_from(["\r\n", "\r"]))
def test_line_endings_make_no_difference(text, ending):
    assert cleaned(text.replace("\n", ending)) == cleaned(text)


@given(st.lists(st.sampled_from(["word", "字", "<s>", "</s><s>", "[INST]"])), st.sampled_from(["", "Do:\n  - "]))
def test_a_removed_marker_leaves_one_space(words, start):
    text = " ".join(["a", *words, "z"])
    kept = " ".join(word for word in text.split() if word[0] not in "<[")
    assert cleaned(start + text) == [start + kept]


@given(texts_of(*MARKERS, "<", "</", "s>", "|", "eot_id|", "[", "INST]", "a", "字", "user\n"))
def test_no_marker_is_left_in_prose(text):
    [result] = cleaned("a" + text)
    assert not [marker for marker in MARKERS if marker in result]
