"""The baseline out of fold: five linear models on its n-grams, each judging only the prompts that it never saw."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from rm_pipeline.execution.parallel import ordered_map
from rm_pipeline.models.ngrams import BITS, ngram_matrix
from rm_pipeline.pairs.cleaned_batches import HASHES
from rm_pipeline.pairs.excerpts import shortened
from rm_pipeline.pairs.pair_set import SIDES, PairSet, has_prompt
from rm_pipeline.storage.hashing import array_digest, mixed

FOLDS = 5
SCHEMA = pa.schema({f"fold_{fold}": pa.float32() for fold in range(FOLDS)})
CLIP = 160
PAIRS_AT_ONCE = 1024
RARE_BELOW = 3
# Least squares, stopped early, suffers less from flipped labels than logistic regression does, and is faster.
PENALTY, STEPS = 5, 6
LONG_REPLIES_TOKENS = 20


def folds_of(pairs: PairSet) -> np.ndarray:
    """Pairs share a fold if they share a prompt or two long replies, or a reply where they have no prompt."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    prompt, chosen, reject = map(pairs.column, HASHES)
    is_asked = has_prompt(pairs.index)
    is_long = pairs.column("chosen_tokens") + pairs.column("reject_tokens") >= LONG_REPLIES_TOKENS
    lower, higher = np.minimum(chosen, reject), np.maximum(chosen, reject)
    first = np.where(is_asked, prompt, lower)
    ends = [first, np.where(is_asked, prompt, higher), np.where(is_long, mixed(lower, higher), first)]
    names, nodes = np.unique(ends, return_inverse=True)
    starts, *stops = nodes.reshape(3, -1)
    links = coo_array((np.ones(2 * len(pairs), bool), (np.tile(starts, 2), np.concatenate(stops))), (len(names),) * 2)
    groups = connected_components(links, directed=False)[1]
    group_names = names[np.unique(groups, return_index=True)[1]]
    return (mixed(group_names) % np.uint64(FOLDS)).astype(np.int8)[groups[starts]]


def even_sample(pairs: PairSet, most: int) -> np.ndarray:
    """The positions of kept pairs, as evenly from all files as their sizes allow."""
    kept = np.flatnonzero(pairs.kept)
    keys, files = pairs.column("pair_key")[kept], pairs.file_numbers[kept]
    ordered = np.lexsort((keys, files))
    turns = np.empty(len(kept), int)
    turns[ordered] = np.arange(len(kept)) - np.searchsorted(files, files)
    return np.sort(kept[np.lexsort((keys, turns))[:most]])


@dataclass(frozen=True)
class Features:
    """A pair as a row of unit length: the chosen reply's n-grams less the other's, with rare ones weighted up."""

    ngram_weights: np.ndarray

    @classmethod
    def fit(cls, batches: Iterable[pa.RecordBatch]) -> tuple["Features", Any]:
        """With the rows of these pairs."""
        from scipy.sparse import vstack

        texts = pa.Table.from_batches(map(_clipped, batches)).combine_chunks()
        parts = list(ordered_map(_differences, texts.to_batches(PAIRS_AT_ONCE)))
        counts = sum(np.bincount(part.indices, minlength=1 << BITS) for part in parts)
        rarity = np.sqrt(np.log((len(texts) + 2) / (counts + 1)))
        features = cls(np.where(counts < RARE_BELOW, 0, rarity).astype(np.float32))
        return features, vstack(list(map(features._weighted, parts)), "csr")

    def of(self, batch: pa.RecordBatch) -> Any:
        return self._weighted(_differences(_clipped(batch)))

    def _weighted(self, rows: Any) -> Any:
        from sklearn.preprocessing import normalize

        rows.data *= self.ngram_weights[rows.indices]
        return normalize(rows, copy=False)


@dataclass(frozen=True)
class Judge:
    features: Features
    # A column per fold.
    weights: np.ndarray

    @classmethod
    def fit(cls, features: Features, rows: Any, signs: np.ndarray, folds: np.ndarray) -> "Judge":
        """A sign of -1 says that the rejected reply is to be taken for the better one."""
        from scipy.sparse.linalg import LinearOperator, lsqr

        def without(fold: int) -> np.ndarray:
            seen = folds != fold
            others = LinearOperator(
                rows.shape,
                matvec=lambda weights: rows @ weights.astype(np.float32) * seen,
                rmatvec=lambda errors: (errors * seen).astype(np.float32) @ rows,
                dtype=np.float32,
            )
            return lsqr(others, (signs * seen).astype(np.float32), PENALTY**0.5, iter_lim=STEPS)[0]

        return cls(features, np.column_stack(list(ordered_map(without, range(FOLDS)))).astype(np.float32))

    @property
    def fingerprint(self) -> list[str]:
        return [array_digest(self.features.ngram_weights), array_digest(self.weights)]

    def __call__(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        """Each fold's margin for the chosen reply."""
        return pa.record_batch(list((self.features.of(batch) @ self.weights).T), SCHEMA)


def _clipped(batch: pa.RecordBatch) -> pa.RecordBatch:
    """To the ends that the judge reads, before they become Python texts."""
    return pa.record_batch({side: shortened(batch[side], CLIP // 2, CLIP // 2, gap="") for side in SIDES})


def _differences(texts: pa.RecordBatch) -> Any:
    chosen, reject = (ngram_matrix(texts[side].to_pylist(), CLIP) for side in SIDES)
    return chosen - reject
