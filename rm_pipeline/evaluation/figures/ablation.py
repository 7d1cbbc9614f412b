"""Whether a model reads the prompt."""

import numpy as np

from rm_pipeline.evaluation.figures.records import Ablated
from rm_pipeline.statistics import ClusteredMean

REAL = "real_prompt"


def ablation_figures(scores: dict[str, np.ndarray], clusters: np.ndarray) -> dict[str, Ablated] | None:
    """From the pairs' scores with the real prompt and with each stand-in, on the pairs that have them all."""
    deltas = {name: some[:, 0] - some[:, 1] for name, some in scores.items()}
    rows = ~np.isnan(list(deltas.values())).any(axis=0)
    if not rows.any():
        return None
    wins = {name: (delta[rows] > 0).astype(int) for name, delta in deltas.items()}
    found = {}
    for name, won in wins.items():
        estimate, change = ClusteredMean.of(won, clusters[rows]), ClusteredMean.of(won - wins[REAL], clusters[rows])
        found[name] = Ablated(
            accuracy=estimate.mean,
            interval=estimate.share_interval(),
            pairs=len(won),
            change=None if name == REAL else change.mean,
            change_interval=None if name == REAL else change.difference_interval(),
        )
    return found
