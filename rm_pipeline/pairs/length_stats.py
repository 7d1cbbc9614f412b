"""The `length_stats` stage: token counts per shard, and one cutoff over all files."""

from functools import partial

import numpy as np
import pyarrow as pa

from rm_pipeline.models.token_counter import TokenCounter
from rm_pipeline.models.tokenizer import Tokenizer
from rm_pipeline.pairs.pair_set import SIDES, PairSet
from rm_pipeline.pairs.shard_map import Derivation, map_with_counter
from rm_pipeline.parallel import import_meanwhile
from rm_pipeline.report.histogram import Histogram
from rm_pipeline.settings import LengthSettings
from rm_pipeline.storage.files import write_json
from rm_pipeline.storage.workspace import Draft, Facts, Result, Workspace

STATS, HISTOGRAM, THUMBNAIL = "length_stats.json", "len_diff_distribution.png", "thumbnail.png"
LENGTH_GAP = "length_gap"
QUANTILES = (0.5, 0.75, 0.9, 0.95, 0.99)
TOKENS_SCHEMA = pa.schema([(f"{side}_tokens", pa.int32()) for side in SIDES])


def measure_lengths(workspace: Workspace, cleaned: Result, settings: LengthSettings, tokenizer: Tokenizer) -> Result:
    def make(draft: Draft) -> Facts:
        import_meanwhile("matplotlib.figure")
        pairs = PairSet.load(cleaned)
        job = Derivation("tokens", tokenizer.file.identity, (*SIDES, "chosen_hash", "reject_hash"), TOKENS_SCHEMA)
        counts = map_with_counter(draft, pairs, job, tokenizer, lambda counter: partial(count_batch, counter=counter))
        pairs = pairs.with_columns(counts)
        pairs.save(draft)
        gaps = np.abs(signed_gaps(pairs))[pairs.kept]
        cutoff = find_cutoff(gaps, settings)
        stats: Facts = {
            "pairs": len(gaps),
            "quantiles": dict(zip(map(str, QUANTILES), np.quantile(gaps, QUANTILES).tolist(), strict=True)),
            "cutoff": cutoff,
            "cutoff_quantile": settings.quantile if settings.cutoff is None else None,
            "tokenizer": tokenizer.name,
        }
        write_json(draft.output(STATS), stats)
        histogram = Histogram.of(gaps, cutoff)
        draft.output(HISTOGRAM).write_bytes(histogram.plot(stats["cutoff_quantile"]))
        (draft.folder / THUMBNAIL).write_bytes(histogram.thumbnail())
        return stats

    recipe = [settings.model_dump(), tokenizer.name, tokenizer.file.identity]
    return workspace.build("length_stats", [cleaned], recipe, make)


def signed_gaps(pairs: PairSet) -> np.ndarray:
    return pairs.column("chosen_tokens") - pairs.column("reject_tokens")


def longer_wins(gaps: np.ndarray) -> float | None:
    """Among the pairs whose replies differ in length."""
    return float((gaps > 0).sum() / np.count_nonzero(gaps)) if gaps.any() else None


def find_cutoff(gaps: np.ndarray, settings: LengthSettings) -> float:
    return float(np.quantile(gaps, settings.quantile) if settings.cutoff is None else settings.cutoff)


def count_batch(batch: pa.RecordBatch, counter: TokenCounter) -> pa.RecordBatch:
    hashes = np.concatenate([batch[f"{side}_hash"] for side in SIDES])
    _, firsts, places = np.unique(hashes, return_index=True, return_inverse=True)
    texts = [text for side in SIDES for text in batch[side].to_pylist()]
    counts = counter.count([texts[first] for first in firsts.tolist()])[places]
    return pa.record_batch(np.split(counts, 2), TOKENS_SCHEMA)
