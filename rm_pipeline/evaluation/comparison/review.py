"""The labels that every model opposes."""

from collections.abc import Sequence

import numpy as np

from rm_pipeline.evaluation.comparison.records import OpposedLabels
from rm_pipeline.evaluation.pairs_to_score import PairsToScore
from rm_pipeline.evaluation.summary import Evaluation
from rm_pipeline.statistics import wilson_interval

# A model is confident unless its margin is among its smallest quarter.
CONFIDENT_QUANTILE = 0.25


def doubted_labels(judges: Sequence[Evaluation], pairs: PairsToScore) -> tuple[np.ndarray, list[OpposedLabels]]:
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
            files.append(OpposedLabels(file=name, opposed=float(opposed.mean()), pairs=len(opposed)))
    return doubted[np.argsort(mildest[doubted], kind="stable")], files
