"""The verdict rests on unseen pairs, and its gates hold their error rates."""

import re
import shutil
from pathlib import Path

import dagster as dg
import numpy as np
import pytest

from rm_pipeline.evaluation.comparison import verdict
from rm_pipeline.evaluation.comparison.records import Comparison
from rm_pipeline.settings import EvaluationSettings
from rm_pipeline_tests.support import hash_score, invoke, json_of, rows_of, some_pairs, write_pairs

TRIALS = 2000
SIZES = {
    "one pair each": lambda random, prompts: np.ones(prompts, int),
    "ten each": lambda random, prompts: np.full(prompts, 10),
    "uneven": lambda random, prompts: random.geometric(0.15, prompts),
    "a few huge": lambda random, prompts: np.ceil(random.lognormal(0.5, 1.3, prompts)).astype(int),
}


def noisy(random, clusters, truth):
    """Each model has its own good and bad prompts."""
    wins = [
        random.random(len(clusters)) < random.beta(4 * p, 4 - 4 * p, clusters[-1] + 1)[clusters]
        for p in (0.75 + truth, 0.75)
    ]
    return wins[0].astype(int) - wins[1]


def rare_failures(random, clusters, truth):
    """The candidate fails outright on 2% of the prompts, and makes up the rest in single pairs."""
    fails = (random.random(clusters[-1] + 1) < 0.02)[clusters]
    return np.where(fails, -1, random.random(len(clusters)) < (truth + 0.02) / 0.98)


def judged(changes, clusters):
    return verdict.judge(changes > 0, changes < 0, clusters)


def pass_rate(require, truth, changes, sizes, prompts, trials=TRIALS):
    random, settings, passes = np.random.default_rng(0), EvaluationSettings(require=require), 0
    for _ in range(trials):
        clusters = np.arange(prompts).repeat(SIZES[sizes](random, prompts))
        found, _ = judged(changes(random, clusters, truth), clusters)
        comparison = Comparison.model_construct(**dict(found), candidate="new", coverage=1)
        passes += not verdict.unmet_requirement(comparison, settings)
    return passes / trials


@pytest.mark.parametrize("prompts", [40, 300, 1000])
@pytest.mark.parametrize("sizes", SIZES)
@pytest.mark.parametrize("changes", [noisy, rare_failures])
@pytest.mark.parametrize(("require", "truth"), [("not_worse", -0.02), ("better", 0)])
@pytest.mark.slow
def test_a_model_at_the_edge_of_a_gate_passes_at_most_one_time_in_twenty(require, truth, changes, sizes, prompts):
    assert pass_rate(require, truth, changes, sizes, prompts) <= 0.05


def test_the_gates_let_good_models_through():
    assert pass_rate("better", 0.08, noisy, "uneven", 500, trials=100) > 0.9
    assert pass_rate("not_worse", 0.06, noisy, "uneven", 500, trials=100) > 0.9


@pytest.mark.parametrize("prompts", [3, 10, 60])
def test_among_forty_sound_subsets_one_is_rarely_named(prompts):
    random, alarms = np.random.default_rng(0), 0
    for _ in range(200):
        clusters = np.arange(prompts).repeat(5)
        groups = [verdict.Group(*judged(noisy(random, clusters, 0), clusters)) for _ in range(40)]
        alarms += bool(verdict.surely_worse(groups))
    assert alarms / 200 <= 0.05


def number_of(text):
    return int(re.findall(r"\d+", text)[-1])


def scorer(is_right):
    """Right about pair n, in whatever text it is sent, where `is_right(n)`."""
    return lambda text: (
        ("good" in text) == is_right(number_of(text)) if re.search(r"(good|bad) a\d", text) else len(text)
    )


def as_number(score):
    return lambda text: float(score(text))


@pytest.fixture
def run(tokenizer):
    return lambda *flags, **options: invoke(
        "run", "--raw", "raw", "--out", "out", "--tokenizer", tokenizer, "--quantile", "1", *flags, **options
    )


@pytest.mark.slow
def test_a_model_that_knows_train_by_heart_fails_on_the_holdout(run, serve):
    write_pairs("raw/a.parquet", some_pairs(500))
    run("--until", "training_sets")
    train = {number_of(row["chosen"]) for row in rows_of("out/training_sets/reply_only/train.parquet")}
    crammer, honest = serve(as_number(scorer(train.__contains__))), serve(as_number(scorer(lambda n: n % 4 > 0)))
    servers = ["--server-url", f"new={crammer.url}", "--server-url", f"old={honest.url}", "--require", "better"]

    output = run(*servers, expect=3)
    assert re.search(r"new: holdout accuracy 0\.00% .*, train 100\.0%", output)
    assert "memorised" in output.partition("new: accuracy is 100.0% on train")[2]
    assert "old: accuracy is" not in output
    comparison = json_of("out/model_comparison.json")
    assert (comparison["verdict"], comparison["pairs"]) == ("worse", 500 - len(train))
    assert not train & {row["source_row"] for row in rows_of("out/regressed_pairs.parquet")}
    assert "Training pairs memorised" in Path("out/report.html").read_text()
    with dg.DagsterInstance.from_config(".dagster") as instance:
        event = instance.get_latest_materialization_event(dg.AssetKey("http_eval"))
        assert event.asset_materialization.metadata["new: holdout accuracy"].value == 0

    assert "new is better than old" in run(*servers, "--judge-on", "all")
    exported = ["eval", *servers, "--data_path"]
    assert "new is worse" in invoke(*exported, "out/training_sets/with_prompt", expect=3)
    assert "in several exports" in invoke(*exported, "out/training_sets", expect=1)
    assert "no held-out pair" in invoke(*exported, "out/training_sets/with_prompt/train.parquet", expect=3)


