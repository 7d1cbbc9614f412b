"""Preference data and reward-model tooling. Trainers import this module, so it loads neither Dagster nor torch."""

from rm_pipeline.rewards.api import compute_rewards

__all__ = ["compute_rewards"]
