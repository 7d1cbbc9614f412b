"""Train or holdout: by prompt, with near-copies together, and never changed by a file whose name sorts later."""

from collections import Counter, defaultdict

import numpy as np

from rm_pipeline.curation.near_copies import find_links
from rm_pipeline.curation.signatures import NO_TEXT

TRAIN, HOLDOUT, BRIDGE = 0, 1, 2
# Looser than the test for duplicates: keeping two prompts together costs nothing, and a leak costs the evaluation.
PROMPT_SIMILARITY = 0.7
# A group this large is a template. In the holdout it would swamp everything else, or leave nothing to train on.
LARGEST_HOLDOUT_GROUP = 100


def split_pairs(
    prompts: np.ndarray, replies: np.ndarray, prompt_signatures: np.ndarray, files: np.ndarray, share: float
) -> np.ndarray:
    """TRAIN, HOLDOUT or BRIDGE for each pair, from the keys of its prompt and two replies and the number of its file.

    Pairs that share a prompt, a near-copy of one or, having no prompt, a reply form a group. The file that brings a
    group fixes its side. A later pair that would join a train group to a holdout group is a bridge, and is in neither.
    """
    has_prompt = prompts != NO_TEXT
    prompted = np.flatnonzero(has_prompt)
    firsts = prompted[np.sort(np.unique(prompts[prompted], return_index=True)[1])]
    links = prompts[find_links([prompt_signatures], PROMPT_SIMILARITY, firsts)]
    earlier_copies = defaultdict(list)
    for later, earlier in links.tolist():
        earlier_copies[later].append(earlier)

    sides = _side_of(prompts, share)
    entangled = np.flatnonzero(~has_prompt | np.isin(prompts, links))
    groups = _Groups(share)
    for file in np.split(entangled, np.flatnonzero(np.diff(files[entangled])) + 1):
        keys = [
            [prompt, *earlier_copies.get(prompt, ())] if prompted else pair
            for prompt, pair, prompted in zip(
                prompts[file].tolist(), replies[file].tolist(), has_prompt[file], strict=True
            )
        ]
        sides[file] = groups.add_file(keys)

    for side, other in ((TRAIN, HOLDOUT), (HOLDOUT, TRAIN)):
        bare = np.flatnonzero(~has_prompt & (sides == side))
        if len(bare):
            sides[bare[np.isin(replies[bare], replies[has_prompt & (sides == other)]).any(axis=1)]] = BRIDGE
    return sides


def _side_of(keys: np.ndarray, share: float) -> np.ndarray:
    # The low bits, because a group is named by its smallest key, whose high bits are not uniform.
    return np.where(keys % np.uint64(2**32) < share * 2**32, HOLDOUT, TRAIN).astype(np.int8)


class _Groups:
    """Union-find over keys, in which a group keeps the side that it once got."""

    def __init__(self, share: float) -> None:
        self._share = share
        self._parents: dict[int, int] = {}
        self._sides: dict[int, int] = {}

    def add_file(self, pairs: list[list[int]]) -> list[int]:
        joined = [keys if self._join(keys) else None for keys in pairs]
        sizes = Counter(map(self._root, {key for keys in joined if keys for key in keys}))
        new = [root for root in sizes if root not in self._sides]
        for root, side in zip(new, _side_of(np.array(new, np.uint64), self._share).tolist(), strict=True):
            self._sides[root] = TRAIN if sizes[root] > LARGEST_HOLDOUT_GROUP else side
        return [self._sides[self._root(keys[0])] if keys else BRIDGE for keys in joined]

    def _join(self, keys: list[int]) -> bool:
        roots = set(map(self._root, keys))
        sides = {self._sides[root] for root in roots if root in self._sides}
        if len(sides) > 1:
            return False
        smallest = min(roots)
        self._parents.update(dict.fromkeys(roots, smallest))
        if sides:
            self._sides[smallest] = sides.pop()
        return True

    def _root(self, key: int) -> int:
        while (parent := self._parents.get(key, key)) != key:
            self._parents[key] = self._parents[parent]
            key = self._parents[key]
        return key
