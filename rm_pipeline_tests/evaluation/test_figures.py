import csv
import json
import random
import re
from pathlib import Path

import numpy as np
import pytest

from rm_pipeline.evaluation.figures.calibration import calibration
from rm_pipeline.evaluation.scoring.identity import PROBES
from rm_pipeline_tests.support import hash_score, invoke, json_of, rows_of, some_pairs, write_pairs


def evaluate(*urls, flags=(), data="pairs.parquet", **options):
    output = invoke(
        "eval", *(part for url in urls for part in ("--server_url", url)), "--data_path", data, *flags, **options
    )
    return output if options else json_of("rm_http_eval.json") | {"output": output}


def knows(text):
    return text.count("good") + hash_score(text) / 2


def test_accuracy_over_pairs_and_over_subsets(serve):
    pairs = [*some_pairs(9), ("q", "bad", "good"), *some_pairs(10, "b")]
    write_pairs("pairs.parquet", pairs, subset=["easy"] * 9 + ["hard"] + [None] * 10)
    found = evaluate(serve(knows).url)
    assert (found["accuracy"], found["accuracy_over_subsets"]) == (0.95, {"accuracy": 0.5, "subsets": 2, "pairs": 10})
    assert "mean over 2 subsets 50.0%, covering 10 of 20 pairs" in found["output"]
    assert [(subset["wins"], subset["pairs"]) for subset in found["subsets"].values()] == [(9, 9), (0, 1)]


def test_a_model_that_only_knows_length_is_exposed(serve):
    write_pairs("pairs.parquet", [(f"q{n}", *("long " * 9, "short")[:: 1 if n % 5 else -1]) for n in range(100)])
    found = evaluate(serve(len).url)
    assert found["accuracy"] == found["longer_wins"] == 0.8
    assert [kind["accuracy"] for kind in found["by_length"].values()] == [0, None, 1]
    assert found["length_controlled"]["accuracy"] == pytest.approx(0.5)
    assert "not clearly above chance" in found["output"]


def test_calibration_finds_the_temperature():
    generator = np.random.default_rng(0)
    margins = generator.normal(0, 2, 20_000)
    delta = np.where(generator.random(len(margins)) < 1 / (1 + np.exp(-margins)), margins, -margins)
    assert calibration(delta).expected_error < 0.01
    overconfident = calibration(3 * delta)
    assert overconfident.expected_error > 0.1
    assert overconfident.temperature == pytest.approx(3, rel=0.05)


def test_best_of_n_and_rm_bench(serve):
    def scored(*rows):
        Path("rows.json").write_text(
            json.dumps([{"chosen": list(a), "rejected": list(b), "domain": "chat"} for a, b in rows])
        )
        return evaluate(
            serve(lambda text: None if text == "?" else int(text) if len(text) == 1 else len(text)).url,
            data="rows.json",
        )

    found = scored(("5", "123"), ("5", "126"), ("5", "125"), ("5", "12?"))
    assert [found["best_of_n"][name] for name in ("accuracy", "with_tie_credit", "rows", "incomplete_rows")] == [
        1 / 3,
        0.5,
        3,
        1,
    ]
    assert found["rm_bench"] is None
    styles = scored(("246", "137"))["rm_bench"]
    assert (styles["easy"], styles["normal"], styles["hard"]) == (1, 2 / 3, 0)


def test_the_prompt_ablation_shows_whether_the_prompt_is_read(serve):
    write_pairs("pairs.parquet", [(f"say w{n} ", f"w{n}", f"x{n}") for n in range(40)])
    server = serve(lambda text: len(text.split()) - len(set(text.split())))
    found = evaluate(server.url, flags=["--prompt-ablation"])["prompt_ablation"]
    assert {name: view["accuracy"] for name, view in found.items()} == {
        "real_prompt": 1,
        "no_prompt": 0,
        "shuffled_prompt": 0,
    }


def test_texts_over_the_servers_limit_are_counted(serve, tokenizer):
    write_pairs("pairs.parquet", [("7 " * 20, "yes", "no"), ("q", "7 " * 20, "no"), ("q", "yes", "no")])
    found = evaluate(serve().url, flags=["--tokenizer", tokenizer, "--server-max-length", "16"])
    assert (found["truncation"]["texts_over_limit"], found["truncation"]["pairs_cut_to_same_text"]) == (3, 1)


def test_probes_flag_batch_dependence_and_unrepeatable_scores(serve):
    write_pairs("pairs.parquet", some_pairs(10))
    generator = random.Random(0)
    padded = serve(
        intercept=lambda r: (200, {"rewards": [hash_score(text) + max(map(len, r.texts)) for text in r.texts]})
    )
    for server, flags in [
        (serve(), (False, False)),
        (padded, (True, False)),
        (serve(lambda _: generator.random()), (False, True)),
    ]:
        probes = evaluate(server.url)["probes"]
        assert (probes["batch_dependent"], probes["unrepeatable"]) == flags


