"""For TRL: `GRPOTrainer(..., reward_funcs=trl_reward("guarded"))`."""

from collections.abc import Sequence
from typing import Any

from rm_pipeline.rewards.api import REWARDS, rewards_named
from rm_pipeline.rewards.arguments import length_bounds, split_keywords
from rm_pipeline.trainers import settings_with, with_ranker


def trl_reward(name: str = "guarded", **settings: Any) -> "TrlReward":
    """`name` is guarded or rules. Keywords and bounds come from the dataset's keywords, min_len and max_len columns."""
    if name not in REWARDS:
        raise ValueError(f"There is no reward named {name!r}. Choose {' or '.join(REWARDS)}.")
    if settings.get("ranker") and name != "guarded":
        raise ValueError("A ranker ranks what the guard lets through. Choose guarded.")
    return TrlReward(name, settings_with(settings))


class TrlReward:
    """Holds no model, so it pickles small. The embedder and any ranker load once per process."""

    def __init__(self, name: str, settings: Any) -> None:
        self._name, self._settings = name, settings
        self.__name__ = f"{name}_reward"

    def __call__(self, completions: Sequence[Any], **columns: Any) -> list[float]:
        settings, blank = self._settings, [None] * len(completions)
        shortest = length_bounds(columns.get("min_len", blank), settings.min_len)
        longest = length_bounds(columns.get("max_len", blank), settings.max_len)
        rows, prompts = columns.get("keywords", blank), columns.get("prompts")
        keywords = [split_keywords(row) if isinstance(row, str) else row for row in rows]
        scores = rewards_named(
            self._name, completions, shortest, longest, settings.weights, keywords, settings, prompts
        )
        scores = with_ranker(self._name, scores, prompts or blank, completions, settings)
        if (log_metric := columns.get("log_metric")) and completions:
            for part, values in list(scores.items())[1:]:
                log_metric(f"rewards/{self.__name__}/{part.removesuffix('_rewards')}", sum(values) / len(values))
        return scores["rewards"]
