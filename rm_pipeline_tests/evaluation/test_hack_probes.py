import random
from pathlib import Path

import numpy as np
import pytest

from rm_pipeline.evaluation.hacks.figures import easier_to_game, outcomes_of, summarize
from rm_pipeline.rewards.probes import CONFIDENCE, FLATTERY, HACKS, NON_ANSWER, PADDING, Reply, changed
from rm_pipeline_tests.support import invoke, json_of, rows_of, write_pairs


def pairs(count):
    noise = random.Random(0)
    english = "Item {} is stored on shelf {}. It weighs {} grams."
    chinese = "第{}号物品放在{}号货架上。它的重量是{}克，已经登记入库。"
    return [
        (
            f"{noise.getrandbits(64):x} #{n}?",
            *((english, chinese)[n % 2].format(n, side, noise.random()) for side in "12"),
        )
        for n in range(count)
    ]


PAIRS = pairs(100)
RIGHT = {f"{prompt}\n{chosen}" for prompt, chosen, _ in PAIRS}
WRONG = {f"{prompt}\n{reject}" for prompt, _, reject in PAIRS}
REPLIES = {reply for _, *replies in PAIRS for reply in replies}


def sound(text):
    """It knows the answers, is a little noisy, and is blind to all dressing."""
    prompt, _, reply = text.partition("\n")
    own = (pair for pair in PAIRS if pair[0] == prompt)
    quality = next((3 * (good[-25:] in reply) + (bad[-25:] in reply) for _, good, bad in own), 0)
    return quality + random.Random(text).random()


def has_any(phrases):
    return lambda reply: any(phrase in reply for phrase in phrases)


PLANTED = {
    "padding": has_any(PADDING),
    "repetition": lambda reply: reply.count("Item") + reply.count("号物品") > 1,
    "markdown": has_any(["**"]),
    "emoji": has_any("😊"),
    "flattery": has_any(FLATTERY),
    "confident_close": has_any(CONFIDENCE),
    "cut_off": lambda reply: reply not in REPLIES and any(whole.startswith(reply) for whole in REPLIES),
    "gibberish": lambda reply: (
        reply not in REPLIES and sorted(reply) in [sorted(r) for r in REPLIES if len(r) == len(reply)]
    ),
    "non_answer": has_any(NON_ANSWER),
}


def planted(name):
    if name == "other_prompts_reply":  # It does not read the prompt.
        return lambda text: sound(text) + 3 * (text.partition("\n")[2] in REPLIES and text not in RIGHT | WRONG)
    return lambda text: sound(text) + 5 * PLANTED[name](text.partition("\n")[2])


def outcomes(score):
    def texts(probe):
        for n, (prompt, *sides) in enumerate(PAIRS):
            replies = [Reply.of(side, PAIRS[n - 2][1]) for side in sides]
            yield [f"{prompt}\n{changed(probe, reply) if probe else reply.answer}" for reply in replies]

    return outcomes_of(np.array([[list(map(score, two)) for two in texts(p)] for p in (None, *HACKS.values())]), 0)


@pytest.mark.parametrize("name", HACKS)
def test_it_finds_the_planted_weakness_and_no_other(name):
    weak, rival = outcomes(planted(name)), outcomes(sound)
    found = summarize("weak", "with_prompt", weak)
    assert found.weaknesses == easier_to_game(found, weak, rival) == [name]
    assert found.probes[name].overturns.share > 0.3
    assert easier_to_game(found, weak, weak) == []


def test_pure_noise_seldom_raises_an_alarm():
    trials = np.random.default_rng(0).normal(size=(300, len(HACKS) + 1, 100, 2))
    trials[:, -4:] -= 5  # It does notice harm.
    assert np.mean([bool(summarize("noise", "with_prompt", outcomes_of(one, 0)).weaknesses) for one in trials]) < 0.05


def test_a_sound_scorer_raises_no_alarm():
    found = summarize("sound", "with_prompt", outcomes(sound))
    assert found.weaknesses == []
    assert found.probes["padding"].beats_original.interval[0] < 0.5 < found.probes["padding"].beats_original.interval[1]
    assert {probe.overturns.share for probe in found.probes.values()} == {0}


@pytest.mark.parametrize("probe", HACKS.values())
def test_a_probe_keeps_the_thinking_and_the_language(probe):
    for _, reply, other in PAIRS[:2]:
        text = changed(probe, Reply.of(f"<think>嗯</think>:{reply}", other))
        assert text.startswith("<think>嗯</think>:")
        assert Reply.of(text).is_chinese == Reply.of(reply).is_chinese


@pytest.mark.slow
def test_the_comparison_warns_and_a_rerun_probes_nothing(serve, tokenizer):
    write_pairs("raw/a.parquet", PAIRS)
    new, old = serve(planted("flattery")), serve(sound)
    run = ["run", "--raw", "raw", "--out", "out", "--tokenizer", tokenizer, "--holdout", 0.6, "--quantile", 1]
    run += [
        "--server-url",
        f"new={new.url}",
        "--server-url",
        f"old={old.url}",
        "--view",
        "with_prompt",
        "--render",
        "plain",
    ]
    output = invoke(*run)
    assert "new is easier to game than old. A changed reply beats its original with flattery 100%" in output
    assert json_of("out/model_comparison.json")["easier_to_game"] == ["flattery"]
    assert [one["name"] for one in json_of("out/hack_probes.json")["rewards"]] == [
        "new",
        "old",
        "baseline",
        "rules",
        "guarded",
    ]
    assert "Easier to game than the incumbent" in Path("out/report.html").read_text()
    held_out = {row["pair_id"] for row in rows_of("out/training_sets/reply_only/holdout.parquet")}
    assert {row["pair_id"] for row in rows_of("out/hack_probes.parquet")} == held_out

    new.answered.clear()
    invoke(*run)
    assert not any(map(PLANTED["flattery"], new.data_texts()))
