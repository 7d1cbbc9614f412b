"""Takes out of a judge's margins what the replies' lengths explain.

`lengths` has two rows: the chosen replies' and the rejected ones'.
"""

import numpy as np


def length_lead(lengths: np.ndarray) -> np.ndarray:
    """From -1 to 1, and levelling off once one reply is twice as long as the other."""
    return np.tanh(2 * np.subtract(*np.log1p(lengths)))


def without_length(margins: np.ndarray, lengths: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """By a regression on the two lengths within each group of pairs. NaN stays NaN.

    It has an intercept, so a judge keeps its due where the better reply happens to be the longer one.
    """
    known = ~np.isnan(margins)
    gaps, ratios = np.subtract(*lengths), np.subtract(*np.log1p(lengths))
    terms = np.array([np.ones(len(gaps)), length_lead(lengths), ratios, gaps / (np.abs(gaps).mean() + 1)]) * known
    products = np.array([[np.bincount(groups, row * other) for other in terms] for row in terms])
    targets = np.array([np.bincount(groups, row * np.nan_to_num(margins)) for row in terms])
    # The penalty leaves the intercept free, which settles a group whose lengths do not vary.
    slopes = np.linalg.solve(products.T + np.diag([1e-9, 0.5, 0.5, 0.5]), targets.T[..., None])[..., 0]
    return margins - sum(slopes[groups, number] * terms[number] for number in range(1, len(terms)))
