"""The output folder remembers the split."""

import random
import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from rm_pipeline.errors import PipelineError
from rm_pipeline_tests.support import export, outputs_of, rows_of, write_pairs


def chinese(seed, length=40):
    return "".join(map(chr, random.Random(seed).choices(range(0x4E00, 0x5200), k=length)))


def pairs_of(numbers, opening=""):
    return [(opening + chinese(n), f"good {n}", f"bad {n}") for n in numbers]


@pytest.fixture
def split(tokenizer):
    def run(raw="raw", out="out", **chosen):
        sets = export(tokenizer, raw, out, **chosen)
        run.summary = sets.summary
        return [rows_of(Path(out, f"training_sets/with_prompt/{side}.parquet")) for side in ("train", "holdout")]

    return run


def replies(rows):
    return {row["chosen"] for row in rows}


def test_reworded_prompts_in_a_file_that_sorts_earlier_move_nothing_even_after_the_first_file_is_gone(split):
    write_pairs("raw/week2.parquet", pairs_of(range(200)))
    train, holdout = map(replies, split(holdout=0.3))
    write_pairs("raw/week1.parquet", pairs_of(range(200), "请问，"))
    assert list(map(replies, split(holdout=0.3))) == [train, holdout]
    Path("raw/week2.parquet").unlink()
    shutil.rmtree("out/.rm-cache")
    assert list(map(replies, split(holdout=0.8))) == [train, holdout]


def test_the_same_long_replies_under_a_new_prompt_count_as_seen_and_short_ones_do_not(split):
    long = [(chinese(n), chinese(f"a{n}"), chinese(f"b{n}")) for n in range(100)]
    write_pairs("raw/a.parquet", long + [(chinese(f"p{n}"), "是", "否") for n in range(50)])
    train, holdout = map(replies, split(holdout=0.5))
    reworded = [(chinese(f"other{n}"), reject, chosen) for n, (_, chosen, reject) in enumerate(long)]
    write_pairs("raw/a.parquet", reworded + [(chinese(f"q{n}"), "是", "否") for n in range(50)])
    assert [{row["rejected"] for row in side} for side in split(holdout=0.5)] == [
        side - {"是"} | {"否"} for side in (train, holdout)
    ]


def test_pairs_that_get_their_prompts_later_keep_their_side_and_a_trained_reply_is_not_judged_on(split):
    write_pairs("raw/a.parquet", [("", good, bad) for _, good, bad in pairs_of(range(200))])
    before = list(map(replies, split(holdout=0.3)))
    write_pairs("raw/a.parquet", pairs_of(range(200)))
    assert list(map(replies, split(holdout=0.3))) == before
    write_pairs("raw/a.parquet", [(chinese(f"new{n}"), f"good {n}", f"other {n}") for n in range(200)])
    assert not replies(split(holdout=0.3)[1]) & before[0]


@pytest.mark.parametrize("weeks", [[5000], [8] * 6])
def test_a_growing_template_never_swamps_the_holdout(split, weeks):
    write_pairs("raw/0.parquet", pairs_of(range(450)))
    _, holdout = split()
    first = holdout[0]["prompt"].strip()
    for week, count in enumerate(weeks, 1):
        write_pairs(f"raw/{week}.parquet", [(f"{first}{week}-{n}", f"a{week}-{n}", "b") for n in range(count)])
        train, now_held = split()
        assert len(now_held) <= len(holdout) + 10
    assert len(train) >= 450 - len(holdout) + weeks[-1]
    assert not [row for row in now_held if row["prompt"].startswith(first)]
    assert holdout[0] not in train


def test_one_held_out_prompt_with_thousands_of_pairs_does_not_either(split):
    write_pairs("raw/0.parquet", pairs_of(range(450)))
    train, holdout = split()
    write_pairs("raw/1.parquet", [(holdout[0]["prompt"], chinese(f"a{n}", 9), f"b{n}") for n in range(2000)])
    assert [len(side) for side in split()] == [len(train), len(holdout) + 99]
    assert split.summary.removed == {"holdout_surplus": 1901}


def test_a_new_split_releases_the_holdout_once_and_never_judges_on_train(split):
    write_pairs("raw/a.parquet", pairs_of(range(400)))
    train, holdout = map(replies, split(holdout=0.5))
    new_train, new_holdout = map(replies, split(new_split="autumn"))
    assert new_holdout < holdout
    assert 25 < len(new_holdout) < 55
    for chosen in ({"new_split": "autumn", "holdout": 0.01}, {"holdout": 0.9}):
        assert list(map(replies, split(**chosen))) == [new_train, new_holdout]
    assert train < new_train


