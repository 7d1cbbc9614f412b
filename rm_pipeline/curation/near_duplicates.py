"""Which pairs only repeat an earlier one: they are equal but for a small edit, in the replies or in the prompt.

Resemblance says nothing about prompts, because a shared passage or template outweighs the question. So the replies
may differ only under an equal prompt, and the prompt only where equal replies show that it asks the same.
"""

import re
from os.path import commonprefix
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rm_pipeline.curation.near_copies import LINKS_AT_ONCE, find_links
from rm_pipeline.curation.shingles import normalized
from rm_pipeline.pairs.pair_set import SIDES, PairSet
from rm_pipeline.statistics import mask_of
from rm_pipeline.storage.hashing import mixed

# A shorter reply, such as "Yes, it does", fits many questions.
SUBSTANTIAL_TOKENS = 20
# A reply under more prompts than a pair and its copy is canned.
MOST_PROMPTS_OF_A_REPLY = 2
# One character can change a word, so no edit counts for less: two Chinese characters, or six letters.
WORD_BYTES = 6
PROMPT_EDITS_AT_ONCE = 2000
CLAUSE_END = r"[\n.,;:!?。，；：！？]"
# Stands for the end of a clause while a prompt is normalized, which removes punctuation.
CLAUSE_MARK = "\x7f"


class Outline(NamedTuple):
    numbers: list[str]
    clauses: list[str]


def find_originals(
    pairs: PairSet, prompt_keys: np.ndarray, reply_keys: np.ndarray, replies: list[np.ndarray], threshold: float
) -> np.ndarray:
    """For each pair, the position of an earlier kept one that it nearly repeats, or -1.

    `prompt_keys` cover the system message. `reply_keys` has a column, and `replies` a matrix of signatures, per side.
    """
    originals = np.full(len(pairs), -1)
    if not threshold:
        return originals
    with_edited_replies = find_links(replies, threshold, _sharing_a_prompt(pairs, prompt_keys), prompt_keys)
    with_edited_prompt = _prompt_edits(pairs, _sharing_own_replies(pairs, prompt_keys, reply_keys), threshold)
    for links in (with_edited_prompt, with_edited_replies):
        later, earlier = links[_show_the_same_preference(links, *replies)].T
        # Backwards, so that the earliest match is written last.
        originals[later[::-1]] = earlier[::-1]
    return originals


def _sharing_a_prompt(pairs: PairSet, prompt_keys: np.ndarray) -> np.ndarray:
    kept = np.flatnonzero(pairs.kept)
    _, prompts, counts = np.unique(prompt_keys[kept], return_inverse=True, return_counts=True)
    return kept[counts[prompts] > 1]


def _show_the_same_preference(links: np.ndarray, chosen: np.ndarray, reject: np.ndarray) -> np.ndarray:
    """Whether two linked pairs differ by much less than the sides of each do.

    One good reply against two slightly spoiled copies of it makes two pairs, although all four texts are alike.
    """
    same = np.empty(len(links), bool)
    for start in range(0, len(links), LINKS_AT_ONCE):
        rows = slice(start, start + LINKS_AT_ONCE)
        later, earlier = links[rows].T
        edit = _distance(chosen[later], chosen[earlier]) + _distance(reject[later], reject[earlier])
        contrast = np.minimum(_distance(chosen[later], reject[later]), _distance(chosen[earlier], reject[earlier]))
        same[rows] = 2 * edit < contrast
    return same


def _distance(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.count_nonzero(first != second, axis=1)


def _sharing_own_replies(pairs: PairSet, prompt_keys: np.ndarray, reply_keys: np.ndarray) -> np.ndarray:
    """Rows of (later, earlier) with other prompts and equal replies, one of which is substantial and not canned."""
    tokens = np.column_stack([pairs.column(f"{side}_tokens") for side in SIDES])
    is_own = (tokens >= SUBSTANTIAL_TOKENS) & (_prompts_per_reply(prompt_keys, reply_keys) <= MOST_PROMPTS_OF_A_REPLY)
    later = np.flatnonzero(pairs.kept & is_own.any(axis=1))
    _, firsts, groups = np.unique(mixed(*reply_keys[later].T), return_index=True, return_inverse=True)
    earlier = later[firsts[groups]]
    return np.column_stack([later, earlier])[prompt_keys[later] != prompt_keys[earlier]]


def _prompts_per_reply(prompt_keys: np.ndarray, reply_keys: np.ndarray) -> np.ndarray:
    """For each side of each pair, the number of different prompts under which that reply was read."""
    keys = reply_keys.ravel()
    _, replies = np.unique(keys, return_inverse=True)
    _, one_per_prompt = np.unique(mixed(keys, prompt_keys.repeat(len(SIDES))), return_index=True)
    return np.bincount(replies[one_per_prompt])[replies].reshape(reply_keys.shape)


def _prompt_edits(pairs: PairSet, links: np.ndarray, threshold: float) -> np.ndarray:
    """The links whose prompts differ by small edits. Only a few prompts are in memory at a time."""
    is_edit = []
    for start in range(0, len(links), PROMPT_EDITS_AT_ONCE):
        some = links[start : start + PROMPT_EDITS_AT_ONCE]
        prompts: dict[int, Outline] = {}
        for positions, batch in pairs.batches(mask_of(some, len(pairs)), ["prompt"]):
            prompts.update(zip(positions.tolist(), outlines(batch["prompt"]), strict=True))
        is_edit += [is_small_edit(prompts[later], prompts[earlier], threshold) for later, earlier in some.tolist()]
    return links[np.array(is_edit, bool)]


def outlines(prompts: pa.Array) -> list[Outline]:
    marked = normalized(pc.replace_substring_regex(prompts, CLAUSE_END, CLAUSE_MARK))
    found = []
    for prompt, text in zip(prompts.to_pylist(), marked, strict=True):
        clauses = [clause for clause in text.decode().split(CLAUSE_MARK) if clause]
        found.append(Outline(re.findall(r"\d+", prompt), clauses))
    return found


def is_small_edit(first: Outline, second: Outline, threshold: float) -> bool:
    """Whether all numbers stay, and `threshold` of every clause. A long text around a clause does not excuse it."""
    if first.numbers != second.numbers or len(first.clauses) != len(second.clauses):
        return False
    return all(_unchanged_share(*both) >= threshold for both in zip(first.clauses, second.clauses, strict=True))


def _unchanged_share(first: str, second: str) -> float:
    if first == second:
        return 1.0
    start = len(commonprefix([first, second]))  # noqa: RUF071
    end = len(commonprefix([first[start:][::-1], second[start:][::-1]]))  # noqa: RUF071
    changed = max(WORD_BYTES, *(len(text[start : len(text) - end].encode()) for text in (first, second)))
    return 1 - changed / max(len(first.encode()), len(second.encode()))
