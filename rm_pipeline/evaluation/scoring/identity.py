"""Which model answers at a URL. Checkpoints change behind one address, so only its scores can tell."""

import math
import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from rm_pipeline.errors import PipelineError
from rm_pipeline.evaluation.endpoints import Endpoint
from rm_pipeline.evaluation.scoring.client import ModelChanged, RewardClient
from rm_pipeline.storage.files import read_json, write_json
from rm_pipeline.storage.hashing import digest, text_key

PROBES = (
    "Water boils at 100 degrees Celsius at sea level.",
    "<think>先看题意，再给结论。</think>:长江是中国最长的河流，全长约六千三百公里。",
    "idk, whatever lol",
    "def double(x):\n    return 2 * x\n\n这个函数返回输入的两倍。",
    # Long, because one checkpoint under two length limits scores long texts differently.
    " ".join(f"Step {number}: 检查第{number}项。" for number in range(300)),
)


# Noise up to this share of the spread of the probes' scores still lets a model be recognised.
RECOGNISABLE_NOISE = 0.02

Scores = list[float | None]


@dataclass(frozen=True)
class Fingerprint:
    texts: tuple[str, ...]
    scores: Scores
    # The largest change in a score when the text is sent again, and when it is sent in a batch.
    repeat_gap: float
    batch_gap: float

    @property
    def slight_noise(self) -> float:
        known = [score for score in self.scores if score is not None]
        return RECOGNISABLE_NOISE * (max(known) - min(known))


def take_fingerprint(client: RewardClient, data_texts: Sequence[str]) -> Fingerprint:
    """Each text goes alone, so that batching cannot move its score."""
    texts: tuple[str, ...] = PROBES
    scores = _alone(client, texts)
    if len(set(scores) - {None}) < 2:  # The fixed texts would not tell this model from another.
        texts, scores = (*texts, *data_texts), scores + _alone(client, data_texts)
    if set(scores) == {None}:
        raise PipelineError(
            f"The reward server at {client.endpoint.shown_url} scores no text at all: "
            f"{client.unscored_causes.most_common(1)[0][0]}. Check the server and --protocol."
        )
    usable, alone = zip(
        *((text, score) for text, score in zip(texts, scores, strict=True) if score is not None), strict=True
    )
    gaps = _gap(alone, _alone(client, usable)), _gap(alone, _known(client.score(usable)))
    client.unscored_causes.clear()
    return Fingerprint(texts, scores, *gaps)


def check_same_model(client: RewardClient, before: Fingerprint, *, briefly: bool = False) -> None:
    """On the probes that were scored before or, `briefly`, on the last short one."""
    probes = [(text, score) for text, score in zip(before.texts, before.scores, strict=True) if score is not None]
    texts, scores = zip(
        *([probe for probe in probes if len(probe[0]) < 1000][-1:] or probes) if briefly else probes, strict=True
    )
    # On a shared server, other people's requests join our batches.
    if _gap(scores, _alone(client, texts)) > max(8 * before.repeat_gap, min(2 * before.batch_gap, before.slight_noise)):
        raise ModelChanged


def score_key(text: str, endpoint: Endpoint) -> bytes:
    """A text that the server may have cut is saved with the limit, so that raising the limit scores it again."""
    limit = endpoint.server_max_length
    return text_key(f"{limit}\0{text}" if len(text) * 4 >= limit and len(text.encode()) >= limit else text)


def identity_of(fingerprint: Fingerprint, revision: str | None, cache: Path) -> str:
    """A name for the models that have this fingerprint. One too noisy to recognise gets a new name each time."""
    exact = digest(fingerprint.texts, fingerprint.scores, revision)[:16]
    if not fingerprint.repeat_gap:
        return exact
    tolerance = 4 * fingerprint.repeat_gap
    if tolerance > fingerprint.slight_noise and not revision:
        return uuid.uuid4().hex[:16]
    folder = cache / "scores" / f"noisy-{digest(fingerprint.texts, revision)}"
    for path in sorted(folder.glob("*.json")):
        if (scores := read_json(path)) and _gap(fingerprint.scores, scores) <= tolerance:
            return path.stem
    write_json(folder / f"{exact}.json", fingerprint.scores)
    return exact


def _alone(client: RewardClient, texts: Sequence[str]) -> Scores:
    return _known([client.score([text])[0] for text in texts])


def _known(scores: list[float]) -> Scores:
    return [None if math.isnan(score) else score for score in scores]


def _gap(first: Sequence[float | None], second: Sequence[float | None]) -> float:
    return max((abs(a - b) for a, b in zip(first, second, strict=True) if a is not None and b is not None), default=0.0)
