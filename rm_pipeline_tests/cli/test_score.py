import json
from pathlib import Path

import numpy as np
import pytest

from rm_pipeline import compute_rewards
from rm_pipeline.rollouts.learning import what_is_learned
from rm_pipeline_tests.support import invoke, json_of, rows_of, save_records

THINK = "<think>想一想</think>:"
SHORT, LONG, LOOP = THINK + "北京是首都。", THINK + "北京是中国的首都，也是全国的政治和文化中心。", THINK + "好" * 150
GROUPS = {"首都？": [SHORT, LONG, LOOP], "again": [SHORT, SHORT]}


def score(name, *flags):
    output = invoke("score", name, "--to", "out/s.parquet", *flags)
    return rows_of("out/s.parquet"), json_of("out/s.json"), output


def chat(prompt, reply):
    return [{"role": "user", "content": prompt}, {"role": "assistant", "content": reply}]


SHAPES = {
    "rows": [{"Prompt": prompt, "Completion": reply} for prompt, replies in GROUPS.items() for reply in replies],
    "lists": [{"question": prompt, "responses": replies} for prompt, replies in GROUPS.items()],
    "chats": [{"messages": chat(prompt, reply)} for prompt, replies in GROUPS.items() for reply in replies],
}


@pytest.mark.parametrize("ending", ["jsonl", "csv", "parquet"])
@pytest.mark.parametrize("shape", SHAPES)
def test_rollouts_in_any_shape(shape, ending):
    rows, found, _ = score(save_records(f"a.{ending}", SHAPES[shape]), "--model", "rules")
    assert [row["reward"] for row in rows] == compute_rewards([SHORT, LONG, LOOP, SHORT, SHORT])
    assert [(row["group"], row["junk"]) for row in rows] == [(0, None), (0, None), (0, "loop"), (1, None), (1, None)]
    learned = found["learning"]
    assert (learned["groups"], learned["share_without_spread"], learned["longer_wins"]) == (2, 0.5, 1)
    assert sum(learned["driven_by"].values()) == pytest.approx(1)


def test_bare_texts_and_a_csv():
    Path("a.json").write_text(json.dumps([SHORT, "=1+1", ""]))
    assert "1 blank" in invoke("score", "a.json")
    assert ",'=1+1," in Path("rm_scores.csv").read_text(encoding="utf-8")
    assert json_of("rm_scores.json")["learning"] is None


def test_a_model_gets_the_prompt_and_a_refusal_is_no_score(serve):
    server = serve(len, lambda request: (400, b"no") if any("好好" in text for text in request.texts) else None)
    rows, found, output = score(save_records("a.jsonl", SHAPES["rows"]), "--model", server.url)
    assert [row["reward"] for row in rows][:3] == [len(f"首都？\n{SHORT}"), len(f"首都？\n{LONG}"), None]
    assert (found["unscored"], found["learning"]["rollouts"]) == (1, 4)
    assert "refused 1" in output


def test_what_drives_the_ranking_is_what_varies_within_groups():
    groups, level = np.repeat([0, 1], 3), np.repeat([0.0, 50.0], 3)
    wiggle, lengths = np.tile([1.0, 2.0, 3.0], 2), np.tile([30, 20, 10], 2)
    found = what_is_learned(level + wiggle, {"level": level, "wiggle": wiggle}, lengths, groups)
    assert found.driven_by == pytest.approx({"level": 0, "wiggle": 1})
    assert (found.length_correlation, found.longer_wins) == (pytest.approx(-1), 0)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "no column of replies is recognised. Give --reply-key one of 甲"),
        (["--reply-key", "乙"], "it has no column 乙"),
        (["--reply-key", "甲", "--to", "a.csv"], "would overwrite a.json"),
    ],
)
def test_errors_name_the_fix(flags, message):
    assert message in invoke("score", save_records("a.json", [{"甲": "x"}]), *flags, expect=1)
