"""Whether a margin means what the Bradley-Terry model says: a win with probability sigmoid(margin)."""

import numpy as np

from rm_pipeline.evaluation.figures.records import Calibration, ConfidenceBin

EDGES = np.linspace(0.5, 1, 6)


def calibration(delta: np.ndarray) -> Calibration:
    from scipy.optimize import minimize_scalar
    from scipy.special import expit

    confidence, right = expit(np.abs(delta)), (np.sign(delta) + 1) / 2
    bin_of = np.digitize(confidence, EDGES[1:-1])
    bins = [
        ConfidenceBin(
            confidence=float(confidence[rows].mean()), accuracy=float(right[rows].mean()), pairs=int(rows.sum())
        )
        for rows in (bin_of == number for number in np.unique(bin_of))
    ]
    temperature = None
    if delta.sum() > 0 and (delta < 0).any():  # Otherwise the best fit lies at zero or infinity.
        scale = np.abs(delta).mean()
        fit = minimize_scalar(lambda log: np.logaddexp(0, -delta / scale / np.exp(log)).mean(), bounds=(-12, 12))
        temperature = float(scale * np.exp(fit.x))
    return Calibration(
        expected_error=sum(abs(found.confidence - found.accuracy) * found.pairs for found in bins) / len(delta),
        brier=float((expit(-delta) ** 2).mean()),
        temperature=temperature,
        bins=bins,
    )
