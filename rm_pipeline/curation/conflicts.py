"""Labels that cannot all be right."""

import numpy as np

from rm_pipeline.pairs.duplicates import group_ids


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
