"""Texts as hashed character n-grams, which need no spaces and no vocabulary."""

from collections.abc import Sequence
from typing import Any

import numpy as np

BITS = 18
LONGEST = 3
_MIX = np.uint32(0x9E3779B1)


def ngram_matrix(texts: Sequence[str], clip: int) -> Any:
    """A sparse row of unit length per text, marking its 1- to 3-grams. Only `clip` characters at the ends count."""
    from scipy.sparse import csr_array

    half = clip // 2
    clipped = [f"\x02{text if len(text) <= clip else text[:half] + text[-half:]}\x03".lower() for text in texts]
    codes = np.frombuffer("".join(clipped).encode("utf-32-le", "surrogatepass"), np.uint32)
    rows = np.arange(len(texts), dtype=np.int64).repeat(list(map(len, clipped))) << BITS
    cells, hashes = [], np.zeros(len(codes), np.uint32)
    for last in range(LONGEST):
        count = max(0, len(codes) - last)
        hashes = ((hashes[:count] ^ hashes[:count] >> np.uint32(15)) + codes[last:]) * _MIX
        cells.append((rows[:count] | hashes >> np.uint32(32 - BITS))[rows[:count] == rows[last:]])
    ordered = np.concatenate(cells).astype(np.uint32 if len(texts) < 1 << (32 - BITS) else np.int64)
    ordered.sort()
    distinct = ordered[np.append(True, ordered[1:] != ordered[:-1])]
    starts = np.searchsorted(distinct, np.arange(len(texts) + 1) << BITS).astype(np.int32)
    sizes = np.diff(starts)
    values = (1 / np.sqrt(sizes)).astype(np.float32).repeat(sizes)
    return csr_array((values, (distinct & ((1 << BITS) - 1)).astype(np.int32), starts), shape=(len(texts), 1 << BITS))
