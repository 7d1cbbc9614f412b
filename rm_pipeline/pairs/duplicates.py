"""Repeated and contradictory pairs, judged across all files."""

import numpy as np


def group_ids(*keys: np.ndarray) -> np.ndarray:
    """Numbers from 0, equal exactly where all the keys are."""
    order = np.lexsort(keys)
    starts_group = np.zeros(len(order), bool)
    for key in keys:
        ordered = key[order]
        starts_group[1:] |= ordered[1:] != ordered[:-1]
    ids = np.empty(len(order), np.int64)
    ids[order] = np.cumsum(starts_group)
    return ids


def find_repeats(prompt: np.ndarray, chosen: np.ndarray, reject: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """From text hashes in reading order, masks of the duplicates and of the contradictions.

    Each copy of two replies to one prompt is a vote. The first copy with the majority stays; an even vote keeps none.
    """
    group = group_ids(prompt, np.minimum(chosen, reject), np.maximum(chosen, reject))
    vote = np.where(chosen < reject, 1, -1)
    with_majority = np.sign(np.bincount(group, vote))[group] == vote
    duplicate = with_majority.copy()
    winners = np.flatnonzero(with_majority)
    duplicate[winners[np.unique(group[winners], return_index=True)[1]]] = False
    return duplicate, ~with_majority
