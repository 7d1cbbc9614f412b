"""Reads and cleans each raw file into shards that are named by its content."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from rm_pipeline.errors import PipelineError
from rm_pipeline.execution.parallel import CORES, ordered_map, progress_bar
from rm_pipeline.pairs.bundling import apply_together, bundled
from rm_pipeline.pairs.cleaning import SafeCleaner, clean_plain
from rm_pipeline.pairs.pair_set import TEXTS, PairSet, spans
from rm_pipeline.pairs.raw_files import RawListing, Stamp, change_stamp
from rm_pipeline.reading.columns import hints_for
from rm_pipeline.reading.conversations import Turn, prompt_text
from rm_pipeline.reading.formats import Part, format_of, parts_of
from rm_pipeline.reading.pairs import PAIR_SCHEMA, TEXT, named_errors, read_pairs
from rm_pipeline.storage.artifacts import Draft, write_shard
from rm_pipeline.storage.files import arrow_batches
from rm_pipeline.storage.hashing import text_hashes

HASHES = ("prompt_hash", "chosen_hash", "reject_hash")
SHARD_SCHEMA = pa.schema([*PAIR_SCHEMA, *((name, pa.uint64()) for name in HASHES), ("has_keywords", pa.bool_())])
INDEX_COLUMNS = ("source_row", "pair_key", "subset", "chosen_rank", "reject_rank", "reason", *HASHES, "has_keywords")
INDEX_SCHEMA = pa.schema(map(SHARD_SCHEMA.field, INDEX_COLUMNS))

Cleaner = Callable[[pa.Array], pa.Array]


class _Task(NamedTuple):
    path: Path
    name: str
    hints: dict[str, str]
    part: Part
    listed_as: Stamp
    target: Path


def read_and_clean(
    draft: Draft, listing: RawListing, column_rules: list[str], special_tokens: list[str] | None
) -> PairSet:
    """The cleaning is safe where there are `special_tokens` to remove, even none, and else plain."""
    shards: dict[str, list[str]] = {}
    tasks: dict[str, _Task] = {}
    for file, listed_as in zip(listing.files, listing.stamps, strict=True):
        path, hints = Path(listing.folder, file.name), hints_for(file.name, column_rules)
        with named_errors(path):
            for part in parts_of(path):
                key = [file.hash, format_of(file.name), hints, part, special_tokens]
                shard = draft.shard("cleaned", key)
                shards.setdefault(file.name, []).append(shard)
                if draft.lacks(shard):  # Two files with the same content share one task.
                    tasks[shard] = _Task(path, file.name, hints, part, listed_as, draft.cache / shard)

    _clean_all(draft, list(tasks.values()), None if special_tokens is None else SafeCleaner(special_tokens))

    in_order = [shard for some in shards.values() for shard in some]
    indexes = {shard: _index_of(draft.cache / shard) for shard in in_order}
    return PairSet(
        draft.cache,
        spans((name, sum(len(indexes[shard]) for shard in some)) for name, some in shards.items()),
        spans((shard, len(indexes[shard])) for shard in in_order),
        pa.concat_tables(indexes[shard] for shard in in_order).combine_chunks(),
    )


def clean_batch(batch: pa.RecordBatch, safe: SafeCleaner | None) -> pa.RecordBatch:
    clean = safe or clean_plain
    columns = dict(zip(batch.schema.names, batch.columns, strict=True))
    # As one array, because Arrow compiles each pattern anew for each call.
    cleaned = clean(pa.concat_arrays([batch[name] for name in TEXTS]))
    columns |= {name: cleaned.slice(number * len(batch), len(batch)) for number, name in enumerate(TEXTS)}
    if batch["turns"].null_count < len(batch):
        columns["turns"], columns["prompt"] = _cleaned_turns(batch["turns"], columns["prompt"], clean)
    if safe:
        chosen, reject, no_reason = columns["chosen"], columns["reject"], pa.scalar(None, pa.string())
        empty = pc.if_else(pc.or_(pc.equal(chosen, ""), pc.equal(reject, "")), "empty", no_reason)
        identical = pc.if_else(pc.equal(chosen, reject), "identical", no_reason)
        columns["reason"] = pc.coalesce(batch["reason"], empty, identical)
    columns |= {f"{name}_hash": text_hashes(columns[name]) for name in TEXTS}
    columns["has_keywords"] = pc.greater(pc.list_value_length(batch["keywords"]), 0).fill_null(False)
    return pa.record_batch(columns, SHARD_SCHEMA)


def _cleaned_turns(turns: pa.Array, prompts: pa.Array, clean: Cleaner) -> tuple[pa.Array, pa.Array]:
    """Each turn is cleaned by itself, and the prompt's text is made again from them."""
    roles, contents = turns.values.flatten()
    messages = pa.StructArray.from_arrays([roles, clean(contents)], ["role", "content"])
    cleaned = pa.ListArray.from_arrays(turns.offsets, messages, mask=turns.is_null())
    texts = [dialogue and prompt_text([Turn(**turn) for turn in dialogue]) for dialogue in cleaned.to_pylist()]
    return cleaned, pc.coalesce(pa.array(texts, TEXT), prompts)


def _clean_all(draft: Draft, tasks: list[_Task], safe: SafeCleaner | None) -> None:
    bundles = bundled((task, task.listed_as.size) for task in tasks)
    text_bytes = sum(task.listed_as.size for task in tasks if format_of(task.name) != ".parquet")
    python_bytes = text_bytes if len(bundles) > 1 else 0
    # With few parts, each also spreads its own batches, so that no core idles behind the last part.
    threads = 1 if len(bundles) > 4 * CORES else max(2, CORES // max(1, len(bundles)))
    with progress_bar("cleaning", len(tasks), "parts") as bar:
        done = draft.workers.map(partial(_clean_bundle, safe, threads), bundles, python_bytes)
        for bundle, _ in zip(bundles, done, strict=True):
            bar.update(len(bundle))


def _clean_bundle(safe: SafeCleaner | None, threads: int, bundle: list[_Task]) -> None:
    def read(task: _Task) -> Iterator[pa.RecordBatch]:
        try:
            yield from read_pairs(task.path, task.name, task.hints, task.part, transcripts=bool(safe))
        finally:  # Also after a reading error, which a file that is still being written explains better.
            if change_stamp(task.path) != task.listed_as:
                raise PipelineError(f"{task.path} changed after it was listed. Run again once it is fully written.")

    clean = partial(clean_batch, safe=safe)
    cleaned: Iterable[Iterable[pa.RecordBatch]]
    if len(bundle) > 1:
        cleaned = apply_together(clean, [list(read(task)) for task in bundle])
    else:
        cleaned = [ordered_map(clean, read(bundle[0]), threads) if threads > 1 else map(clean, read(bundle[0]))]
    for task, batches in zip(bundle, cleaned, strict=True):
        write_shard(task.target, SHARD_SCHEMA, batches)


def _index_of(shard: Path) -> pa.Table:
    """Copied, because a view would keep the whole shard mapped."""
    batches = arrow_batches(shard, INDEX_SCHEMA.names)
    return pa.Table.from_batches((pa.concat_batches([batch]) for batch in batches), INDEX_SCHEMA)
