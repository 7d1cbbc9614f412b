import random
import string

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rm_pipeline.curation import near_duplicates
from rm_pipeline.curation.near_duplicates import is_small_edit, outlines
from rm_pipeline_tests.support import export, rows_of, write_pairs


def chinese(seed, clauses=6):
    pick = random.Random(seed)
    return "".join("".join(map(chr, pick.choices(range(0x4E00, 0x5200), k=15))) + "。" for _ in range(clauses))


def english(seed, clauses=6):
    pick = random.Random(seed)
    words = ["".join(pick.choices(string.ascii_lowercase, k=5)) for _ in range(8 * clauses)]
    return " ".join(" ".join(words[start : start + 8]) + "." for start in range(0, len(words), 8))


def edited(text, place=2):
    return text[:place] + "Z" + text[place + 1 :]


both_languages = pytest.mark.parametrize("prose", [chinese, english])


@pytest.fixture
def matches(tokenizer):
    """The row that each removed row repeats."""

    def run(pairs, **columns):
        write_pairs("raw/a.parquet", pairs, **columns)
        rows = rows_of(export(tokenizer).output("training_sets/removed_pairs.parquet"))
        return {row["source_row"]: row["matched_row"] for row in rows if row["reason"] == "near_duplicate"}

    return run


@both_languages
@pytest.mark.parametrize("layout", ["{passage}\n{question}", "{question}\n{passage}"])
@pytest.mark.parametrize("canned", [False, True])
def test_questions_on_one_passage_stay(matches, prose, layout, canned):
    question = prose("question", 1)
    questions = [prose("other", 1), question, edited(question), edited(question, 9), f"{question} 7", f"{question} 8"]
    replies = (prose("polite"), prose("rude")) if canned else ("是", "否")
    passages = [prose("short", 10), prose("long", 1000)]
    pairs = [(layout.format(passage=text, question=asked), *replies) for text in passages for asked in questions]
    assert matches(pairs) == {}


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("Is the door open?", "Is the door shut?"),
        ("门是开的吗？", "门是关的吗？"),
        (
            "Does the report say that the bridge was built in 1990?",
            "Does the report say that the bridge was built in 1991?",
        ),
        ("Is 1.5 the answer?", "Is 15 the answer?"),
        ("Is it so?", "Is it so? Why?"),
    ],
)
def test_two_questions_stay_even_with_long_replies_of_their_own(matches, first, second):
    assert matches([(f"{english(0, 50)} {asked}", english(1), english(2)) for asked in (first, second)]) == {}


def test_a_short_reply_does_not_show_that_two_prompts_ask_the_same(matches):
    assert matches([(english(0), "Yes", "No"), (edited(english(0)), "Yes", "No")]) == {}


def test_the_system_message_is_part_of_the_prompt(matches):
    systems = ["You are a pirate.", "You are a lawyer.", "you are a pirate"]
    assert matches([("Who are you?", english(1), english(2))] * 3, system=systems) == {2: 0}


def test_questions_under_one_template_stay_and_their_copies_go(matches):
    pairs = [(f"{chinese('template', 30)}{chinese(n, 1)}", "是", "否") for n in range(2000)]
    copies = [(prompt.replace("。", "！"), "是。", "否。") for prompt, _, _ in pairs[1000:1003]]
    assert matches(pairs + copies) == {2000: 1000, 2001: 1001, 2002: 1002}


@both_languages
def test_a_small_edit_in_any_one_text_makes_a_copy(matches, prose, monkeypatch):
    monkeypatch.setattr(near_duplicates, "PROMPT_EDITS_AT_ONCE", 3)
    pairs = [[prose(f"{n} {text}") for text in range(3)] for n in range(30)]
    copies = [list(pair) for pair in pairs]
    for n, copy in enumerate(copies):
        copy[n % 3] = edited(copy[n % 3])
    assert matches(pairs + copies) == {30 + n: n for n in range(30)}


@both_languages
@pytest.mark.parametrize("prompt", ["", "Sum it up."])
def test_one_reply_against_two_spoiled_copies_makes_two_pairs(matches, prose, prompt):
    good = prose(0)
    assert matches([(prompt, good, edited(good, place)) for place in (5, 40, 70)]) == {}


def test_opposite_preferences_on_layout_both_stay(matches):
    assert matches([("q", "a\nb", "a b"), ("q", "a  b", "a\n\nb")]) == {}


@given(st.sampled_from([chinese, english]), st.integers(0, 200), st.integers(0, 200), st.integers(0, 14))
def test_the_text_around_a_question_does_not_change_the_verdict(prose, before, after, place):
    def prompt(question):
        return outlines(pa.array([prose("before", before) + question + prose("after", after)]))[0]

    question = prose("question", 1)
    assert is_small_edit(prompt(question), prompt(edited(question, place)), 0.8)
    assert not is_small_edit(prompt(question), prompt(prose("other", 1)), 0.8)
