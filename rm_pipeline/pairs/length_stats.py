"""The `length_stats` stage: token counts per shard, and one cutoff over all files."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from rm_pipeline.models.token_counter import EnginesDisagree, TokenCounter
from rm_pipeline.models.tokenizer import Tokenizer
from rm_pipeline.pairs.pair_set import SIDES, BatchFunction, PairSet
from rm_pipeline.report.histogram import Histogram
from rm_pipeline.settings import LengthSettings
from rm_pipeline.storage.files import write_json
from rm_pipeline.storage.workspace import Draft, Facts, Result, Workspace

STATS, HISTOGRAM, THUMBNAIL = "length_stats.json", "len_diff_distribution.png", "thumbnail.png"
LENGTH_GAP = "length_gap"
QUANTILES = (0.5, 0.75, 0.9, 0.95, 0.99)
TOKENS_SCHEMA = pa.schema([(f"{side}_tokens", pa.int32()) for side in SIDES])
# Below this much text, the fast engine takes longer to load than it saves.
FAST_ENGINE_BYTES = 4 << 20


def measure_lengths(workspace: Workspace, cleaned: Result, settings: LengthSettings, tokenizer: Tokenizer) -> Result:
    def make(draft: Draft) -> Facts:
        pairs = PairSet.load(cleaned)
        shards = "tokens", tokenizer.file.identity, SIDES, TOKENS_SCHEMA
        counts = with_counter(draft, pairs, tokenizer, shards, lambda counter: partial(count_batch, counter=counter))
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
    texts = [text for side in SIDES for text in batch[side].to_pylist()]
    position = {text: number for number, text in enumerate(dict.fromkeys(texts))}
    counts = counter.count(list(position))[[position[text] for text in texts]]
    return pa.record_batch(np.split(counts, 2), TOKENS_SCHEMA)


def with_counter(
    draft: Draft,
    pairs: PairSet,
    tokenizer: Tokenizer,
    shards: tuple[str, Any, Sequence[str], pa.Schema],
    function_of: Callable[[TokenCounter], BatchFunction],
) -> pa.Table:
    """Maps a function that counts tokens over the shards, and starts again should the fast engine prove inexact."""
    kind, key = shards[:2]
    new = [source for source in pairs.sources if not draft.has_shard(kind, [source.shard, key])]
    fast = sum((draft.cache / source.shard).stat().st_size for source in new) > FAST_ENGINE_BYTES
    try:
        return pairs.map_shards(draft, *shards, function_of(TokenCounter(tokenizer.file.path, fast=fast)))
    except EnginesDisagree:
        for source in pairs.sources:
            (draft.cache / draft.shard_name(kind, [source.shard, key])).unlink(missing_ok=True)
        return pairs.map_shards(draft, *shards, function_of(TokenCounter(tokenizer.file.path, fast=False)))
