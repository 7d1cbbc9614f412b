"""Is the candidate better than the incumbent, and which labels do all models doubt?"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from rm_pipeline.errors import PipelineError
from rm_pipeline.evaluation import history
from rm_pipeline.evaluation.endpoints import BASELINE
from rm_pipeline.evaluation.evaluate import Evaluation
from rm_pipeline.evaluation.intervals import ClusteredMean, wilson_interval
from rm_pipeline.evaluation.pairs_to_score import PairsToScore
from rm_pipeline.settings import EvaluationSettings
from rm_pipeline.storage.files import side_by_side
from rm_pipeline.storage.workspace import Facts

# The normal quantiles for a 95% interval and for 80% power, added.
POWER_FACTOR = 1.96 + 0.8416
SMALLEST_DIFFERENCE_OF_INTEREST = 0.01
# A model is confident unless its margin is among its smallest quarter.
CONFIDENT_QUANTILE = 0.25
FEWEST_PAIRS_TO_PASS = 30
ROWS_WITH_TEXT = 5000


@dataclass(frozen=True)
class Comparison:
    facts: Facts
    regressed: pa.Table
    review: pa.Table
    # The incumbent, if it came from the history and so is not among the models served.
    recalled: list[Evaluation]


def choose_incumbent(
    models: Sequence[Evaluation], wanted: str | None, past: Path, pairs: PairsToScore
) -> Evaluation | None:
    if wanted is None:
        return models[1] if len(models) > 1 else None
    served = [model for model in models[1:] if wanted in (model.name, model.summary["model"]["identity"])]
    return served[0] if served else history.recall(past, wanted, models, pairs)


def compare(models: Sequence[Evaluation], incumbent: Evaluation | None, pairs: PairsToScore) -> Comparison:
    candidate = models[0]
    facts: Facts = {"candidate": candidate.name, "incumbent": None, "verdict": None, "view": candidate.summary["view"]}
    facts["coverage"] = min(1 - m.summary["unscored"] / m.summary["pairs"] for m in (candidate, incumbent) if m)
    facts["below_baseline"] = _falls_below_baseline(models, pairs)
    rival = np.full(len(pairs), np.nan) if incumbent is None else incumbent.delta
    shared = ~np.isnan(candidate.delta + rival)
    change = (candidate.delta > 0).astype(int) - (rival > 0)
    if incumbent is not None:
        if not shared.any():
            raise PipelineError(f"{candidate.name} and {incumbent.name} scored no pair in common. Check their limits.")

        def difference(rows: np.ndarray) -> Facts:
            estimate = ClusteredMean.of(change[rows], pairs.clusters[rows])
            return {
                "pairs": len(rows),
                "candidate_accuracy": float((candidate.delta[rows] > 0).mean()),
                "incumbent_accuracy": float((rival[rows] > 0).mean()),
                "difference": estimate.mean,
                "interval": estimate.difference_interval(),
            } | _verdict(estimate, len(rows))

        facts |= {"incumbent": incumbent.name, "incumbent_view": incumbent.summary["view"]} | difference(
            np.flatnonzero(shared)
        )
        for kind, groups in pairs.groups.items():
            facts[kind] = {name: difference(rows[shared[rows]]) for name, rows in groups.items() if shared[rows].any()}
        facts["worst_subset"] = _worst(facts["subsets"])
        facts["improved"], facts["regressed"] = (int((shared & (change == step)).sum()) for step in (1, -1))

    regressed = np.flatnonzero(shared & (change < 0))
    margins = {"candidate_delta": candidate.delta, "incumbent_delta": rival}
    # Our own simple scorers are no authority on labels beside a real model.
    judges = [model for model in models if not model.summary["model"]["built_in"]] or list(models)
    doubted, facts["opposed_files"] = _doubted_labels(judges, pairs)
    facts |= {"to_review": len(doubted), "review_judges": [judge.name for judge in judges]}
    return Comparison(
        facts | {"sentence": _sentence(facts)},
        _listing(pairs, regressed[np.argsort(candidate.delta[regressed], kind="stable")], margins),
        _listing(pairs, doubted, {f"{judge.name}_delta": judge.delta for judge in judges}),
        [incumbent] if incumbent and not any(incumbent is model for model in models) else [],
    )


def unmet_requirement(facts: Facts, settings: EvaluationSettings) -> str | None:
    """Too little evidence passes no gate: on a handful of pairs, any model is inconclusive."""
    if settings.require == "nothing":
        return None
    if facts["coverage"] < settings.min_coverage:
        cause = f"Only {facts['coverage']:.1%} of the pairs were scored, which is below --min-coverage."
    elif facts["verdict"] == "inconclusive" and facts["pairs"] < FEWEST_PAIRS_TO_PASS:
        cause = f"It takes {FEWEST_PAIRS_TO_PASS} pairs to show that a model is not worse. {facts['sentence']}"
    elif facts["verdict"] == "better" or (facts["verdict"], settings.require) == ("inconclusive", "not_worse"):
        return None
    else:
        cause = facts["sentence"]
    return f"--require {settings.require} is not met. {cause}"


def _falls_below_baseline(models: Sequence[Evaluation], pairs: PairsToScore) -> bool:
    candidate, floor = models[0], models[-1]
    rows = ~np.isnan(candidate.delta + floor.delta)
    if floor.name != BASELINE or not rows.any():
        return False
    change = (candidate.delta[rows] > 0).astype(int) - (floor.delta[rows] > 0)
    return ClusteredMean.of(change, pairs.clusters[rows]).difference_interval()[1] < 0


def _verdict(estimate: ClusteredMean, pairs: int) -> Facts:
    low, high = estimate.difference_interval()
    if low > 0 or high < 0:
        return {"verdict": "better" if low > 0 else "worse", "pairs_to_settle": None}
    size = max(abs(estimate.mean), SMALLEST_DIFFERENCE_OF_INTEREST)
    needed = pairs * estimate.difference_variance * (max(POWER_FACTOR, estimate.critical + 0.8416) / size) ** 2
    return {"verdict": "inconclusive", "pairs_to_settle": math.ceil(needed)}


def _worst(subsets: Facts) -> Facts | None:
    """The one with the surest drop, by the top of its interval: the smallest subsets always stray furthest."""
    name = min(subsets, key=lambda name: subsets[name]["interval"][1], default=None)
    return None if name is None else {"name": name} | subsets[name]


def _doubted_labels(judges: Sequence[Evaluation], pairs: PairsToScore) -> tuple[np.ndarray, list[Facts]]:
    """The pairs that all judges confidently oppose, the surest first, and the files in which they oppose most."""
    deltas = np.array([judge.delta for judge in judges])
    sizes = [np.abs(delta[np.abs(delta) > 0]) for delta in deltas]
    bars = np.array([np.quantile(size, CONFIDENT_QUANTILE) if len(size) else np.inf for size in sizes])
    mildest = (deltas / bars[:, None]).max(axis=0)
    doubted = np.flatnonzero(mildest <= -1)
    files = []
    for name, rows in pairs.groups["files"].items():
        opposed = mildest[rows][~np.isnan(mildest[rows])] < 0
        if len(opposed) and wilson_interval(opposed.mean(), len(opposed))[0] > 0.5:
            files.append({"file": name, "opposed": float(opposed.mean()), "pairs": len(opposed)})
    return doubted[np.argsort(mildest[doubted], kind="stable")], files


def _listing(pairs: PairsToScore, rows: np.ndarray, margins: dict[str, np.ndarray]) -> pa.Table:
    """Every row, but only the first few thousand with their text: nobody reads more, and memory stays flat."""
    texts = pa.concat_tables(
        [pairs.texts(rows[:ROWS_WITH_TEXT]), pairs.origins().take(rows[ROWS_WITH_TEXT:])], promote_options="default"
    )
    return side_by_side(texts, {name: margin[rows] for name, margin in margins.items()})


def _sentence(facts: Facts) -> str:
    if facts["verdict"] is None:
        return f"There is no second model to compare {facts['candidate']} with."
    low, high = (100 * bound for bound in facts["interval"])
    claim = (
        "{candidate} and {incumbent} cannot be told apart"
        if facts["pairs_to_settle"]
        else "{candidate} is {verdict} than {incumbent}"
    )
    evidence = ": {candidate_accuracy:.1%} against {incumbent_accuracy:.1%} on the {pairs:,} pairs that both scored"
    sentence = (claim + evidence).format(**facts)
    sentence += (
        f" ({100 * facts['difference']:+.1f} points, 95% interval {low:+.1f} to {high:+.1f}; {facts['view']} view)."
    )
    return sentence + (
        f" About {facts['pairs_to_settle']:,} pairs would settle it." if facts["pairs_to_settle"] else ""
    )
