"""Finds near-copies by MinHash, in time that grows with the number of texts and not with their pairs."""

from collections.abc import Sequence

import numpy as np

from rm_pipeline.curation.shingles import pieces

PERMUTATIONS = 128
BANDS = 32
LINKS_AT_ONCE = 100_000


def signatures(texts: list[bytes]) -> np.ndarray:
    """One row per text. The share of equal values in two rows estimates the texts' Jaccard similarity."""
    from rensa import RMinHash

    if not texts:
        return np.empty((0, PERMUTATIONS), np.uint8)
    matrix = RMinHash.digest_matrix_from_flat_token_hashes(*pieces(texts), PERMUTATIONS, 0)
    # One byte of each value is enough: two agree by chance only once in 256 times.
    return np.array(matrix.to_rows(), np.uint32).astype(np.uint8)


def find_links(
    parts: Sequence[np.ndarray], threshold: float, items: np.ndarray, groups: np.ndarray | None = None
) -> np.ndarray:
    """Rows of (later, earlier) for `items` that are alike in every part. An item is a row of signatures in each part.

    An item is compared with the first and the previous item of each of its buckets, so adding items at the end never
    changes the links among earlier ones. With `groups`, a hash for each row, only items of one group are compared.
    """
    count, rows = len(items), PERMUTATIONS // BANDS
    taken = rows if len(parts) == 1 else 2
    salts = np.uint64(0) if groups is None else groups[items]
    found = np.empty(0, np.int64)
    for band in range(BANDS):
        keys = np.zeros((count, 8), np.uint8)
        keys[:, : taken * len(parts)] = np.hstack([part[:, band * rows : band * rows + taken][items] for part in parts])
        buckets = keys.view(np.uint64).ravel() ^ salts
        order = np.argsort(buckets, kind="stable")
        ordered = buckets[order]
        follows = np.flatnonzero(ordered[1:] == ordered[:-1]) + 1
        firsts = np.searchsorted(ordered, ordered[follows])
        candidates = _new_links(np.tile(order[follows], 2) * count + order[np.append(firsts, follows - 1)], found)
        alike = [
            _alike(parts, items, some, threshold)
            for some in np.split(candidates, range(LINKS_AT_ONCE, len(candidates), LINKS_AT_ONCE))
        ]
        # The stable sort merges sorted runs in one pass.
        found = np.sort(np.concatenate([found, *alike]), kind="stable")
    return items[np.column_stack(np.divmod(found, max(1, count)))]


def _new_links(links: np.ndarray, found: np.ndarray) -> np.ndarray:
    """As `np.setdiff1d`, which would go through all of `found` again for every band."""
    links = np.sort(links)
    is_first = np.diff(links, prepend=-1) != 0
    is_new = np.searchsorted(found, links, "left") == np.searchsorted(found, links, "right")
    return links[is_first & is_new]


def _alike(parts: Sequence[np.ndarray], items: np.ndarray, links: np.ndarray, threshold: float) -> np.ndarray:
    for part in parts:
        later, earlier = items[np.array(np.divmod(links, max(1, len(items))))]
        links = links[np.count_nonzero(part[later] == part[earlier], axis=1) >= threshold * PERMUTATIONS]
    return links
