"""Token counts, and the cutoff on the gap between a pair's two replies."""

import numpy as np
import pyarrow as pa

from rm_pipeline.models.token_counter import TokenCounter
from rm_pipeline.pairs.pair_set import SIDES, PairSet
from rm_pipeline.records import Record
from rm_pipeline.settings import LengthSettings

LENGTH_GAP = "length_gap"
TOKENS_SCHEMA = pa.schema([(f"{side}_tokens", pa.int32()) for side in SIDES])


class LengthStats(Record):
    pairs: int
    quantiles: dict[str, float]
    cutoff: float
    # None where the cutoff is fixed.
    cutoff_quantile: float | None
    tokenizer: str


def signed_gaps(pairs: PairSet) -> np.ndarray:
    return pairs.column("chosen_tokens") - pairs.column("reject_tokens")


def find_cutoff(gaps: np.ndarray, settings: LengthSettings) -> float:
    return float(np.quantile(gaps, settings.quantile) if settings.cutoff is None else settings.cutoff)


def count_batch(batch: pa.RecordBatch, counter: TokenCounter) -> pa.RecordBatch:
    hashes = np.concatenate([batch[f"{side}_hash"] for side in SIDES])
    _, firsts, places = np.unique(hashes, return_index=True, return_inverse=True)
    texts = [text for side in SIDES for text in batch[side].to_pylist()]
    counts = counter.count([texts[first] for first in firsts.tolist()])[places]
    return pa.record_batch(np.split(counts, 2), TOKENS_SCHEMA)
