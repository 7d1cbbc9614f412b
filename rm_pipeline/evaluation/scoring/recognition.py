"""Whose saved scores a server may reuse. Two checkpoints can agree on every probe, so the user's own texts decide."""

import math
import uuid
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from rm_pipeline.evaluation.scoring.identity import Fingerprint
from rm_pipeline.storage.files import read_json, write_json
from rm_pipeline.storage.score_cache import open_scores

FLOAT_NOISE = 1e-5
# A server that names its model may answer from memory, and so hide how much half precision moves a score between
# batches. This share of the scores' standard deviation is allowed for that.
HIDDEN_NOISE = 0.1
CONFIDENCE = 0.95

# Scores the texts at these places in the sample, in batches of that order.
Ask = Callable[[np.ndarray], np.ndarray]


def share_that_can_be_missed(checked: int, total: int) -> float:
    """A change in a larger share of the scores is found at least 95% of the time."""
    return 0.0 if checked >= total else 1 - (1 - CONFIDENCE) ** (1 / checked)


class Lookalikes:
    """The checkpoints seen so far that share a fingerprint, oldest first, each with the identity that it claimed."""

    def __init__(self, family: str, fingerprint: Fingerprint, claim: str | None, cache: Path) -> None:
        self._fingerprint, self._claim, self._cache = fingerprint, claim, cache
        self._path = cache / "scores" / f"server-{family}.lookalikes.json"
        version_1 = read_json(cache / "scores" / f"server-{family}.names.json") or {}
        self._claims: dict[str, str | None] = read_json(self._path) or dict.fromkeys([*version_1.values(), family])
        self._refuted: set[str] = set()

    def recognise(self, keys: Sequence[bytes], ask: Ask) -> str:
        """The identity whose saved scores of these texts the server gives again, or else a new one."""
        possible = [name for name, claim in self._claims.items() if claim in (None, self._claim)]
        saved = {name: self._saved(name, keys) for name in possible if name not in self._refuted}
        gaps, tolerance = self._compare(saved, len(keys), ask)
        refuted = {name for name, gap in gaps.items() if (gap > tolerance).any()}
        self._refuted |= refuted
        # Once one is refuted, the checkpoint is known to have changed, and sharing no text with another proves nothing.
        matches = {name: len(gap) for name, gap in gaps.items() if name not in refuted and (len(gap) or not refuted)}
        identity = max(reversed(matches), key=matches.__getitem__, default=uuid.uuid4().hex[:16])
        self._claims.pop(identity, None)
        self._claims[identity] = self._claim
        write_json(self._path, self._claims)
        return identity

    def _saved(self, identity: str, keys: Sequence[bytes]) -> np.ndarray:
        with open_scores(self._cache, f"server-{identity}") as scores:
            known = scores.get(keys)
        return np.array([known.get(key, math.nan) for key in keys])

    def _compare(self, saved: dict[str, np.ndarray], count: int, ask: Ask) -> tuple[dict[str, np.ndarray], float]:
        """How far each identity's saved scores are from fresh ones, and how far noise alone can take them."""
        places = np.flatnonzero(~np.isnan(np.reshape(list(saved.values()), (len(saved), count))).all(axis=0))
        fresh = ask(places)
        gaps = {name: _known(np.abs(scores[places] - fresh)) for name, scores in saved.items()}
        if not len(known := _known(fresh)):
            return gaps, 0.0
        tolerance = max(
            FLOAT_NOISE * float(np.median(np.abs(known))),
            8 * self._fingerprint.repeat_gap,
            2 * self._fingerprint.batch_gap,
            HIDDEN_NOISE * float(known.std()) if self._claim else 0,
        )
        if all((gap > tolerance).any() for gap in gaps.values() if len(gap)):
            # Five probes say little about noise. Before paying for everything again, measure it on these texts.
            order = np.random.default_rng().permutation(len(places))
            noise = _known(np.abs(ask(places[order]) - fresh[order]))
            tolerance = max(tolerance, 4 * float(noise.max(initial=0)))
        return gaps, tolerance


def _known(values: np.ndarray) -> np.ndarray:
    return values[~np.isnan(values)]
