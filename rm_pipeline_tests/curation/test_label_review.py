import csv
import random
import shutil
from pathlib import Path

import numpy as np
import pytest

from rm_pipeline.curation.labels.length import without_length
from rm_pipeline.models.tokenizer import Tokenizer
from rm_pipeline.settings import AuditSettings, Settings
from rm_pipeline.stages import all as stages
from rm_pipeline.stages.data_audit import audit_data
from rm_pipeline.stages.label_review import review_labels
from rm_pipeline.storage.workspace import Workspace
from rm_pipeline_tests.support import (
    export,
    finish,
    flipped,
    invoke,
    json_of,
    learnable_pairs,
    rows_of,
    save_records,
    write_pairs,
)

UPSTREAM = ("raw_files", "length_stats", "reply_only_pairs")


@pytest.fixture
def review(tokenizer):
    """Runs up to label_review, and gives the audit and the ranking."""

    def run(**chosen):
        sets, workspace = export(tokenizer, **chosen), Workspace(Path("out").resolve())
        inputs = [stages.STAGES[name].find(workspace, sets.contents.inputs[name]) for name in UPSTREAM]
        audit = audit_data(workspace, *inputs, AuditSettings(), Tokenizer(tokenizer, workspace.cache), "\n")
        finish(workspace, Settings(raw="raw"), review_labels(workspace, audit, sets, None))
        return audit.summary, rows_of("out/label_review/doubts.parquet")

    return run


def listed():
    with Path("out/label_review/to_review.csv").open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_flips_come_first_and_deciding_them_corrects_the_sets(review):
    pairs, wrong = learnable_pairs(400), set(range(0, 400, 10))
    write_pairs("raw/a.parquet", flipped(pairs, wrong))
    assert len(wrong & {row["source_row"] for row in review()[1][:40]}) >= 36

    rows, better = listed(), {chosen for _, chosen, _ in pairs}
    assert list(rows[0])[:6] == ["pair_id", "prompt", "reply_a", "reply_b", "labelled", "decision"]
    assert {row["labelled"] for row in rows[:20]} == {"a", "b"}
    assert rows[0][f"reply_{rows[0]['labelled']}"] not in better
    save_records("raw/done.xlsx", [row | {"decision": "a" if row["reply_a"] in better else "b"} for row in rows])
    assert not {row["pair_id"] for row in rows} & {row["pair_id"] for row in review()[1]}
    assert sum(row["chosen"] not in better for row in rows_of("out/reply_only_pairs.parquet")) <= 2


def test_the_judge_never_saw_the_prompt_that_it_judges(review):
    """Each prompt's labels follow a word of its own, and so can be learned only from that prompt."""
    noise = random.Random(0)
    words = ["".join(noise.choices("abcdefghijklmnopqrstuvwxyz", k=12)) for _ in range(600)]
    pairs = [(f"q{n}", f"{words[n]} {k}", f"{words[300 + n]} {k}") for n in range(300) for k in range(4)]
    write_pairs("raw/a.parquet", pairs)
    noise = review(near_duplicates=0)[0].label_noise["a.parquet"]
    assert (noise.status, noise.agreement) == ("unclear", pytest.approx(0.5, abs=0.1))


def test_length_alone_is_no_reason_for_doubt(review):
    noise = random.Random(0)

    def text(words):
        return " ".join(f"w{noise.randrange(60)}" for _ in range(words))

    sizes = [sorted((noise.randrange(3, 40) for _ in "ab"), reverse=noise.random() < 0.75) for _ in range(1500)]
    write_pairs("raw/a.parquet", [(f"q{n}", text(a), text(b)) for n, (a, b) in enumerate(sizes)])
    first = [sizes[row["source_row"]] for row in review()[1][:150]]
    assert np.mean([a < b for a, b in first]) < 0.4


def test_taking_out_length_leaves_the_rest():
    lengths, quality = np.random.default_rng(0).integers(5, 500, (2, 2000)), np.random.default_rng(1).normal(1, 1, 2000)
    margins = quality + 0.05 * (lengths[0] - lengths[1])
    margins[0] = quality[0] = np.nan
    assert without_length(margins, lengths, np.arange(2000) % 2) == pytest.approx(quality, abs=0.5, nan_ok=True)


