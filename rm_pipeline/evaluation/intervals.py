"""Confidence intervals."""

from typing import Any

import numpy as np


def wilson_interval(share: Any, count: Any, level: float = 0.95) -> tuple[Any, Any]:
    """For a share of `count` independent trials. Takes numbers or arrays."""
    from scipy.special import ndtri

    z = ndtri(0.5 + level / 2)
    centre = (share + z**2 / (2 * count)) / (1 + z**2 / count)
    reach = z * np.sqrt(share * (1 - share) / count + z**2 / (4 * count**2)) / (1 + z**2 / count)
    return centre - reach, centre + reach
