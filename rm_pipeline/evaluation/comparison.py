"""Is the candidate better than the incumbent, and which labels do all models doubt?"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from rm_pipeline.errors import PipelineError
from rm_pipeline.evaluation import history, verdict
from rm_pipeline.evaluation.endpoints import BASELINE
from rm_pipeline.evaluation.evaluate import Evaluation
from rm_pipeline.evaluation.intervals import ClusteredMean, wilson_interval
from rm_pipeline.evaluation.pairs_to_score import PairsToScore
from rm_pipeline.settings import EvaluationSettings
from rm_pipeline.storage.files import side_by_side
from rm_pipeline.storage.workspace import Facts

# A model is confident unless its margin is among its smallest quarter.
CONFIDENT_QUANTILE = 0.25
ROWS_WITH_TEXT = 5000


@dataclass(frozen=True)
class Comparison:
    facts: Facts
    regressed: pa.Table
    review: pa.Table
    # The incumbent, if it came from the history and so is not among the models served.
    recalled: list[Evaluation]


def choose_incumbent(
    models: Sequence[Evaluation], settings: EvaluationSettings, past: Path, pairs: PairsToScore
) -> Evaluation | None:
    wanted = settings.incumbent
    if not models[0].summary["model"]["named"]:
        if wanted is not None:
            raise PipelineError(f"--incumbent {wanted} needs a model to compare with. Name one with --server-url.")
        return None
    if wanted is None:
        return models[1] if len(models) > 1 else None
    served = [model for model in models[1:] if wanted in (model.name, model.summary["model"]["identity"])]
    return served[0] if served else history.recall(past, wanted, models, pairs, settings)


def compare(
    models: Sequence[Evaluation], incumbent: Evaluation | None, pairs: PairsToScore, judge_on: str
) -> Comparison:
    candidate, judged = models[0], pairs.judged(judge_on)
    is_named = candidate.summary["model"]["named"]
    facts: Facts = {"candidate": candidate.name, "incumbent": None, "verdict": None, "view": candidate.summary["view"]}
    headlines = [model.summary["headline"] for model in (candidate, incumbent) if model]
    facts["coverage"] = min(1 - headline["unscored"] / headline["pairs"] for headline in headlines)
    facts["below_baseline"] = is_named and _falls_below_baseline(models, pairs)

    rival = np.full(len(pairs), np.nan) if incumbent is None else incumbent.delta
    shared = judged & ~np.isnan(candidate.delta + rival)
    regressed = np.flatnonzero(shared & (candidate.delta <= 0) & (rival > 0))
    if incumbent is not None:
        if judged.any() and not shared.any():
            raise PipelineError(
                f"{candidate.name} and {incumbent.name} scored none of the pairs to judge on in common. "
                "Check their limits, or serve both."
            )
        facts |= {"incumbent": incumbent.name, "incumbent_view": incumbent.summary["view"]}
        facts |= _head_to_head(candidate.delta > 0, rival > 0, shared, pairs) | {"regressed": len(regressed)}

    margins = {"candidate_delta": candidate.delta, "incumbent_delta": rival}
    # Our own simple scorers are no authority on labels beside a real model.
    judges = [model for model in models if not model.summary["model"]["built_in"]] or list(models)
    doubted, facts["opposed_files"] = _doubted_labels(judges, pairs)
    facts |= {"to_review": len(doubted), "review_judges": [judge.name for judge in judges]}
    return Comparison(
        facts | {"sentence": verdict.sentence(facts) if is_named else verdict.NO_MODEL},
        _listing(pairs, regressed[np.argsort(candidate.delta[regressed], kind="stable")], margins),
        _listing(pairs, doubted, {f"{judge.name}_delta": judge.delta for judge in judges}),
        [incumbent] if incumbent and not any(incumbent is model for model in models) else [],
    )


def _head_to_head(wins: np.ndarray, rival_wins: np.ndarray, shared: np.ndarray, pairs: PairsToScore) -> Facts:
    change = wins.astype(int) - rival_wins

    def difference(rows: np.ndarray, fewest: int = 0) -> tuple[Facts, ClusteredMean]:
        estimate = ClusteredMean.of(change[rows], pairs.clusters[rows])
        accuracies = {
            "candidate_accuracy": float(wins[rows].mean()),
            "incumbent_accuracy": float(rival_wins[rows].mean()),
        }
        return {"pairs": len(rows)} | accuracies | verdict.judge(estimate, len(rows), fewest), estimate

    facts: Facts = {"judged_on": pairs.label_of(shared), "improved": int((change[shared] > 0).sum())}
    facts |= difference(np.flatnonzero(shared), verdict.FEWEST_PAIRS)[0] if shared.any() else verdict.NO_PAIRS
    parts = []
    for kind, groups in pairs.groups.items():
        facts[kind] = {}
        for name, rows in groups.items():
            if shared[rows].any():
                facts[kind][name], estimate = difference(rows[shared[rows]])
                parts.append(({"kind": kind.removesuffix("s"), "name": name} | facts[kind][name], estimate))
    # A group that holds every pair would only repeat the verdict.
    suspects = [part for part in parts if part[0]["kind"] != "split" and part[0]["pairs"] < facts["pairs"]]
    return facts | {
        "surely_worse": verdict.surely_worse(suspects),
        "surest_drop": verdict.surest_drop(suspects),
        "worst_subset": verdict.surest_drop([part for part in parts if part[0]["kind"] == "subset"]),
    }


def _falls_below_baseline(models: Sequence[Evaluation], pairs: PairsToScore) -> bool:
    candidate, floor = models[0], models[-1]
    rows = ~np.isnan(candidate.delta + floor.delta)
    if floor.name != BASELINE or not rows.any():
        return False
    change = (candidate.delta[rows] > 0).astype(int) - (floor.delta[rows] > 0)
    return ClusteredMean.of(change, pairs.clusters[rows]).difference_interval()[1] < 0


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
