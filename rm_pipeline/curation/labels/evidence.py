"""What speaks for or against each label, and how much each kind of evidence counts."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rm_pipeline.curation.conflicts import in_cycles
from rm_pipeline.curation.labels.length import length_lead, without_length
from rm_pipeline.models.baseline import fit_preferences
from rm_pipeline.pairs.cleaned_batches import HASHES
from rm_pipeline.pairs.duplicates import group_ids
from rm_pipeline.pairs.pair_set import SIDES, PairSet

# How far a weight may stray from 0, and that of one file or kind of pair from the common one.
COMMON_SCALE, OWN_SCALE = 3, 0.5
# No model can have these names.
LENGTH, OTHER_PAIRS = "the length", "the other pairs"
FEWEST_ON_CYCLES = 0.01


@dataclass(frozen=True)
class Weighing:
    """Learns from the labels how well each witness foretells them, in each file and for each kind of pair.

    The results are log odds for each label. A judge's margins may be NaN.
    """

    pairs: PairSet
    other_pairs: np.ndarray
    kinds: np.ndarray
    sample: np.ndarray
    # -1 for the pairs of a file that is taken to be swapped.
    signs: np.ndarray

    def length_alone(self) -> np.ndarray:
        return self._log_odds({})[LENGTH]

    def with_length(self, judges: Mapping[str, np.ndarray]) -> np.ndarray:
        """From all that foretells the label."""
        return np.sum(list(self._log_odds({OTHER_PAIRS: self.other_pairs, **judges}).values()), axis=0)

    def length_aside(self, judges: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """From OTHER_PAIRS and from each judge, less what the lengths explain."""
        groups, lengths = group_ids(self.kinds, self.pairs.file_numbers), token_counts(self.pairs)
        controlled = {name: without_length(margins, lengths, groups) for name, margins in judges.items()}
        odds = self._log_odds({OTHER_PAIRS: self.other_pairs} | controlled)
        return {name: found for name, found in odds.items() if name != LENGTH}

    def _log_odds(self, others: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        from scipy.sparse import csr_array, diags_array, hstack

        files, witnesses = self.pairs.file_numbers, {LENGTH: length_lead(token_counts(self.pairs)), **others}
        witnesses = {name: _scaled(np.nan_to_num(said)) for name, said in witnesses.items()}

        places = np.column_stack([np.zeros(len(files), int), 1 + files, 1 + len(self.pairs.sources) + self.kinds])
        scales = np.tile([COMMON_SCALE, OWN_SCALE, OWN_SCALE], len(files))
        members = csr_array((scales, places.ravel(), np.arange(len(files) + 1) * 3))
        rows, signs = members[self.sample], self.signs[self.sample]
        terms = hstack([diags_array(said[self.sample] * signs) @ rows for said in witnesses.values()], "csr")
        weights = dict(zip(witnesses, fit_preferences([terms]).reshape(len(witnesses), -1), strict=True))
        # A witness can be of no use in a file. If it could count the other way, a swapped file would look sound.
        return {
            name: said * np.maximum(members @ weights[name], -np.inf if name == LENGTH else 0)
            for name, said in witnesses.items()
        }


def token_counts(pairs: PairSet) -> np.ndarray:
    return np.array([pairs.column(f"{side}_tokens") for side in SIDES])


def kinds_of(pairs: PairSet, is_chinese: np.ndarray) -> np.ndarray:
    """By language and size, for files that mix several sorts of data."""
    return 2 * np.log2(1 + token_counts(pairs).sum(axis=0)).astype(int) + is_chinese


def by_other_pairs(pairs: PairSet) -> np.ndarray:
    """How much better the chosen reply does than the rejected one in the prompt's other kept pairs.

    A file without cycles is made of rankings, whose pairs agree with each other whether they are right or not.
    """
    prompt, chosen, reject = map(pairs.column, HASHES)
    replies = group_ids(np.tile(prompt, 2), np.concatenate([chosen, reject]))
    outcomes = np.concatenate([pairs.kept, pairs.kept * -1.0])
    leads = np.bincount(replies, outcomes)[replies] - outcomes
    rivals = np.bincount(replies, np.abs(outcomes))[replies] - np.abs(outcomes)
    standing, files = np.subtract(*np.split(leads / (rivals + 2), 2)), pairs.file_numbers
    has_cycles = np.bincount(files, cycle_blame(pairs) > 0) > FEWEST_ON_CYCLES * np.bincount(files, standing != 0)
    return standing * has_cycles[files]


def cycle_blame(pairs: PairSet) -> np.ndarray:
    """Some label on a cycle is wrong. The pairs on a prompt's cycles share that one fault."""
    on_cycle = np.flatnonzero(pairs.kept)[in_cycles(*(pairs.column(name)[pairs.kept] for name in HASHES))]
    _, prompts, sizes = np.unique(pairs.column("prompt_hash")[on_cycle], return_inverse=True, return_counts=True)
    return np.bincount(on_cycle, 1 / sizes[prompts], len(pairs))


def votes_of(pairs: PairSet) -> tuple[np.ndarray, np.ndarray]:
    """For each label and for anything else, within rows and over all copies of the pair."""
    prompt, chosen, reject = map(pairs.column, HASHES)
    copies, is_up = group_ids(prompt, np.minimum(chosen, reject), np.maximum(chosen, reject)), chosen < reject
    has_no_winner = pc.is_in(pairs.index["reason"], pa.array(["tie", "unlabelled"])).to_numpy()
    is_cast = pc.not_equal(pairs.index["reason"], "unlabelled").fill_null(True).to_numpy()
    own, other = pairs.index["votes_for"].fill_null(1).to_numpy(), pairs.index["other_votes"].fill_null(0).to_numpy()
    up, down = (np.bincount(copies, own * (side & ~has_no_winner))[copies] for side in (is_up, ~is_up))
    agreeing = np.where(is_up, up, down)
    return agreeing, np.bincount(copies, (own + other) * is_cast)[copies] - agreeing


def margin_ranks(pairs: PairSet) -> np.ndarray:
    """From 0 for the closest scores in a file to 1 for the furthest apart, and 0.5 where there are none."""
    from scipy.stats import rankdata

    margins, ranks = pairs.column("margin"), np.full(len(pairs), 0.5)
    for source in pairs.sources:
        if len(rows := source.start + np.flatnonzero(margins[source.positions] > 0)):
            ranks[rows] = (rankdata(margins[rows]) - 0.5) / len(rows)
    return ranks


def _scaled(values: np.ndarray) -> np.ndarray:
    return values / (np.sqrt((values**2).sum() / max(1, np.count_nonzero(values))) or 1)
