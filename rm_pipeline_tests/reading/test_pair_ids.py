import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rm_pipeline.reading.pair_ids import pair_ids
from rm_pipeline.reading.pairs import PairReader, ReadOptions
from rm_pipeline_tests.support import invoke, json_of, rows_of, some_pairs, write_pairs


def ids_in(name, transcripts=True):
    batches = PairReader(Path(name), name, ReadOptions(transcripts=transcripts))
    return [found for batch in batches for found in pair_ids(batch["pair_key"].to_numpy()).to_pylist()]


@given(st.lists(st.integers(0, 2**64 - 1), max_size=5))
def test_an_id_is_a_letter_and_its_key_in_hexadecimal(keys):
    assert pair_ids(np.array(keys, np.uint64)).to_pylist() == [f"p{key:016x}" for key in keys]


@pytest.mark.parametrize(
    "pair",
    [
        ("问\n题", "好<|im_end|>", "坏"),
        ("Human: Hi\n\nAssistant:", "Hello", "Bye"),
        ("", "Human: Hi\n\nAssistant: Hello", "Human: Hi\n\nAssistant: Bye"),
    ],
)
def test_an_id_survives_a_flip_another_format_windows_line_ends_and_another_cleaning(pair):
    prompt, chosen, reject = pair
    write_pairs("a.parquet", [pair])
    Path("b.jsonl").write_text(
        json.dumps({"prompt": prompt, "chosen": reject, "rejected": chosen}).replace("\\n", "\\r\\n")
    )
    pd.read_parquet("a.parquet").to_csv("c.csv", index=False)
    found = {
        ids_in(name, transcripts)[0] for name in ("a.parquet", "b.jsonl", "c.csv") for transcripts in (True, False)
    }
    assert len(found) == 1


def test_ids_tell_pairs_apart_and_never_change():
    write_pairs("a.parquet", [("q", "a", "b"), ("a", "q", "b"), ("r", "a", "b"), ("q", "a", "a"), ("q", "b", "b")])
    assert len(set(ids_in("a.parquet"))) == 5
    assert ids_in("a.parquet")[0] == "pab413575b7e0eb4a"


@pytest.mark.slow
def test_every_output_with_a_row_per_pair_has_the_id(tokenizer, serve):
    write_pairs("raw/a.parquet", some_pairs(60))
    by_row = ids_in("raw/a.parquet")
    servers = ["--server-url", serve().url, "--server-url", serve(len).url]
    invoke("run", "--raw", "raw", "--out", "out", "--tokenizer", tokenizer, "--quantile", "0.7", *servers)
    names = [name for entry in json_of("out/outputs.json")["assets"].values() for name in entry["files"]]
    for name in filter(re.compile(r".*\.(parquet|csv)").fullmatch, set(names) - {"reply_only_pairs.parquet"}):
        frame = (pd.read_csv if name.endswith(".csv") else pd.read_parquet)(Path("out", name))
        assert set(frame["pair_id"]) <= set(by_row), name
        if "source_row" in frame:
            assert list(frame["pair_id"]) == [by_row[row] for row in frame["source_row"]]

    holdout = "out/training_sets/with_prompt/holdout.parquet"
    for path, expected in [("raw/a.parquet", by_row), (holdout, [row["pair_id"] for row in rows_of(holdout)])]:
        invoke("eval", *servers, "--data_path", path)
        assert list(pd.read_csv("rm_http_eval.csv")["pair_id"]) == expected