def test_train_scores_can_be_skipped(run, serve):
    write_pairs("raw/a.parquet", some_pairs(300))
    server = serve()
    run("--server-url", f"{server.url},view=reply_only,render=plain", "--no-score-train", "--probe-pairs", 0)
    holdout = rows_of("out/training_sets/reply_only/holdout.parquet")
    assert sorted(server.data_texts()) == sorted(text for row in holdout for text in (row["chosen"], row["rejected"]))
    assert len(rows_of("out/http_eval.parquet")) == len(holdout)


def test_no_gate_passes_without_a_model(run):
    write_pairs("raw/a.parquet", some_pairs(40))
    assert "No model was named" in run("--require", "not_worse", expect=3)
    assert "There is no model yet" in Path("out/report.html").read_text()


def compare(serve, new, old, *flags, **options):
    servers = [
        f"--server-url={name}={serve(as_number(scorer(right))).url}" for name, right in [("new", new), ("old", old)]
    ]
    output = invoke("eval", *servers, "--data_path", "pairs", *flags, **options)
    return output, json_of("rm_http_eval.json")["comparison"]


def test_an_unsure_loss_does_not_pass_for_not_worse(serve):
    write_pairs("pairs/a.parquet", some_pairs(200))
    output, found = compare(serve, lambda n: n % 10 > 2, lambda n: n % 4 > 0, "--require", "not_worse", expect=3)
    assert found["verdict"] == "inconclusive"
    assert "points worse, and --margin allows 2" in output


def test_the_headline_names_each_file_that_is_surely_worse_and_no_subset_that_gained(serve):
    pairs = some_pairs(1400)
    write_pairs("pairs/code.parquet", pairs[:200])
    write_pairs("pairs/maths.parquet", pairs[200:400])
    write_pairs("pairs/chat.parquet", pairs[400:], subset=["a", "b"] * 500)
    output, found = compare(serve, lambda n: n >= 400 or n % 3 > 0, lambda n: n < 400 or n % 3 > 0)
    assert (found["verdict"], found["worst_subset"]) == ("better", None)
    assert "surely worse on file code.parquet (-33.5 points on 200 pairs), file maths.parquet (-33.5" in output


def test_among_many_subsets_of_few_prompts_the_one_that_lost_is_pointed_out(serve):
    pairs = [(f"question {n // 5}", chosen, reject) for n, (_, chosen, reject) in enumerate(some_pairs(400))]
    write_pairs("pairs/a.parquet", pairs, subset=[f"s{n // 10:02}" for n in range(400)])
    output, found = compare(serve, lambda n: not 250 <= n < 258, lambda n: 250 <= n < 260 or hash_score(str(n)) > 0.2)
    assert (found["worst_subset"]["name"], found["surely_worse"]) == ("s25", [])
    assert "The clearest drop is on subset s25 (-80.0 points on 10 pairs)" in output


def test_scores_saved_of_flattened_texts_still_serve_as_the_incumbents(serve):
    lined = [(f"{prompt}\nin full", f"1.\n{chosen}", reject) for prompt, chosen, reject in some_pairs(60)]
    write_pairs("pairs.parquet", [tuple(text.replace("\n", " ") for text in pair) for pair in lined])
    invoke("eval", "--server-url", serve().url, "--data_path", "pairs.parquet")
    write_pairs("pairs.parquet", lined)
    invoke("eval", "--server-url", serve(len).url, "--data_path", "pairs.parquet", "--incumbent", "previous")
    assert json_of("rm_http_eval.json")["comparison"]["pairs"] == 60


def test_deleting_the_cache_does_not_make_a_lookalike_its_own_incumbent(serve):
    write_pairs("pairs.parquet", some_pairs(60))
    flags = ["eval", "--data_path", "pairs.parquet", "--server-url"]
    invoke(*flags, serve(as_number(scorer(lambda n: True))).url)
    for _ in range(3):
        invoke(*flags, serve(as_number(scorer(lambda n: False))).url, "--incumbent", "previous")
        assert json_of("rm_http_eval.json")["comparison"]["difference"] == -1
        shutil.rmtree(".rm-cache")
    assert len(list(Path("rm_eval_history").iterdir())) == 2
