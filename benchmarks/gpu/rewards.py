"""Keyword rewards, against the plain script."""

from functools import partial

from sentence_transformers import SentenceTransformer

from benchmarks.baselines.rewards import plain_rewards, rewards_from_parts, text_parts
from benchmarks.gpu.bench import Bench, race, show_times
from rm_pipeline import compute_rewards
from rm_pipeline.settings import RewardSettings

GROUP = 8

Call = tuple[list[str], list[list[str]]]


def rewards(bench: Bench) -> None:
    model = SentenceTransformer(bench.embedder, device=bench.device, local_files_only=True)
    settings = RewardSettings(embedder=bench.embedder, device=bench.device)
    keyword_parts: set[float] = set()

    def plain(calls: list[Call]) -> list[float]:
        return [reward for call in calls for reward in plain_rewards(model, *call)]

    def plain_without_pool(calls: list[Call]) -> list[float]:
        scored = (rewards_from_parts(model, list(map(text_parts, texts)), keywords) for texts, keywords in calls)
        return [reward for some in scored for reward in some]

    def product(calls: list[Call]) -> list[float]:
        totals: list[float] = []
        for texts, keywords in calls:
            parts = compute_rewards(texts, keywords=keywords, reward_settings=settings, return_components=True)
            assert isinstance(parts, dict)
            totals += parts["rewards"]
            keyword_parts.update(parts["keyword_rewards"])
        return totals

    cases = {
        f"{bench.size.completions} completions with keywords": _one_call,
        f"{bench.size.completions // GROUP} calls of {GROUP} that share keywords": _groups,
    }
    for case, make_calls in cases.items():
        # Forking a pool costs more than the GPU's work, so the script is also timed without it.
        theirs, without_pool, ours = race(partial(make_calls, bench), plain, plain_without_pool, product)
        show_times(f"compute_rewards, {case}", theirs, ours)
        show_times("the same, without the baseline's process pool", without_pool, ours)
        equal = sum(found == expected for found, expected in zip(ours.results, theirs.results, strict=True))
        bench.check("equal rewards", equal == len(ours.results), f"{equal} of {len(ours.results)}")
    bench.check("the keyword part varies", len(keyword_parts) > 1, str(sorted(keyword_parts)))


def _one_call(bench: Bench) -> list[Call]:
    answers = bench.texts.take(bench.size.completions)
    return [(_with_thought(answers), [bench.texts.keywords(answer) for answer in answers])]


def _groups(bench: Bench) -> list[Call]:
    groups = [bench.texts.take(GROUP) for _ in range(bench.size.completions // GROUP)]
    return [(_with_thought(answers), [bench.texts.keywords(answers[0])] * GROUP) for answers in groups]


def _with_thought(answers: list[str]) -> list[str]:
    return [f"<think>想一想</think>:{answer}" for answer in answers]