def test_the_data_speaks_where_no_judge_can(review):
    def row(prompt, a, b, *votes):
        return {"prompt": prompt, "response_a": a, "response_b": b} | {f"annotator_{n}": v for n, v in enumerate(votes)}

    save_records(
        "raw/a.jsonl",
        [
            *(row("sure", "1", "2", *"aaa"), row("close", "3", "4", *"aab")),
            *(row("cycle", a, b, *"aaa") for a, b in ("xy", "yz", "zx")),
            *(row("both ways", "5", "6", *votes) for votes in ("aaa", "bbb")),
        ],
    )
    scores = {"far": (9, 1), "near": (5, 4), "against": (1, 2)}
    scored = [
        {"prompt": p, "chosen": p[0], "rejected": p[1:], "chosen_score": a, "rejected_score": b}
        for p, (a, b) in scores.items()
    ]
    save_records("raw/b.jsonl", scored)
    prompts = {("a.jsonl", n): p for n, p in enumerate(["sure", "close", *["cycle"] * 3, *["both ways"] * 2])}
    prompts |= {("b.jsonl", n): prompt for n, prompt in enumerate(scores)}
    order = [prompts[row["source_file"], row["source_row"]] for row in review()[1]]
    assert order[:2] == ["both ways", "against"]
    assert max(order.index("close"), order.index("cycle")) < order.index("sure")
    assert order.index("near") < order.index("far")
    assert order.count("both ways") == 1


def test_a_noisy_file_stands_out_and_a_hard_one_does_not(review):
    for number, name in enumerate(["a", "b"]):
        write_pairs(f"raw/{name}.parquet", learnable_pairs(300, number))
    write_pairs("raw/noisy.parquet", flipped(learnable_pairs(300, 2), set(random.Random(0).sample(range(300), 90))))
    write_pairs("raw/hard.parquet", [(f"h{n}", f"{n * 7919 % 1000}", f"{n * 104729 % 997}") for n in range(1, 300)])
    audit, ranked = review()
    assert [file.status for file in audit.label_noise.values()] == ["sound", "sound", "unclear", "noisy"]
    assert audit.label_noise["noisy.parquet"].noise == pytest.approx(0.3, abs=0.1)
    assert "noisy.parquet (about" in audit.findings["noisy_files"]
    assert {row["source_file"] for row in ranked[:50]} == {"noisy.parquet"}


@pytest.mark.parametrize(
    ("weeks", "blamed"),
    [
        ([[600], [-300]], {"1-0": "new"}),
        ([[100], [-300, -300]], {"1-0": "new", "1-1": "new"}),
        ([[200, 200, -300]], {"0-2": "outvoted"}),
        ([[200, -200], [200]], {"0-1": "outvoted"}),
        ([[300, -300]], {"0-0": "unknown", "0-1": "unknown"}),
        ([[250], [-200], [-200]], dict.fromkeys(["0-0", "1-0", "2-0"], "unknown")),
        ([[600, -60, -60]], dict.fromkeys(["0-0", "0-1", "0-2"], "unknown")),
        ([[300], [300]], {}),
    ],
)
def test_who_is_blamed(review, weeks, blamed):
    """A negative size is a swapped file."""
    for week, sizes in enumerate(weeks):
        for number, size in enumerate(sizes):
            pairs = learnable_pairs(abs(size), 10 * week + number)
            write_pairs(f"raw/{week}-{number}.parquet", flipped(pairs, range(-size)))
        audit, _ = review()
    assert {Path(file.file).stem: file.blame for file in audit.opposed_files} == blamed
    assert (audit.drift is None) == (len(weeks) == 1), "files that came at once have no newest"
    assert review()[0] == audit


@pytest.mark.slow
def test_a_model_judges_only_the_train_pairs_that_it_never_saw(tokenizer, serve):
    def hard_pairs(start):
        return [(f"q{n}", f"{n * 7919 % 100_003:06}", f"{n * 104_729 % 100_019:06}") for n in range(start, start + 400)]

    old, new, wrong = hard_pairs(1), hard_pairs(1001), set(range(0, 400, 10))
    run = ["run", "--raw", "raw", "--out", "out", "--tokenizer", tokenizer, "--quantile", 1, "--holdout", 0.3]
    write_pairs("raw/old.parquet", flipped(old, wrong))
    invoke(*run, "--until", "training_sets")
    shutil.copy("out/training_sets/reply_only/rm_pipeline.json", shutil.copytree(tokenizer, "checkpoint"))
    write_pairs("raw/new.parquet", flipped(new, wrong))
    better = {chosen for _, chosen, _ in old + new}
    server = serve(lambda text: float(text[:6] in better))

    def ranking(*flags):
        invoke(*run, "--server-url", f"m={server.url},model_tokenizer=checkpoint", *flags)
        held_out = [row["pair_id"] for row in listed() if row["split"] == "holdout"]
        return rows_of("out/label_review/doubts.parquet"), held_out

    (alone, held_out), asked = ranking("--until", "label_review"), len(server.answered)
    assert (asked, "http_eval" in json_of("out/outputs.json")["assets"]) == (0, False)
    helped, held_out_then = ranking()
    opposed = [row for row in helped if "m" in row["judges_against"].split(", ")]
    assert {(row["source_file"], row["split"]) for row in opposed} == {("new.parquet", "train")}
    assert all(row["source_row"] in wrong for row in helped[:20])
    assert held_out_then == held_out
    assert [row for row in helped if row["split"] == "holdout"] == [row for row in alone if row["split"] == "holdout"]
