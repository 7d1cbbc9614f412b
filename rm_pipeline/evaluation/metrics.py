"""What a pair's two scores say."""

import numpy as np
import pyarrow as pa

from rm_pipeline.evaluation.calibration import calibration
from rm_pipeline.evaluation.grouped import grouped_figures
from rm_pipeline.evaluation.intervals import ClusteredMean
from rm_pipeline.evaluation.pairs_to_score import PairsToScore
from rm_pipeline.storage.workspace import Facts

# Lengths are similar if they differ by at most this share of the longer one.
SIMILAR_LENGTH = 0.1


def score_columns(scores: np.ndarray) -> dict[str, pa.Array]:
    """From one row of chosen and rejected score per pair. An unscored pair has null for `delta` and `acc`."""
    delta = scores[:, 0] - scores[:, 1]
    columns = {"chosen_score": scores[:, 0], "rejected_score": scores[:, 1], "delta": delta}
    arrays = {name: pa.array(values, mask=np.isnan(values)) for name, values in columns.items()}
    return arrays | {"acc": pa.array((delta > 0).astype(np.int64), mask=np.isnan(delta))}


def tally(scores: np.ndarray) -> Facts:
    chosen, rejected = scores[~np.isnan(scores).any(axis=1)].T
    return {
        "accuracy": _mean(chosen > rejected),
        "pairs": len(scores),
        "wins": int((chosen > rejected).sum()),
        "ties": int((chosen == rejected).sum()),
        "losses": int((chosen < rejected).sum()),
        "unscored": len(scores) - len(chosen),
        "mean_chosen": _mean(chosen),
        "mean_rejected": _mean(rejected),
        "mean_delta": _mean(chosen - rejected),
    }


def figures(scores: np.ndarray, pairs: PairsToScore, asked: np.ndarray) -> Facts:
    """Everything that the scores of the `asked` pairs say, overall and per subset, file and split."""
    rows = np.flatnonzero(asked)
    summary: Facts = tally(scores[rows]) | _accuracy(scores, pairs, rows) | {"length_unit": pairs.length_unit}
    for kind, groups in pairs.groups.items():
        members = {name: some[asked[some]] for name, some in groups.items()}
        summary[kind] = {
            name: tally(scores[some]) | _accuracy(scores, pairs, some) for name, some in members.items() if len(some)
        }
    summary["accuracy_over_subsets"] = _mean_over_subsets(summary["subsets"])
    delta = np.where(asked, scores[:, 0] - scores[:, 1], np.nan)
    return summary | {"calibration": calibration(delta[~np.isnan(delta)])} | grouped_figures(delta, pairs)


def all_figures(scores: np.ndarray, pairs: PairsToScore, asked: np.ndarray, judged: np.ndarray) -> Facts:
    """Those of all pairs asked, and under `headline` those of the pairs behind the verdict, if any has a score."""
    everything = figures(scores, pairs, asked)
    leading = asked & judged if (judged & ~np.isnan(scores).any(axis=1)).any() else asked
    headline = everything if np.array_equal(leading, asked) else figures(scores, pairs, leading)
    return {"headline": {"on": pairs.label_of(leading)} | headline} | everything


def _mean_over_subsets(subsets: Facts) -> Facts | None:
    scored = [subset for subset in subsets.values() if subset["accuracy"] is not None]
    if not scored:
        return None
    return {
        "accuracy": float(np.mean([subset["accuracy"] for subset in scored])),
        "subsets": len(scored),
        "pairs": sum(subset["pairs"] - subset["unscored"] for subset in scored),
    }


def _accuracy(scores: np.ndarray, pairs: PairsToScore, rows: np.ndarray) -> Facts:
    rows = rows[~np.isnan(scores[rows]).any(axis=1)]
    if not len(rows):
        return dict.fromkeys(("interval", "prompts", "longer_wins", "by_length", "length_controlled"))
    wins, gaps, clusters = scores[rows, 0] > scores[rows, 1], pairs.gaps[rows], pairs.clusters[rows]
    margin = SIMILAR_LENGTH * (pairs.column("chosen_length")[rows] - np.minimum(gaps, 0))
    kinds = {"chosen_shorter": gaps < -margin, "similar": np.abs(gaps) <= margin, "chosen_longer": gaps > margin}
    return {
        "interval": ClusteredMean.of(wins, clusters).share_interval(),
        "prompts": len(np.unique(clusters)),
        # The accuracy of a scorer that only measures length, for which equal lengths are a tie.
        "longer_wins": float((gaps > 0).mean()),
        "by_length": {name: {"accuracy": _mean(wins[kind]), "pairs": int(kind.sum())} for name, kind in kinds.items()},
        "length_controlled": _length_controlled(wins, gaps, clusters),
    }


def _length_controlled(wins: np.ndarray, gaps: np.ndarray, clusters: np.ndarray) -> Facts | None:
    """Accuracy if the chosen reply were the shorter one as often as the longer. Length alone gets 50% at most."""
    shorter, longer = int((gaps < 0).sum()), int((gaps > 0).sum())
    if bool(shorter) != bool(longer):
        return None
    half = (shorter + longer) / 2
    weights = np.select([gaps < 0, gaps > 0], [half / max(1, shorter), half / max(1, longer)], 1.0)
    estimate = ClusteredMean.of(wins, clusters, weights)
    return {"accuracy": estimate.mean, "interval": estimate.share_interval()}


def _mean(values: np.ndarray) -> float | None:
    return float(values.mean()) if len(values) else None
