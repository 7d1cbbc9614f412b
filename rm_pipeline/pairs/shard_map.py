"""Derives columns from every pair read, and keeps them per shard so that only new content is processed."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

import pyarrow as pa

from rm_pipeline.models.token_counter import FAST_ENGINE_BYTES, EnginesDisagree, TokenCounter, shared_counter
from rm_pipeline.models.tokenizer import Tokenizer
from rm_pipeline.pairs.bundling import BatchFunction, apply_together, bundled
from rm_pipeline.pairs.pair_set import PairSet
from rm_pipeline.parallel import ordered_map, progress_bar
from rm_pipeline.storage.files import arrow_batches, count_batches, read_arrow, write_arrow
from rm_pipeline.storage.workspace import Draft


@dataclass(frozen=True)
class Derivation:
    kind: str
    # All that the result depends on besides the batch.
    key: Any
    columns: Sequence[str]
    schema: pa.Schema
    holds_gil: bool = False
    # For a function that uses an open database or a loaded model, which cannot be sent to a worker.
    stays_here: bool = False


def map_shards(draft: Draft, pairs: PairSet, job: Derivation, function_for: Callable[[int], BatchFunction]) -> pa.Table:
    return pa.concat_tables(map(read_arrow, derived_shards(draft, pairs, job, function_for)))


def derived_shards(
    draft: Draft, pairs: PairSet, job: Derivation, function_for: Callable[[int], BatchFunction]
) -> list[Path]:
    """`function_for` is given the bytes of new input, and is not called if there are none."""
    targets = [(shard, *draft.shard(job.kind, [shard.name, job.key])) for shard in pairs.shards]
    missing = {draft.cache / target: draft.cache / shard.name for shard, target, is_missing in targets if is_missing}
    if missing:
        sizes = {source: source.stat().st_size for source in missing.values()}
        size, step = sum(sizes.values()), draft.workers.batches_per_task
        tasks = {}
        for target, source in missing.items():
            numbers = range(count_batches(source))
            tasks[target] = [(source, numbers[start : start + step]) for start in numbers[::step]]
        bundles = bundled((task, sizes[task[0]]) for some in tasks.values() for task in some)
        run = partial(_apply, function_for(size), job.columns)
        done = ordered_map(run, bundles) if job.stays_here else draft.workers.map(run, bundles, size * job.holds_gil)
        results = chain.from_iterable(done)
        with progress_bar(job.kind, sum(shard.pairs for shard, _, is_missing in targets if is_missing)) as bar:

            def next_batches(count: int) -> Iterator[pa.RecordBatch]:
                for batches in islice(results, count):
                    bar.update(sum(map(len, batches)))
                    yield from batches

            for target, some in tasks.items():
                write_arrow(target, job.schema, next_batches(len(some)))
    return [draft.cache / target for _, target, _ in targets]


def map_with_counter(
    draft: Draft,
    pairs: PairSet,
    job: Derivation,
    tokenizer: Tokenizer,
    function: Callable[[TokenCounter], BatchFunction],
) -> pa.Table:
    """For a function that counts tokens. Starts again should the fast engine prove inexact."""
    counter = partial(shared_counter, tokenizer.file.path, tokenizer.file.identity)
    try:
        return map_shards(draft, pairs, job, lambda size: function(counter(size > FAST_ENGINE_BYTES)))
    except EnginesDisagree:
        draft.discard_shards()
        return map_shards(draft, pairs, job, lambda size: function(counter(False)))


def _apply(
    function: BatchFunction, columns: Sequence[str], bundle: list[tuple[Path, range]]
) -> list[list[pa.RecordBatch]]:
    groups = [arrow_batches(path, columns, numbers) for path, numbers in bundle]
    return apply_together(function, list(map(list, groups))) if len(groups) > 1 else [list(map(function, groups[0]))]
