import warnings
from pathlib import Path

import numpy as np
import pytest

from rm_pipeline.orchestration.metadata import image
from rm_pipeline.report.histogram import Histogram

RANDOM = np.random.default_rng(0)


def test_a_long_tail_does_not_squeeze_the_rest():
    histogram = Histogram.of(np.append(RANDOM.integers(0, 200, 1000), 1_000_000), 190)
    assert np.count_nonzero(histogram.kept) > 25
    assert histogram.kept.sum() + histogram.dropped.sum() == 1001


@pytest.mark.parametrize("gaps", [np.zeros(1, int), RANDOM.integers(0, 48, 100), RANDOM.geometric(0.01, 5000)])
def test_it_draws_without_missing_glyphs_and_fits_inline(gaps):
    histogram = Histogram.of(gaps, np.quantile(gaps, 0.95))
    with warnings.catch_warnings(action="error", category=UserWarning):
        assert histogram.plot(0.95).startswith(b"\x89PNG")
    (path := Path("thumbnail.png")).write_bytes(histogram.thumbnail())
    assert len(image(path, "x" * 90).value) < 1000
