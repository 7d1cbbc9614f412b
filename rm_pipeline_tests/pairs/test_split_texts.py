"""A failure here means that pairs change sides, and that trained-on pairs can enter the holdout."""

from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pytest
from hypothesis import given
from hypothesis import strategies as st
from xxhash import xxh3_64_intdigest

from rm_pipeline.curation.shingles import folded
from rm_pipeline.curation.signatures import sign_batch
from rm_pipeline.pairs.cleaned_pairs import clean_batch
from rm_pipeline.pairs.cleaning import SPACES, SafeCleaner
from rm_pipeline.pairs.split_texts import RARE_SPACES, needs_split_text, split_texts
from rm_pipeline.reading.pairs import read_pairs
from rm_pipeline_tests.support import write_pairs

SAFE = SafeCleaner()


def keys_of(pair, **columns):
    write_pairs("a.parquet", [("other", "x", "y"), pair], **columns)
    [batch] = read_pairs(Path("a.parquet"), "a.parquet", {})
    return sign_batch(clean_batch(batch, SAFE)).to_pylist()[1]


@pytest.mark.parametrize("system", ["", "Be\xa0brief."])
@pytest.mark.parametrize(
    ("prompt", "hashed"),
    [
        (f"A{SPACES}b", "ab"),
        ("a\xa0b\n```", "a\xa0b"),
        ("a\u2028b\n  c", "a\u2028bc"),
        ("a\xa0b\r  c", "abc"),
        ("a </s> b", "ab"),
        ("- a\n  - b</s>\n- c", "-a-b</s>-c"),
        ("  a <s> b\nc", "abc"),
    ],
)
def test_a_prompts_key_is_fixed(prompt, hashed, system):
    assert keys_of((prompt, "x", "y"), system=[system] * 2)["prompt_key"] == xxh3_64_intdigest(hashed.encode())


@pytest.mark.parametrize(("reject", "hashed"), [("prose", "ab"), ("if x:\n  y", "a\xa0b")])
def test_a_replys_key_is_fixed(reject, hashed):
    assert keys_of(("", "a\xa0b", reject))["chosen_key"] == xxh3_64_intdigest(hashed.encode())


PIECES = [*SPACES, "\n", "\n  ", "  ", "word", "字。", "- a", "`", "```", "~~~", "<s>", "</s>", "<|im_start|>user"]


@given(st.lists(st.lists(st.sampled_from(PIECES), max_size=8).map("".join), min_size=10, max_size=30))
def test_a_text_that_needs_no_split_text_has_the_same_key_without(raw):
    texts = pa.array(raw, pa.large_string())
    usual = texts.filter(pc.invert(needs_split_text(texts, SAFE.clean(texts)[1])))
    assert folded(SAFE(usual)) == folded(split_texts(SAFE, usual))


def test_every_rare_space_is_noticed():
    texts = pa.array(list(RARE_SPACES), pa.large_string())
    assert needs_split_text(texts, pa.repeat(False, len(texts))).false_count == 0
