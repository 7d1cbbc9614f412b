"""The 95% intervals must hold the truth about 95% of the time, also when pairs share prompts."""

import numpy as np
import pytest

from rm_pipeline.statistics import ClusteredMean, wilson_interval

TRIALS = 1500
DESIGNS = {
    "one pair per prompt": lambda random: np.ones(200, int),
    "ten pairs per prompt": lambda random: np.full(60, 10),
    "uneven prompts": lambda random: random.geometric(0.15, 80),
    "few prompts": lambda random: np.full(15, 8),
}


def coverage(design, accuracy, covers):
    random = np.random.default_rng(0)
    hits = 0
    for _ in range(TRIALS):
        sizes = DESIGNS[design](random)
        clusters = np.arange(len(sizes)).repeat(sizes)

        def outcomes(mean, sizes=sizes, clusters=clusters):
            return random.random(len(clusters)) < random.beta(2 * mean, 2 * (1 - mean), len(sizes))[clusters]

        hits += covers(outcomes, clusters, accuracy)
    return hits / TRIALS


@pytest.mark.parametrize("design", DESIGNS)
@pytest.mark.parametrize("accuracy", [0.6, 0.85])
def test_accuracy_intervals_cover(design, accuracy):
    def covers(outcomes, clusters, truth):
        low, high = ClusteredMean.of(outcomes(truth), clusters).share_interval()
        return low <= truth <= high

    assert 0.93 <= coverage(design, accuracy, covers) <= 0.975


@pytest.mark.parametrize("design", DESIGNS)
def test_difference_intervals_cover(design):
    def covers(outcomes, clusters, truth):
        low, high = ClusteredMean.of(
            outcomes(truth).astype(int) - outcomes(truth - 0.05), clusters
        ).difference_interval()
        return low <= 0.05 <= high

    assert coverage(design, 0.75, covers) >= 0.95


def test_ignoring_the_prompts_would_not_cover():
    def covers(outcomes, clusters, truth):
        low, high = wilson_interval(outcomes(truth).mean(), len(clusters))
        return low <= truth <= high

    assert coverage("ten pairs per prompt", 0.6, covers) < 0.8


def test_a_perfect_score_on_few_pairs_is_not_certainty():
    assert ClusteredMean.of(np.ones(9), np.arange(9)).share_interval()[0] < 0.7
    assert ClusteredMean.of(np.ones(3), np.arange(3)).difference_interval()[0] < 0
