"""The `cleaned_pairs` stage: one cleaned shard per raw file, then repeats judged across all of them."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial, reduce
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rm_pipeline.errors import PipelineError
from rm_pipeline.models.tokenizer import Tokenizer
from rm_pipeline.pairs.bundling import apply_together, bundled
from rm_pipeline.pairs.cleaning import SafeCleaner, clean_plain
from rm_pipeline.pairs.duplicates import find_repeats
from rm_pipeline.pairs.pair_set import SIDES, PairSet, spans
from rm_pipeline.pairs.raw_files import change_stamp
from rm_pipeline.pairs.split_texts import needs_split_text, split_texts
from rm_pipeline.parallel import CORES, ordered_map, progress_bar
from rm_pipeline.reading.columns import hints_for
from rm_pipeline.reading.conversations import Turn, prompt_text
from rm_pipeline.reading.formats import Part, format_of, parts_of
from rm_pipeline.reading.pairs import PAIR_SCHEMA, TEXT, named_errors, questions, read_pairs
from rm_pipeline.settings import CleaningSettings, ReadingSettings
from rm_pipeline.storage.files import arrow_batches, write_arrow
from rm_pipeline.storage.hashing import text_hashes
from rm_pipeline.storage.workspace import Draft, Facts, Result, Workspace

TEXTS = ("prompt", *SIDES)
HASHES = ("prompt_hash", "chosen_hash", "reject_hash")
# Null where the cleaned texts serve the split.
SPLIT_TEXTS = ("split_prompt", "split_chosen", "split_reject")
SHARD_SCHEMA = pa.schema(
    [
        *PAIR_SCHEMA,
        *((name, pa.uint64()) for name in HASHES),
        *((name, TEXT) for name in SPLIT_TEXTS),
        ("has_keywords", pa.bool_()),
    ]
)
INDEX_SCHEMA = pa.schema(
    SHARD_SCHEMA.field(name)
    for name in ("source_row", "subset", "chosen_rank", "reject_rank", "reason", *HASHES, "has_keywords")
)
Cleaner = Callable[[pa.Array], pa.Array]


class _Task(NamedTuple):
    path: Path
    name: str
    hints: dict[str, str]
    part: Part
    listed_as: list[int]
    target: Path


def clean_pairs(
    workspace: Workspace,
    raw: Path,
    listing: Result,
    reading: ReadingSettings,
    settings: CleaningSettings,
    tokenizer: Tokenizer,
) -> Result:
    special_tokens = tokenizer.file.special_tokens if settings.cleaning == "safe" else None
    recipe = [settings.cleaning, special_tokens]

    def make(draft: Draft) -> Facts:
        shards: dict[str, list[str]] = {}
        tasks = []
        for file, listed_as in zip(listing.facts["files"], listing.facts["stamps"], strict=True):
            name, path, hints = file["name"], raw / file["name"], hints_for(file["name"], reading.columns)
            with named_errors(path):
                for part in parts_of(path):
                    shard, is_missing = draft.shard("cleaned", [file["hash"], format_of(name), hints, part, recipe])
                    shards.setdefault(name, []).append(shard)
                    tasks += [_Task(path, name, hints, part, listed_as, draft.cache / shard)] * is_missing

        _clean_all(draft, tasks, None if special_tokens is None else SafeCleaner(special_tokens))

        indexes = {shard: _index_of(draft.cache / shard) for some in shards.values() for shard in some}
        in_order = [shard for some in shards.values() for shard in some]
        pairs = PairSet(
            draft.cache,
            spans((name, sum(len(indexes[shard]) for shard in some)) for name, some in shards.items()),
            spans((shard, len(indexes[shard])) for shard in in_order),
            pa.concat_tables(indexes[shard] for shard in in_order).combine_chunks(),
        )
        if settings.cleaning == "safe":
            pairs = _drop_repeats(pairs)
        pairs.save(draft)
        return {
            "cleaning": settings.cleaning,
            "columns": reading.columns,
            "read": len(pairs),
            "kept": int(pairs.kept.sum()),
            "dropped": pairs.drop_counts(),
        }

    return workspace.build("cleaned_pairs", [listing], [recipe, reading.columns], make)


def clean_batch(batch: pa.RecordBatch, safe: SafeCleaner | None) -> pa.RecordBatch:
    # As one array, because Arrow compiles each pattern anew for each call.
    raw = pa.concat_arrays([batch[name] for name in TEXTS])
    if safe:
        cleaned, has_inner_marker = safe.clean(raw)
        columns = _with_texts(batch, cleaned, safe)
        columns |= _split_columns(batch, safe, needs_split_text(raw, has_inner_marker))
        chosen, reject = columns["chosen"], columns["reject"]
        no_reason = pa.scalar(None, pa.string())
        empty = pc.if_else(pc.or_(pc.equal(chosen, ""), pc.equal(reject, "")), "empty", no_reason)
        identical = pc.if_else(pc.equal(chosen, reject), "identical", no_reason)
        columns["reason"] = pc.coalesce(batch["reason"], empty, identical)
    else:
        columns = _with_texts(batch, clean_plain(raw), clean_plain) | _no_split_columns(batch)
    columns |= {f"{name}_hash": text_hashes(columns[name]) for name in TEXTS}
    columns["has_keywords"] = pc.greater(pc.list_value_length(batch["keywords"]), 0).fill_null(False)
    return pa.record_batch(columns, SHARD_SCHEMA)


def _by_column(values: pa.Array) -> list[pa.Array]:
    """Parts an array that holds a value for each prompt, then each chosen reply, then each rejected one."""
    rows = len(values) // len(TEXTS)
    return [values.slice(number * rows, rows) for number in range(len(TEXTS))]


def _with_texts(batch: pa.RecordBatch, texts: pa.Array, clean: Cleaner) -> dict[str, pa.Array]:
    """The batch's columns with these texts in place of its own, and its turns cleaned."""
    columns = dict(zip(batch.schema.names, batch.columns, strict=True))
    columns |= zip(TEXTS, _by_column(texts), strict=True)
    if batch["turns"].null_count < len(batch):
        columns["turns"], columns["prompt"] = _cleaned_turns(batch["turns"], columns["prompt"], clean)
    return columns


