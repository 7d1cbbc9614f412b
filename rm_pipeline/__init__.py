"""Preference data and reward-model tooling. Trainers import this module, so it loads neither Dagster nor torch."""

from rm_pipeline.rewards.api import compute_rewards, guarded_rewards
from rm_pipeline.trainers.grpo import trl_reward

__all__ = ["compute_rewards", "guarded_rewards", "trl_reward"]
