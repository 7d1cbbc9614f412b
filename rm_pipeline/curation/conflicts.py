"""Labels that cannot all be right."""

from itertools import pairwise

import numpy as np

from rm_pipeline.curation.summary import OpposedFile
from rm_pipeline.models.ngrams import ngram_matrix
from rm_pipeline.pairs.duplicates import group_ids
from rm_pipeline.pairs.pair_set import SIDES, PairSet
from rm_pipeline.statistics import wilson_interval

PAIRS_PER_FILE, PAIRS_IN_ALL, FEWEST_PAIRS = 1000, 10_000, 20
OPPOSED_BELOW = 0.35


def blank_prompt_collisions(chosen: np.ndarray, reject: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Masks of the pairs that repeat another, and that contradict another, once prompts are gone."""
    group = group_ids(np.minimum(chosen, reject), np.maximum(chosen, reject))
    size, net = np.bincount(group)[group], np.bincount(group, np.where(chosen < reject, 1, -1))[group]
    opposed = np.abs(net) < size
    return (size > 1) & ~opposed, opposed


def in_cycles(prompt: np.ndarray, chosen: np.ndarray, reject: np.ndarray) -> np.ndarray:
    """A mask of the pairs on a cycle of one prompt's replies, such as A over B, B over C and C over A."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    winners, losers = np.split(group_ids(np.tile(prompt, 2), np.concatenate([chosen, reject])), 2)
    graph = coo_array((np.ones(len(prompt), bool), (winners, losers)), shape=(2 * len(prompt),) * 2)
    component = connected_components(graph, connection="strong")[1]
    return (component[winners] == component[losers]) & (winners != losers)


def opposed_files(pairs: PairSet) -> list[OpposedFile]:
    """Files whose labels go against what the other files prefer, as when two columns were swapped.

    A file's taste is the mean difference between the character n-grams of its chosen and its rejected replies.
    """
    from scipy.sparse import csr_array, vstack

    quota = min(PAIRS_PER_FILE, max(FEWEST_PAIRS, PAIRS_IN_ALL // len(pairs.sources)))
    sample, sizes = np.zeros(len(pairs), bool), {}
    for source in pairs.sources:
        if len(kept := source.start + np.flatnonzero(pairs.kept[source.positions])) >= FEWEST_PAIRS:
            sizes[source.name] = min(quota, len(kept))
            sample[kept[np.linspace(0, len(kept) - 1, sizes[source.name]).astype(int)]] = True
    if len(sizes) < 2:
        return []

    texts = [
        text
        for _, batch in pairs.batches(sample, SIDES)
        for pair in zip(*batch.to_pydict().values(), strict=True)
        for text in pair
    ]
    matrix = vstack(
        [ngram_matrix(texts[start : start + 2000], clip=160) for start in range(0, len(texts), 2000)], "csr"
    )
    differences = matrix[::2] - matrix[1::2]
    file_of = np.arange(len(sizes)).repeat(list(sizes.values()))
    tastes = csr_array((1 / np.bincount(file_of)[file_of], (file_of, np.arange(len(file_of))))) @ differences
    bounds = pairwise(np.cumsum([0, *sizes.values()]))
    own = np.concatenate([differences[a:b] @ tastes[[n]].toarray().ravel() for n, (a, b) in enumerate(bounds)])

    flagged, trusted, counts = [], np.ones(len(sizes), bool), np.bincount(file_of)
    while trusted.sum() > 1:
        margins = differences @ (trusted @ tastes) - own
        agreeing = np.bincount(file_of, (np.sign(margins.round(6)) + 1) / 2)
        opposed = (
            trusted & (agreeing < OPPOSED_BELOW * counts) & (wilson_interval(agreeing / counts, counts, 0.999)[1] < 0.5)
        )
        if not opposed.any():
            break
        # One swapped file makes the others look opposed too, so the worst goes first. Of two, either may be the one.
        worst = np.where(opposed, np.bincount(file_of, margins) / counts, np.inf).argmin()
        for number in np.flatnonzero(opposed) if trusted.sum() == 2 else [worst]:
            agreement = agreeing[number] / counts[number]
            flagged.append(OpposedFile(file=list(sizes)[number], agreement=agreement, pairs=int(counts[number])))
            trusted[number] = False
    return flagged
