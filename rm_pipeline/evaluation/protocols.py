"""What each kind of server expects, and where its answer holds the raw score."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Protocol:
    path: str
    # From the texts, and whether a chat template has already given them their special tokens.
    request: Callable[[list[str], bool], dict[str, Any]]
    scores: Callable[[Any], list[Any]]
    max_batch: int = sys.maxsize


PROTOCOLS = {
    "openrlhf": Protocol(
        "/get_reward",
        lambda texts, _: {"query": texts, "prompts": None},
        lambda answer: answer.get("rewards") or answer["scores"],
    ),
}
