"""Rates, samples and intervals. Pairs that share a prompt are not independent, so the prompt is the unit sampled."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from rm_pipeline.records import Record


class Rate(Record):
    share: float | None
    pairs: int


def win_rate(leads: np.ndarray) -> Rate:
    """How often the side with more of something is the chosen one, among the pairs whose sides differ in it."""
    differing = int(np.count_nonzero(leads))
    return Rate(share=int((leads > 0).sum()) / differing if differing else None, pairs=differing)


def sample_by_hash(hashes: np.ndarray, among: np.ndarray, count: int) -> np.ndarray:
    """The positions of the `count` lowest hashes in the mask: a random sample that new data changes little."""
    rows = np.flatnonzero(among)
    return rows[np.argsort(hashes[rows], kind="stable")[:count]]


def mask_of(rows: np.ndarray, size: int) -> np.ndarray:
    mask = np.zeros(size, bool)
    mask[rows] = True
    return mask


def wilson_interval(share: Any, count: Any, level: float = 0.95) -> tuple[Any, Any]:
    """For a share of `count` independent trials. Takes numbers or arrays."""
    from scipy.special import ndtri

    return _wilson(share, count, ndtri(0.5 + level / 2))


def _wilson(share: Any, count: Any, z: float) -> tuple[Any, Any]:
    centre = (share + z**2 / (2 * count)) / (1 + z**2 / count)
    reach = z * np.sqrt(share * (1 - share) / count + z**2 / (4 * count**2)) / (1 + z**2 / count)
    return centre - reach, centre + reach


@dataclass(frozen=True)
class ClusteredMean:
    mean: float
    variance: float
    # Kish's effective numbers: unequal weights, and clusters of unequal size, count for less.
    items: float
    clusters: float
    # Satterthwaite's degrees of freedom: a variance that rests on a few large clusters is itself unsure.
    freedom: float

    @classmethod
    def of(cls, values: np.ndarray, clusters: np.ndarray, weights: np.ndarray | None = None) -> "ClusteredMean":
        weights = np.ones(len(values)) if weights is None else weights
        mean = float(np.average(values, weights=weights))
        weights = weights / weights.sum()
        cluster_of = np.unique(clusters, return_inverse=True)[1]
        shares, residuals = np.bincount(cluster_of, weights), np.bincount(cluster_of, weights * (values - mean))
        # A large cluster pulls the mean towards itself, which shrinks its residual.
        variance = float((residuals**2 / np.maximum(1 - shares, 1e-9)).sum())
        freedom = float((shares**2).sum() ** 2 / (shares**4).sum()) - 1
        return cls(mean, variance, 1 / float((weights**2).sum()), 1 / float((shares**2).sum()), freedom)

    def critical(self, level: float = 0.95) -> float:
        from scipy.special import stdtrit

        return float(stdtrit(max(1, self.freedom), 0.5 + level / 2))

    def share_interval(self, level: float = 0.95) -> list[float]:
        """For values of 0 and 1: Wilson's interval on the number of independent items that would vary as much."""
        spread = self.mean * (1 - self.mean)
        count = spread / self.variance if self.variance > 1e-15 else self.clusters
        low, high = _wilson(self.mean, min(count, self.items), self.critical(level))
        return [max(0.0, min(self.mean, float(low))), min(1.0, max(self.mean, float(high)))]

    @property
    def difference_variance(self) -> float:
        """With one imagined disagreement added, so that a few agreeing pairs do not look like certainty."""
        return self.variance + 1 / (self.items * self.clusters)

    def unseen_share(self, level: float = 0.95) -> float:
        """The share of prompts on which one model could fail outright without any of them being in the sample."""
        return float(wilson_interval(0, self.clusters, level)[1])

    def difference_interval(self, level: float = 0.95) -> list[float]:
        """For values of -1, 0 and 1. The variance knows only the prompts seen, so the unseen share is added to it."""
        reach = math.hypot(self.critical(level) * self.difference_variance**0.5, self.unseen_share(level))
        return [max(-1.0, self.mean - reach), min(1.0, self.mean + reach)]
