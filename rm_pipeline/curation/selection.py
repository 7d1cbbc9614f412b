"""Which kept pairs go to train, which to the holdout, and which to neither."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from rm_pipeline.curation import split_record
from rm_pipeline.curation.near_duplicates import find_originals
from rm_pipeline.curation.signatures import NO_TEXT, Signed, replies_key
from rm_pipeline.curation.splitting import BRIDGE, HOLDOUT, OPEN, SURPLUS, TRAIN, split_pairs
from rm_pipeline.errors import PipelineError
from rm_pipeline.pairs.decisions import DECISION_COLUMNS
from rm_pipeline.pairs.lengths import signed_gaps
from rm_pipeline.pairs.pair_set import SIDES, PairSet
from rm_pipeline.reading.places import PLACE_COLUMNS
from rm_pipeline.settings import TrainingSetSettings
from rm_pipeline.statistics import mask_of, sample_by_hash, win_rate
from rm_pipeline.storage.files import side_by_side
from rm_pipeline.storage.hashing import mixed

EXPORTED = ["margin", "has_details", *PLACE_COLUMNS, *DECISION_COLUMNS]


@dataclass(frozen=True)
class Selection:
    # A row per pair read: its origin, its split, why it is in no set, what it matched, its margin and any decision.
    # The split is train, holdout, removed, or null for a pair that was dropped before.
    ledger: pa.Table
    removed: dict[str, int]
    longer_wins_before_balancing: float | None
    longer_wins: float | None
    remembered: int
    given: int
    record_additions: pa.Table
    new_split: str | None


def select_pairs(
    kept: PairSet,
    signed: Signed,
    benchmarks: pa.ChunkedArray,
    record: split_record.SplitRecord,
    settings: TrainingSetSettings,
) -> Selection:
    """`benchmarks` names the one that each pair overlaps. The replies' signatures are used up, to save memory."""
    pairs = kept.dropping(benchmarks.is_valid().to_numpy(), "benchmark_overlap")
    originals = _originals(pairs, signed, settings.near_duplicates)
    pairs = pairs.dropping(originals >= 0, "near_duplicate")

    is_test, is_given = _given_for_testing(pairs, signed.keys, originals)
    new_split = None if settings.new_split in record.new_splits else settings.new_split
    published = record.published(release_holdout=bool(new_split))
    keys, prompts = signed.keys[pairs.kept], signed.signatures.pop("prompt")[pairs.kept]
    remembered = int((published.side_of(keys) != OPEN).sum())
    share = settings.holdout
    if new_split:  # Only the pairs that were never trained on can fill the new holdout.
        share = min(1.0, share * len(keys) / max(1, len(keys) - remembered))
    split_name = new_split or next(filter(None, reversed(record.new_splits)), None)
    salt = xxhash.xxh3_64_intdigest(split_name.encode()) if split_name else 0
    sides, candidates = np.full(len(pairs), OPEN, np.int8), pairs.kept
    sides[candidates] = split_pairs(keys, prompts, published, share, salt, is_given[candidates])
    pairs = pairs.dropping(is_test & (sides == TRAIN), "given_test")
    pairs = pairs.dropping(sides == BRIDGE, "bridges_split").dropping(sides == SURPLUS, "holdout_surplus")

    gaps, is_train = signed_gaps(pairs), sides == TRAIN
    if settings.balance_lengths:
        pairs = pairs.dropping(_length_surplus(pairs, is_train), "length_balance")
    exported = np.where(pairs.kept, sides, OPEN)
    split = pc.if_else(pairs.kept, pc.if_else(is_train, "train", "holdout"), pc.if_else(kept.kept, "removed", None))
    return Selection(
        side_by_side(
            pairs.ledger(_matches(pairs, benchmarks, originals)), {"split": split}, pairs.index.select(EXPORTED)
        ),
        pairs.drop_counts(kept.kept & ~pairs.kept),
        win_rate(gaps[is_train]).share,
        win_rate(gaps[exported == TRAIN]).share,
        remembered,
        int((is_given & (exported == HOLDOUT)).sum()),
        split_record.additions(keys, prompts, exported[candidates], published),
        new_split,
    )


def _originals(pairs: PairSet, signed: Signed, similarity: float) -> np.ndarray:
    """As if there were no decisions: dropping or flipping a pair must not let its near-copy in."""
    decisions = pairs.index["decision"].fill_null("")
    is_ruled_out = pc.is_in(decisions, pa.array(["tie", "drop"]))
    undecided = pairs.with_columns(pa.table({"reason": pc.if_else(is_ruled_out, None, pairs.index["reason"])}))
    flipped = np.flatnonzero(pc.equal(decisions, "flipped"))
    reply_keys = np.column_stack([signed.keys[side] for side in SIDES])
    reply_keys[flipped] = reply_keys[flipped, ::-1]
    chosen, reject = (signed.signatures.pop(side) for side in SIDES)
    chosen[flipped], reject[flipped] = reject[flipped], chosen[flipped]
    originals = find_originals(undecided, signed.whole_prompts, reply_keys, [chosen, reject], similarity)
    return np.where(pairs.decided, -1, originals)


def _given_for_testing(pairs: PairSet, keys: np.ndarray, originals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Masks of the test pairs with their copies, and of all pairs under their prompts. Dropped test pairs count too."""
    is_test = pairs.column("is_test").copy()
    if not is_test.any():
        return is_test, is_test
    is_test[originals[is_test & (originals >= 0)]] = True
    copies = mixed(keys["prompt"], replies_key(keys))
    is_test = np.isin(copies, copies[is_test])
    return is_test, is_test | (np.isin(keys["prompt"], keys["prompt"][is_test]) & (keys["prompt"] != NO_TEXT))


def _length_surplus(pairs: PairSet, is_train: np.ndarray) -> np.ndarray:
    """The train pairs without which the longer reply wins as often as it loses. The holdout must stay comparable."""
    gaps = signed_gaps(pairs)
    rare, common = sorted((is_train & (gaps > 0), is_train & (gaps < 0)), key=np.count_nonzero)
    if common.any() and not rare.any():
        raise PipelineError(
            "Lengths cannot be balanced: the longer reply wins in every training pair or in none. "
            "Add pairs of the other kind, or run without --balance-lengths."
        )
    staying = sample_by_hash(pairs.column("pair_key"), common, int(rare.sum()))
    return common & ~mask_of(staying, len(pairs))


def _matches(pairs: PairSet, benchmarks: pa.ChunkedArray, originals: np.ndarray) -> pa.Table:
    """What each removed pair matched: a benchmark file, or the pair that it nearly repeats."""
    origins = pairs.origins().take(pa.array(originals, mask=originals < 0))
    return pa.table(
        {"matched_file": pc.coalesce(origins["source_file"], benchmarks), "matched_row": origins["source_row"]}
    )
