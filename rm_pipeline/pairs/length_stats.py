"""The `length_stats` stage: token counts per shard, and one cutoff over all files."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import pyarrow as pa

from rm_pipeline.models.token_counter import EnginesDisagree, TokenCounter
from rm_pipeline.models.tokenizer import Tokenizer
from rm_pipeline.pairs.pair_set import SIDES, PairSet, Source
from rm_pipeline.parallel import FILES_AT_ONCE, ordered_map, progress_bar
from rm_pipeline.report.histogram import Histogram
from rm_pipeline.settings import LengthSettings
from rm_pipeline.storage.files import read_arrow, write_json
from rm_pipeline.storage.workspace import Draft, Facts, Result, Workspace

STATS, HISTOGRAM, THUMBNAIL = "length_stats.json", "len_diff_distribution.png", "thumbnail.png"
QUANTILES = (0.5, 0.75, 0.9, 0.95, 0.99)
TOKENS_SCHEMA = pa.schema([(f"{side}_tokens", pa.int32()) for side in SIDES])
# Below this much text, the fast engine takes longer to load than it saves.
FAST_ENGINE_BYTES = 4 << 20


def measure_lengths(workspace: Workspace, cleaned: Result, settings: LengthSettings, tokenizer: Tokenizer) -> Result:
    def make(draft: Draft) -> Facts:
        pairs = PairSet.load(cleaned)
        pairs = pairs.with_columns(_token_counts(draft, pairs, tokenizer))
        pairs.save(draft)
        gaps = token_gaps(pairs)[pairs.kept]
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


def token_gaps(pairs: PairSet) -> np.ndarray:
    return np.abs(pairs.column("chosen_tokens") - pairs.column("reject_tokens"))


def find_cutoff(gaps: np.ndarray, settings: LengthSettings) -> float:
    return float(np.quantile(gaps, settings.quantile) if settings.cutoff is None else settings.cutoff)


def count_batch(batch: pa.RecordBatch, counter: TokenCounter) -> pa.RecordBatch:
    texts = [text for side in SIDES for text in batch[side].to_pylist()]
    position = {text: number for number, text in enumerate(dict.fromkeys(texts))}
    counts = counter.count(list(position))[[position[text] for text in texts]]
    return pa.record_batch(np.split(counts, 2), TOKENS_SCHEMA)


def _token_counts(draft: Draft, pairs: PairSet, tokenizer: Tokenizer) -> pa.Table:
    keys = {source: [source.shard, tokenizer.file.identity] for source in pairs.sources}
    new = [source for source, key in keys.items() if not draft.has_shard("tokens", key)]
    new_bytes = sum((draft.cache / source.shard).stat().st_size for source in new)

    def count_all(counter: TokenCounter) -> pa.Table:
        with progress_bar("length_stats", sum(source.pairs for source in new)) as bar:

            def counts_of(source: Source) -> pa.Table:
                batches = partial(_counted_batches, pairs, source, counter, bar.update)
                return read_arrow(draft.cache / draft.shard("tokens", keys[source], TOKENS_SCHEMA, batches))

            return pa.concat_tables(ordered_map(counts_of, pairs.sources, FILES_AT_ONCE))

    try:
        return count_all(TokenCounter(tokenizer.file.path, fast=new_bytes > FAST_ENGINE_BYTES))
    except EnginesDisagree:
        for key in keys.values():
            (draft.cache / draft.shard_name("tokens", key)).unlink(missing_ok=True)
        return count_all(TokenCounter(tokenizer.file.path, fast=False))


def _counted_batches(
    pairs: PairSet, source: Source, counter: TokenCounter, advance: Callable[[int], object]
) -> Iterator[pa.RecordBatch]:
    for batch in ordered_map(partial(count_batch, counter=counter), pairs.shard_batches(source, SIDES), threads=2):
        yield batch
        advance(len(batch))
