"""What the difference between two models' wins allows us to say, and whether that passes the gate."""

import math
from typing import NamedTuple

import numpy as np

from rm_pipeline.evaluation.comparison.records import Comparison, Difference, GroupDifference, Shortfall, Verdict
from rm_pipeline.settings import EvaluationSettings
from rm_pipeline.statistics import ClusteredMean
from rm_pipeline.wording import count_of

# The normal quantile for 80% power.
POWER = 0.8416
SMALLEST_DIFFERENCE_OF_INTEREST = 0.01
FEWEST_PAIRS = 30
# The chance of naming any group as surely worse when none is.
FALSE_ALARMS = 0.05
NO_MODEL = "No model was named, so there is no verdict. Name one with --server-url, or train one with --base-model."


class Group(NamedTuple):
    found: GroupDifference
    estimate: ClusteredMean


def judge(
    wins: np.ndarray, rival_wins: np.ndarray, clusters: np.ndarray, fewest: int = 0
) -> tuple[Difference, ClusteredMean]:
    estimate, pairs = ClusteredMean.of(wins.astype(int) - rival_wins, clusters), len(wins)
    low, high = estimate.difference_interval()
    verdict: Verdict = "inconclusive"
    if pairs >= fewest and (low > 0 or high < 0):
        verdict = "better" if low > 0 else "worse"
    found = Difference(
        pairs=pairs,
        candidate_accuracy=float(wins.mean()),
        incumbent_accuracy=float(rival_wins.mean()),
        difference=estimate.mean,
        interval=[low, high],
        verdict=verdict,
        pairs_to_settle=max(_pairs_needed(estimate, pairs), fewest) if verdict == "inconclusive" else None,
    )
    return found, estimate


def _pairs_needed(estimate: ClusteredMean, pairs: int) -> int:
    size = max(abs(estimate.mean), SMALLEST_DIFFERENCE_OF_INTEREST)
    for_noise = estimate.difference_variance * ((estimate.critical() + POWER) / size) ** 2
    return max(math.ceil(pairs * max(for_noise, estimate.unseen_share() / size)), pairs + 1)


def surely_worse(groups: list[Group]) -> list[GroupDifference]:
    """The groups that still lose once Bonferroni's rule allows for their number, the largest loss first."""
    level = max(0.95, 1 - 2 * FALSE_ALARMS / max(1, len(groups)))
    losers = [group.found for group in groups if group.estimate.difference_interval(level)[1] < 0]
    return sorted(losers, key=lambda found: found.difference)


def surest_drop(groups: list[Group]) -> GroupDifference | None:
    """By standard errors, not by points: the smallest groups always stray furthest. None if no group lost."""
    losers = [group for group in groups if group.estimate.mean < 0]
    if not losers:
        return None
    return min(losers, key=lambda group: group.estimate.mean / group.estimate.difference_variance**0.5).found


def unmet_requirement(found: Comparison, settings: EvaluationSettings) -> str | None:
    cause = shortfall(found, settings)
    return None if cause is None else f"--require {settings.require} is not met. {cause}"


def cause_of_shortfall(found: Comparison, settings: EvaluationSettings) -> Shortfall | None:
    if settings.require == "nothing":
        return None
    if found.interval is None or found.pairs < FEWEST_PAIRS:
        return "few_pairs"
    if found.coverage < settings.min_coverage:
        return "coverage"
    if settings.require == "better":
        return None if found.verdict == "better" else "not_better"
    return None if found.interval[0] > -settings.margin else "margin"


def shortfall(found: Comparison, settings: EvaluationSettings) -> str | None:
    cause = cause_of_shortfall(found, settings)
    if cause == "coverage":
        return f"Only {found.coverage:.1%} of the pairs were scored, which is below --min-coverage."
    if cause == "margin" and found.interval:
        return (
            f"{found.candidate} may be {-100 * found.interval[0]:.1f} points worse, and --margin allows "
            f"{100 * settings.margin:g}. {found.sentence}"
        )
    return cause and found.sentence


def sentence(found: Comparison) -> str:
    candidate, incumbent = found.candidate, found.incumbent
    if incumbent is None:
        return f"There is no second model to compare {candidate} with."
    if found.interval is None or found.difference is None:
        return (
            f"{candidate} and {incumbent} cannot be compared: there is no held-out pair. "
            "Add data, or give --judge-on all if neither model was trained on these pairs."
        )
    claim = f"{candidate} is {found.verdict} than {incumbent}"
    if found.verdict == "inconclusive":
        claim = f"{candidate} and {incumbent} cannot be told apart"
    low, high = (100 * bound for bound in found.interval)
    pairs = count_of(found.pairs, "holdout pair" if found.judged_on == "holdout" else "pair")
    parts = [
        f"{claim}: {found.candidate_accuracy:.1%} against {found.incumbent_accuracy:.1%} on the {pairs} "
        f"that both scored ({100 * found.difference:+.1f} points, 95% interval {low:+.1f} to {high:+.1f})."
    ]
    if found.pairs < FEWEST_PAIRS:
        parts.append(f"It takes {FEWEST_PAIRS} pairs for a verdict.")
    elif found.pairs_to_settle:
        parts.append(f"About {found.pairs_to_settle:,} pairs would settle it.")
    if sure := weak_spots(found):
        parts.append(sure)
    elif found.surest_drop and found.pairs >= FEWEST_PAIRS:
        parts.append(f"No file or subset is surely worse. The clearest drop is on {_described(found.surest_drop)}.")
    return " ".join(parts)


def weak_spots(found: Comparison) -> str | None:
    if not found.surely_worse:
        return None
    return f"{found.candidate} is surely worse on {', '.join(map(_described, found.surely_worse))}."


def _described(group: GroupDifference) -> str:
    return f"{group.kind} {group.name} ({100 * group.difference:+.1f} points on {count_of(group.pairs, 'pair')})"