@pytest.mark.parametrize(
    ("score", "cause"),
    [
        (lambda text: 1.0, "softmax"),
        (lambda text: 0.0, "reward head"),
        (lambda text: len(text) * (text in PROBES), "length limit"),
    ],
)
def test_a_constant_scorer_fails_with_its_likely_cause(serve, score, cause):
    write_pairs("pairs.parquet", some_pairs(10))
    assert cause in evaluate(serve(score).url, expect=1)


def test_verdicts(serve):
    write_pairs("pairs.parquet", some_pairs(200), subset=["a", "b"] * 100)
    good = f"good={serve(knows).url}"
    wrong_on_a_tenth = serve(lambda text: -knows(text) if re.match(r"question a\d*1\D", text) else knows(text))
    blind_to_some = f"weak={wrong_on_a_tenth.url}"
    found = evaluate(blind_to_some, good)["comparison"]
    assert (found["verdict"], found["difference"], found["worst_subset"]["name"]) == ("worse", -0.1, "b")
    assert sorted(row["source_row"] for row in rows_of("rm_http_eval.regressed_pairs.parquet")) == list(
        range(1, 200, 10)
    )
    assert "not met" in evaluate(blind_to_some, good, flags=["--require", "not_worse"], expect=3)
    assert evaluate(good, blind_to_some, flags=["--require", "better"])["comparison"]["verdict"] == "better"

    found = evaluate(serve().url, serve(lambda text: hash_score(text[::-1])).url)["comparison"]
    assert found["verdict"] == "inconclusive"
    assert found["pairs_to_settle"] > 200


def test_too_little_evidence_passes_no_gate(serve):
    gate = ["--require", "not_worse"]
    write_pairs("pairs.parquet", some_pairs(5))
    assert "It takes 30 pairs" in evaluate(serve(knows).url, serve(knows).url, flags=gate, expect=3)
    write_pairs("pairs.parquet", some_pairs(90))
    assert "--margin allows 2" in evaluate(serve(knows).url, serve(knows).url, flags=gate, expect=3)
    evaluate(serve(knows).url, serve(knows).url, flags=[*gate, "--margin", "0.1"], expect=0)
    write_pairs("pairs.parquet", some_pairs(300))
    evaluate(serve(knows).url, serve(knows).url, flags=gate, expect=0)
    patchy = serve(lambda text: None if "a1" in text else knows(text) + 1)
    assert "--min-coverage" in evaluate(patchy.url, serve(knows).url, flags=gate, expect=3)


def test_the_previous_checkpoint_behind_one_url_can_be_the_incumbent(serve):
    write_pairs("pairs.parquet", some_pairs(60))
    server = serve()
    assert "nor another checkpoint" in evaluate(server.url, flags=["--incumbent", "previous"], expect=1)
    server.score = knows
    write_pairs("pairs.parquet", some_pairs(80)[::-1])
    found = evaluate(server.url, serve(len).url, flags=["--incumbent", "previous"])["comparison"]
    assert (found["verdict"], found["pairs"]) == ("better", 60)


def test_labels_that_all_models_oppose_are_listed_and_not_flipped(serve):
    swapped = [(prompt, reject, chosen) for prompt, chosen, reject in some_pairs(30)]
    write_pairs("pairs.parquet", swapped)
    found = evaluate(serve(knows).url, serve(lambda text: 3 * text.count("good")).url)["comparison"]
    assert [file["file"] for file in found["opposed_files"]] == ["pairs.parquet"]
    review = rows_of("rm_http_eval.review_pairs.parquet")
    assert len(review) > 20
    assert all(row["chosen"] == swapped[row["source_row"]][1] for row in review)
    assert evaluate(serve(knows).url, serve(lambda text: -knows(text)).url)["comparison"]["to_review"] == 0


def test_replaying_a_published_models_scores(serve, material):
    with (material / "data/alignment-mini-lab/test.csv").open() as file:
        rows = list(csv.DictReader(file))
    scores = {
        f"{side} {n}": float(row[f"{side}_score"]) for n, row in enumerate(rows) for side in ("chosen", "rejected")
    }
    write_pairs("pairs.parquet", [("", f"chosen {n}", f"rejected {n}") for n in range(len(rows))])
    found = evaluate(serve(scores.get).url)
    assert (found["wins"], found["ties"], found["pairs"]) == (1323, 18, 2000)
