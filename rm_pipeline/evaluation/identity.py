"""Which model answers at a URL. Checkpoints change behind one address, so only its scores can tell."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from rm_pipeline.errors import PipelineError
from rm_pipeline.evaluation.client import RewardClient
from rm_pipeline.storage.hashing import digest

PROBES = (
    "Water boils at 100 degrees Celsius at sea level.",
    "<think>先看题意，再给结论。</think>:长江是中国最长的河流，全长约六千三百公里。",
    "idk, whatever lol",
    "def double(x):\n    return 2 * x\n\n这个函数返回输入的两倍。",
    # Long, because one checkpoint under two length limits scores long texts differently.
    " ".join(f"Step {number}: 检查第{number}项。" for number in range(300)),
)


@dataclass(frozen=True)
class Fingerprint:
    texts: tuple[str, ...]
    scores: tuple[float | None, ...]

    @property
    def identity(self) -> str:
        return digest(self.texts, self.scores)[:16]


def take_fingerprint(client: RewardClient, data_texts: Sequence[str]) -> Fingerprint:
    """Each text goes alone, so that batching cannot move its score."""
    fingerprint = _probe(client, PROBES)
    if len(set(fingerprint.scores) - {None}) < 2:  # The fixed texts would not tell this model from another.
        fingerprint = _probe(client, (*PROBES, *data_texts))
    if set(fingerprint.scores) == {None}:
        raise PipelineError(
            f"The reward server at {client.endpoint.shown_url} scores no text at all: "
            f"{client.unscored_causes.most_common(1)[0][0]}. Check the server and --protocol."
        )
    client.unscored_causes.clear()
    return fingerprint


def is_same_model(client: RewardClient, before: Fingerprint) -> bool:
    causes = client.unscored_causes.copy()
    after = _probe(client, before.texts)
    client.unscored_causes = causes
    return after == before


def _probe(client: RewardClient, texts: tuple[str, ...]) -> Fingerprint:
    scores = (client.score([text])[0] for text in texts)
    return Fingerprint(texts, tuple(None if math.isnan(score) else score for score in scores))