def test_with_the_same_record_a_rerun_equals_a_rebuild(split):
    write_pairs("raw/a.parquet", pairs_of(range(100)))
    split(holdout=0.5)
    write_pairs("raw/b.parquet", pairs_of(range(50, 150), "请问"))
    split()
    shutil.copytree("out/split_record", "rebuilt/split_record")
    split(out="rebuilt")
    assert outputs_of("rebuilt") == outputs_of("out")
    assert len(list(Path("rebuilt/split_record").iterdir())) == 2


def test_a_damaged_record_stops_the_run_and_a_deleted_one_starts_from_the_published_sets(split):
    write_pairs("raw/a.parquet", pairs_of(range(100)))
    split(holdout=0.5)
    write_pairs("raw/b.parquet", pairs_of(range(100, 120)))
    before = split()
    first, _ = sorted(Path("out/split_record").iterdir())
    with first.open("r+b") as file:
        file.seek(100)
        file.write(bytes(200))
    with pytest.raises(PipelineError, match=f"Cannot read .*{first.name}"):
        split(holdout=0.2)
    first.unlink()
    with pytest.raises(PipelineError, match="it is gone"):
        split(holdout=0.2)
    shutil.rmtree("out/split_record")
    assert split(holdout=0.2) == before


TOPICS = st.integers(0, 7)
# How a topic's prompt is written. The last three are known only by their replies, or only to one cleaning.
WORDINGS = {
    "as it is": lambda topic: chinese(topic),
    "politely": lambda topic: f"请问，{chinese(topic)}",
    "marked up": lambda topic: f"<|im_start|>user\n{chinese(topic)}<|im_end|>\n<|im_start|>assistant\n",
    "reworded": lambda topic: chinese(f"reworded {topic}"),
    "missing": lambda topic: "",
}
ROWS = st.lists(
    st.tuples(TOPICS, st.sampled_from(list(WORDINGS)), st.integers(0, 2), st.booleans()), min_size=1, max_size=8
)
NAMES = st.sampled_from(["a.parquet", "m.parquet", "z.parquet"])
SETTINGS = {"holdout": [0.1, 0.9], "cleaning": ["safe", "plain"], "quantile": [0.6, 1], "new_split": ["x", "y", None]}
STEPS = st.one_of(
    st.tuples(st.just("write"), NAMES, ROWS),
    st.tuples(st.just("write"), NAMES, ROWS),
    st.tuples(st.just("rename"), NAMES, NAMES),
    st.tuples(st.just("delete"), NAMES, st.none()),
    *(st.tuples(st.just("set"), st.just(name), st.sampled_from(values)) for name, values in SETTINGS.items()),
)


def as_pair(topic, wording, number, is_flipped):
    sides = [
        f"{side}:{topic}:{number}:{chinese(f'{side}{topic}{number}', 20 + 9 * number * len(side))}"
        for side in ("good", "bad")
    ]
    return WORDINGS[wording](topic), *(sides[::-1] if is_flipped else sides)


def what_it_shows(row):
    """Its two replies, and its prompt however that is written."""
    _, topic, number, _ = row["chosen"].split(":")
    prompts = [text for text in (chinese(int(topic)), chinese(f"reworded {topic}")) if text in row["prompt"]]
    return {(topic, number), *prompts}


@pytest.mark.slow
@settings(max_examples=150, phases=[Phase.generate])
@given(ROWS, st.lists(STEPS, min_size=3, max_size=6))
def test_nothing_that_was_trained_on_is_ever_judged_on(split, monkeypatch, first, steps):
    monkeypatch.setattr("rm_pipeline.report.histogram.Histogram.plot", lambda *_: b"")  # Most of a small run's time.
    raw, out = (Path(tempfile.mkdtemp(dir=".")) for _ in range(2))
    write_pairs(raw / "always.parquet", [as_pair(99, "as it is", 0, False)])
    chosen, trained, held = {"holdout": 0.5}, set(), set()
    for action, name, value in [("write", "m.parquet", first), *steps]:
        if action == "write":
            write_pairs(raw / name, [as_pair(*row) for row in value])
        elif action == "set":
            chosen[name] = value
            held = set() if name == "new_split" else held
        elif (raw / name).exists():
            (raw / name).replace(raw / value) if action == "rename" else (raw / name).unlink()
        train, holdout = ({mark for row in side for mark in what_it_shows(row)} for side in split(raw, out, **chosen))
        trained |= train
        held |= holdout
        assert not holdout & trained
        assert not train & held
