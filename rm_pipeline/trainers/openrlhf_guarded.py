"""OpenRLHF imports this file when its path is the remote reward model's URL."""

from functools import partial

from rm_pipeline.trainers import openrlhf_rules

reward_func = partial(openrlhf_rules.reward_func, reward="guarded")
