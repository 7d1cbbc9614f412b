"""Scores a stream of texts: each distinct one once, in batches of like length, saved as the answers arrive."""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import numpy as np

from rm_pipeline.errors import PipelineError
from rm_pipeline.evaluation.client import RewardClient
from rm_pipeline.evaluation.endpoints import Endpoint
from rm_pipeline.evaluation.identity import (
    Fingerprint,
    ModelChanged,
    check_same_model,
    confirmed,
    identity_of,
    score_key,
    take_fingerprint,
)
from rm_pipeline.parallel import ordered_map, progress_bar
from rm_pipeline.storage.score_cache import ScoreCache, open_scores

# Texts are sorted within windows of this size, which bounds memory.
WINDOW_CHARACTERS = 32 << 20
# TEI takes 2 MB at most.
REQUEST_CHARACTERS = 500_000


def _byte_cost(byte: int) -> int:
    """What a byte adds in a typical BPE vocabulary. A word costs a token, and a Chinese character two thirds of one."""
    if byte < 0x80:
        return 1 if chr(byte).isalpha() else 20 if chr(byte).isdigit() else 15
    return 0 if byte < 0xC0 else 8 if byte < 0xE0 else 13 if byte < 0xF0 else 30


BYTE_COSTS = bytes(map(_byte_cost, range(256)))


@dataclass(frozen=True)
class Scored:
    scores: np.ndarray
    fingerprint: Fingerprint
    unscored_causes: dict[str, int]
    identity: str


def score_texts(endpoint: Endpoint, texts: Iterable[list[str]], total: int, cache: Path) -> Scored:
    windows = _windows(texts)
    first = next(windows)
    with closing(RewardClient(endpoint)) as client:
        fingerprint = take_fingerprint(client, list(dict.fromkeys(first))[:4])
        identity = confirmed(client, identity_of(fingerprint, endpoint.revision, cache), fingerprint, first, cache)
        scores = []
        with (
            open_scores(cache, f"server-{identity}") as saved,
            progress_bar(endpoint.name, total, "texts") as bar,
        ):
            for window in chain([first], windows):
                keys = [score_key(text, endpoint) for text in window]
                known = saved.get(keys)
                new = {key: text for key, text in zip(keys, window, strict=True) if key not in known}
                bar.update(len(window) - len(new))
                try:
                    known |= _send(client, fingerprint, new, saved, bar.update)
                    if new:
                        check_same_model(client, fingerprint)
                except ModelChanged:
                    saved.forget(new)
                    raise PipelineError(
                        f"The model at {endpoint.shown_url} changed during the evaluation, so its new scores were "
                        "discarded. Run again once the server stays on one checkpoint."
                    ) from None
                scores.append(np.fromiter(map(known.__getitem__, keys), float, len(keys)))
        return Scored(np.concatenate(scores), fingerprint, dict(client.unscored_causes.most_common(5)), identity)


def _send(
    client: RewardClient,
    fingerprint: Fingerprint,
    texts: dict[bytes, str],
    saved: ScoreCache,
    advance: Callable[[int], object],
) -> dict[bytes, float]:
    def send_batch(keys: list[bytes]) -> dict[bytes, float]:
        scores = dict(zip(keys, client.score([texts[key] for key in keys]), strict=True))
        is_trusted = True
        try:
            # After each batch, because a run that is cut short never reaches the full check.
            if client.endpoint.model is None:
                check_same_model(client, fingerprint, briefly=True)
        except ModelChanged:
            is_trusted = False
            raise
        finally:  # A server that has just gone down did still answer this batch.
            saved.put((key, score) for key, score in scores.items() if is_trusted and not math.isnan(score))
        advance(len(keys))
        return scores

    answers = ordered_map(send_batch, _batches(texts, client.batch_size), client.endpoint.concurrency)
    return {key: score for answer in answers for key, score in answer.items()}


def _batches(texts: dict[bytes, str], size: int) -> Iterator[list[bytes]]:
    """Servers pad a batch to its longest text, so like lengths save most of their work."""
    batch: list[bytes] = []
    characters = 0
    for key in sorted(texts, key=lambda key: estimated_tokens(texts[key])):
        if batch and (len(batch) == size or characters + len(texts[key]) > REQUEST_CHARACTERS):
            yield batch
            batch, characters = [], 0
        batch.append(key)
        characters += len(texts[key])
    if batch:
        yield batch


def estimated_tokens(text: str) -> int:
    """In twentieths of a token. It orders mixed Chinese and English far better than bytes or characters do."""
    return int(np.frombuffer(text.encode().translate(BYTE_COSTS), np.uint8).sum(dtype=np.int64))


def _windows(texts: Iterable[list[str]]) -> Iterator[list[str]]:
    window: list[str] = []
    characters = 0
    for some in texts:
        window += some
        characters += sum(map(len, some))
        if characters >= WINDOW_CHARACTERS:
            yield window
            window, characters = [], 0
    yield window
