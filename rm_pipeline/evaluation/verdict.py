"""What the difference between two models' wins allows us to say, and whether that passes the gate."""

import math

import numpy as np

from rm_pipeline.evaluation.intervals import ClusteredMean
from rm_pipeline.settings import EvaluationSettings
from rm_pipeline.storage.workspace import Facts

# The normal quantile for 80% power.
POWER = 0.8416
SMALLEST_DIFFERENCE_OF_INTEREST = 0.01
FEWEST_PAIRS = 30
# The chance of naming any group as surely worse when none is.
FALSE_ALARMS = 0.05
NO_MODEL = "No model was named, so there is no verdict. Name one with --server-url."
NO_PAIRS = {"pairs": 0, "verdict": "inconclusive"} | dict.fromkeys(
    ("candidate_accuracy", "incumbent_accuracy", "difference", "interval", "pairs_to_settle")
)


def judge(estimate: ClusteredMean, pairs: int, fewest: int = 0) -> Facts:
    low, high = estimate.difference_interval()
    found = {"difference": estimate.mean, "interval": [low, high]}
    if (low > 0 or high < 0) and pairs >= fewest:
        return found | {"verdict": "better" if low > 0 else "worse", "pairs_to_settle": None}
    size = max(abs(estimate.mean), SMALLEST_DIFFERENCE_OF_INTEREST)
    for_noise = estimate.difference_variance * ((estimate.critical() + POWER) / size) ** 2
    needed = pairs * max(for_noise, estimate.unseen_share() / size)
    return found | {"verdict": "inconclusive", "pairs_to_settle": max(math.ceil(needed), fewest, pairs + 1)}


def surely_worse(groups: list[tuple[Facts, ClusteredMean]]) -> list[Facts]:
    """The groups that still lose once Bonferroni's rule allows for their number, the largest loss first."""
    level = max(0.95, 1 - 2 * FALSE_ALARMS / max(1, len(groups)))
    found = [group for group, estimate in groups if estimate.difference_interval(level)[1] < 0]
    return sorted(found, key=lambda group: group["difference"])


def surest_drop(groups: list[tuple[Facts, ClusteredMean]]) -> Facts | None:
    """By standard errors, not by points: the smallest groups always stray furthest. None if no group lost."""
    losers = [(group, estimate) for group, estimate in groups if estimate.mean < 0]
    errors = [estimate.mean / estimate.difference_variance**0.5 for _, estimate in losers]
    return losers[int(np.argmin(errors))][0] if losers else None


def unmet_requirement(facts: Facts, settings: EvaluationSettings) -> str | None:
    if settings.require == "nothing":
        return None
    if facts["verdict"] is None or facts["pairs"] < FEWEST_PAIRS:
        cause = facts["sentence"]
    elif facts["coverage"] < settings.min_coverage:
        cause = f"Only {facts['coverage']:.1%} of the pairs were scored, which is below --min-coverage."
    elif settings.require == "better":
        if facts["verdict"] == "better":
            return None
        cause = facts["sentence"]
    elif facts["interval"][0] > -settings.margin:
        return None
    else:
        cause = (
            f"{facts['candidate']} may be {-100 * facts['interval'][0]:.1f} points worse, and --margin allows "
            f"{100 * settings.margin:g}. {facts['sentence']}"
        )
    return f"--require {settings.require} is not met. {cause}"


def sentence(facts: Facts) -> str:
    candidate, incumbent = facts["candidate"], facts["incumbent"]
    if incumbent is None:
        return f"There is no second model to compare {candidate} with."
    if not facts["pairs"]:
        return (
            f"{candidate} and {incumbent} cannot be compared: there is no held-out pair. "
            "Add data, or give --judge-on all if neither model was trained on these pairs."
        )
    is_open = facts["verdict"] == "inconclusive"
    claim = f"{candidate} and {incumbent} cannot be told apart"
    if not is_open:
        claim = f"{candidate} is {facts['verdict']} than {incumbent}"
    low, high = (100 * bound for bound in facts["interval"])
    pairs = count_of(facts["pairs"], "holdout pair" if facts["judged_on"] == "holdout" else "pair")
    parts = [
        f"{claim}: {facts['candidate_accuracy']:.1%} against {facts['incumbent_accuracy']:.1%} on the {pairs} "
        f"that both scored ({100 * facts['difference']:+.1f} points, 95% interval {low:+.1f} to {high:+.1f})."
    ]
    if facts["pairs"] < FEWEST_PAIRS:
        parts.append(f"It takes {FEWEST_PAIRS} pairs for a verdict.")
    elif is_open:
        parts.append(f"About {facts['pairs_to_settle']:,} pairs would settle it.")
    return " ".join(filter(None, [*parts, weak_spots(facts) or unsure_drop(facts)]))


def weak_spots(facts: Facts) -> str | None:
    if not facts.get("surely_worse"):
        return None
    return f"{facts['candidate']} is surely worse on {', '.join(map(described_drop, facts['surely_worse']))}."


def unsure_drop(facts: Facts) -> str | None:
    """Where no group is surely worse, the one to look at first."""
    if not facts["surest_drop"] or facts["pairs"] < FEWEST_PAIRS:
        return None
    return f"No file or subset is surely worse. The clearest drop is on {described_drop(facts['surest_drop'])}."


def described_drop(group: Facts) -> str:
    pairs = count_of(group["pairs"], "pair")
    return f"{group['kind']} {group['name']} ({100 * group['difference']:+.1f} points on {pairs})"


def count_of(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
