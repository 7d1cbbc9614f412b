"""Files whose labels go against each other, and which side to blame.

One judge cannot learn from both sides: they cancel out. So this is settled first, by each file's taste, which is the
mean of its pairs' rows.
"""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from rm_pipeline.curation.labels.length import without_length
from rm_pipeline.curation.labels.noise import FEWEST_PAIRS, SURE
from rm_pipeline.statistics import wilson_interval

# Of the half of a file's pairs on which a taste is surest.
OPPOSED_BELOW = 0.3
# A file has a say in a dispute if it is at least this much concerned as the suspect's strongest opponent.
CONCERNED = 0.4
MOST_DISPUTES = 50

Blame = Literal["new", "outvoted", "unknown"]


@dataclass(frozen=True)
class Dispute:
    """Of file numbers. Where the blame is unknown, `losers` is the side with fewer pairs."""

    losers: list[int]
    winners: list[int]
    blame: Blame


def find_disputes(rows: Any, files: np.ndarray, lengths: np.ndarray, arrivals: np.ndarray) -> list[Dispute]:
    """From a sample's rows in file order, the file number and the two lengths of each, and each file's delivery."""
    from scipy.sparse import csr_array

    counts = np.bincount(files, minlength=len(arrivals))
    shares = (1 / counts[files]).astype(np.float32)
    tastes = csr_array((shares, (files, np.arange(len(files)))), shape=(len(counts), len(files))) @ rows
    bounds = np.append(0, np.cumsum(counts))
    own = np.concatenate([rows[bounds[n] : bounds[n + 1]] @ tastes[[n]].toarray().ravel() for n in range(len(counts))])

    def verdict_of(judges: np.ndarray) -> np.ndarray:
        """The mean margin that the other files among the `judges` give each file, or 0 where it is not sure."""
        margins = without_length(rows @ (judges.astype(np.float32) @ tastes) - own * judges[files], lengths, files)
        rank_in_file = np.argsort(np.lexsort((-np.abs(margins), files))) - bounds[files]
        is_counted = rank_in_file < np.maximum(FEWEST_PAIRS, counts // 2)[files]
        counted = np.maximum(1, np.bincount(files, is_counted, len(counts)))
        leaning = np.bincount(files, np.sign(margins.round(6)) * is_counted, len(counts)) / counted
        minority = (1 - np.abs(leaning)) / 2
        is_sure = (minority < OPPOSED_BELOW) & (wilson_interval(minority, counted, SURE)[1] < 0.5)
        return np.bincount(files, margins, len(counts)) / np.maximum(1, counts) * (is_sure & trusted)

    disputes: list[Dispute] = []
    trusted = counts >= FEWEST_PAIRS
    while trusted.sum() > 1 and len(disputes) < MOST_DISPUTES:
        if (overall := verdict_of(trusted)).min() >= 0:
            break
        suspect = np.arange(len(counts)) == overall.argmin()
        by_suspect = verdict_of(suspect)
        least = CONCERNED * -by_suspect.min()
        allies, foes = (
            (suspect | (by_suspect > least), by_suspect < -least) if least > 0 else (suspect, trusted & ~suspect)
        )
        disputes.append(_settled(allies, foes, arrivals, counts))
        trusted[disputes[-1].losers] = False
    return disputes


def _settled(one: np.ndarray, other: np.ndarray, arrivals: np.ndarray, counts: np.ndarray) -> Dispute:
    """A whole delivery can be swapped, and so can the next, so later files alone never outvote earlier ones."""
    earlier, later = sorted((one, other), key=lambda side: arrivals[side].min())
    if arrivals[earlier].min() < arrivals[later].min() == arrivals[later].max():
        return Dispute(np.flatnonzero(later).tolist(), np.flatnonzero(earlier).tolist(), "new")
    losers, winners = sorted((one, other), key=lambda side: (counts[side].sum(), side.sum()))
    is_outvoted = losers.sum() < winners.sum() and arrivals[losers].min() >= arrivals[winners].min()
    return Dispute(
        np.flatnonzero(losers).tolist(), np.flatnonzero(winners).tolist(), "outvoted" if is_outvoted else "unknown"
    )