def _no_split_columns(batch: pa.RecordBatch) -> dict[str, pa.Array]:
    return dict.fromkeys(SPLIT_TEXTS, pa.nulls(len(batch), TEXT))


def _split_columns(batch: pa.RecordBatch, safe: SafeCleaner, needed_by_text: pa.Array) -> dict[str, pa.Array]:
    needed = reduce(pc.or_, _by_column(needed_by_text))
    if not needed.true_count:
        return _no_split_columns(batch)
    some = batch.filter(needed)
    prompts = split_texts(safe, some["prompt"])
    replies = split_texts(safe, pa.concat_arrays([some[side] for side in SIDES]), len(SIDES))
    some = pa.record_batch(_with_texts(some, pa.concat_arrays([prompts, replies]), partial(split_texts, safe)))
    return {
        name: pc.replace_with_mask(pa.nulls(len(batch), TEXT), needed, texts)
        for name, texts in zip(SPLIT_TEXTS, [questions(some), some["chosen"], some["reject"]], strict=True)
    }


def _cleaned_turns(turns: pa.Array, prompts: pa.Array, clean: Cleaner) -> tuple[pa.Array, pa.Array]:
    """Each turn is cleaned by itself, and the prompt's text is made again from them."""
    roles, contents = turns.values.flatten()
    messages = pa.StructArray.from_arrays([roles, clean(contents)], ["role", "content"])
    cleaned = pa.ListArray.from_arrays(turns.offsets, messages, mask=turns.is_null())
    texts = [dialogue and prompt_text([Turn(**turn) for turn in dialogue]) for dialogue in cleaned.to_pylist()]
    return cleaned, pc.coalesce(pa.array(texts, TEXT), prompts)


def _clean_all(draft: Draft, tasks: list[_Task], safe: SafeCleaner | None) -> None:
    bundles = bundled((task, task.listed_as[0]) for task in tasks)
    python_bytes = sum(task.listed_as[0] for task in tasks if format_of(task.name) != ".parquet") * (len(bundles) > 1)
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
        write_arrow(task.target, SHARD_SCHEMA, batches)


def _index_of(shard: Path) -> pa.Table:
    """Copied, because a view would keep the whole shard mapped."""
    batches = arrow_batches(shard, INDEX_SCHEMA.names)
    return pa.Table.from_batches((pa.concat_batches([batch]) for batch in batches), INDEX_SCHEMA)


def _drop_repeats(pairs: PairSet) -> PairSet:
    candidates = pairs.kept
    duplicate, contradiction = np.zeros((2, len(pairs)), bool)
    duplicate[candidates], contradiction[candidates] = find_repeats(
        *(pairs.column(name)[candidates] for name in HASHES)
    )
    return pairs.dropping(duplicate, "duplicate").dropping(contradiction, "contradiction")
