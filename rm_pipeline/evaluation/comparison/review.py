"""The labels that every model opposes, for more than length."""

from collections.abc import Sequence

import numpy as np

from rm_pipeline.curation.labels.length import without_length
from rm_pipeline.curation.labels.noise import noise_by_file
from rm_pipeline.evaluation.comparison.records import OpposedLabels
from rm_pipeline.evaluation.pairs_to_score import PairsToScore
from rm_pipeline.evaluation.summary import Evaluation
from rm_pipeline.pairs.pair_set import SIDES

# A model is confident unless its margin is among its smallest quarter.
CONFIDENT_QUANTILE = 0.25
# In units of that margin.
FAINT, ROUNDING = 0.5, 1e-6


def doubted_labels(judges: Sequence[Evaluation], pairs: PairsToScore) -> tuple[np.ndarray, list[OpposedLabels]]:
    """The pairs that all judges confidently oppose, the surest first, and the files in which they oppose most."""
    files, lengths = pairs.groups["files"], np.array([pairs.column(f"{side}_length") for side in SIDES])
    file_numbers = np.zeros(len(pairs), int)
    for number, rows in enumerate(files.values()):
        file_numbers[rows] = number

    def in_bars(delta: np.ndarray) -> np.ndarray:
        sizes = np.abs(delta[np.abs(delta) > 0])
        controlled = without_length(delta, lengths, file_numbers)
        # What only the lengths explain is no objection, and taking them out must not make one.
        margins = np.where(delta < 0, np.maximum(delta, controlled), delta)
        return margins / (np.quantile(sizes, CONFIDENT_QUANTILE) if len(sizes) else np.inf)

    mildest = np.max([in_bars(judge.delta) for judge in judges], axis=0)
    doubted = np.flatnonzero(mildest <= -1 + ROUNDING)
    noise = noise_by_file(np.where((mildest > 0) | (mildest < -FAINT), mildest, 0), files, pairs.clusters)
    opposed = [
        OpposedLabels(file=name, opposed=1 - file.agreement, pairs=file.pairs)
        for name, file in noise.items()
        if file.status == "opposed"
    ]
    return doubted[np.argsort(mildest[doubted], kind="stable")], opposed
