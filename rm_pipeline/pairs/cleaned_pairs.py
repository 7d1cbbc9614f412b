"""The `cleaned_pairs` stage: one cleaned shard per raw file, then repeats judged across all of them."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rm_pipeline.errors import PipelineError
from rm_pipeline.models.tokenizer import Tokenizer
from rm_pipeline.pairs.cleaning import SafeCleaner, clean_plain
from rm_pipeline.pairs.duplicates import find_repeats
from rm_pipeline.pairs.pair_set import SIDES, PairSet, Source
from rm_pipeline.parallel import FILES_AT_ONCE, ordered_map, progress_bar
from rm_pipeline.reading.columns import hints_for
from rm_pipeline.reading.conversations import Turn, prompt_text
from rm_pipeline.reading.formats import format_of
from rm_pipeline.reading.pairs import PAIR_SCHEMA, TEXT, read_pairs
from rm_pipeline.settings import CleaningSettings, ReadingSettings
from rm_pipeline.storage.files import arrow_batches
from rm_pipeline.storage.hashing import file_digest, text_hashes
from rm_pipeline.storage.workspace import Draft, Facts, Result, Workspace

HASHES = ("prompt_hash", "chosen_hash", "reject_hash")
SHARD_SCHEMA = pa.schema([*PAIR_SCHEMA, *((name, pa.uint64()) for name in HASHES), ("has_keywords", pa.bool_())])
INDEX_SCHEMA = pa.schema(
    SHARD_SCHEMA.field(name)
    for name in ("source_row", "subset", "chosen_rank", "reject_rank", "reason", *HASHES, "has_keywords")
)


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
    clean = partial(clean_batch, safe=None if special_tokens is None else SafeCleaner(special_tokens))

    def make(draft: Draft) -> Facts:
        with progress_bar("cleaned_pairs", None) as bar:

            def shard_of(file: dict) -> tuple[str, pa.Table]:
                path, hints = raw / file["name"], hints_for(file["name"], reading.columns)
                pairs = read_pairs(path, file["name"], hints, transcripts=settings.cleaning == "safe")
                batches = partial(_cleaned_batches, pairs, path, file["hash"], clean, bar.update)
                shard = draft.shard(
                    "cleaned", [file["hash"], format_of(path.name), hints, recipe], SHARD_SCHEMA, batches
                )
                return shard, pa.Table.from_batches(
                    arrow_batches(draft.cache / shard, INDEX_SCHEMA.names), INDEX_SCHEMA
                )

            shards = list(ordered_map(shard_of, listing.facts["files"], FILES_AT_ONCE))

        starts = np.cumsum([0] + [len(index) for _, index in shards]).tolist()
        sources = [
            Source(file["name"], shard, start, len(index))
            for file, (shard, index), start in zip(listing.facts["files"], shards, starts, strict=False)
        ]
        pairs = PairSet(draft.cache, sources, pa.concat_tables(index for _, index in shards))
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
    clean = safe or clean_plain
    columns = dict(zip(batch.schema.names, batch.columns, strict=True))
    columns["chosen"], columns["reject"] = chosen, reject = clean(batch["chosen"], batch["reject"])
    [columns["prompt"]] = clean(batch["prompt"])
    if batch["turns"].null_count < len(batch):
        columns["turns"], columns["prompt"] = _cleaned_turns(batch["turns"], columns["prompt"], clean)
    if safe:
        no_reason = pa.scalar(None, pa.string())
        empty = pc.if_else(pc.or_(pc.equal(chosen, ""), pc.equal(reject, "")), "empty", no_reason)
        identical = pc.if_else(pc.equal(chosen, reject), "identical", no_reason)
        columns["reason"] = pc.coalesce(batch["reason"], empty, identical)
    columns |= {f"{name}_hash": text_hashes(columns[name]) for name in ("prompt", *SIDES)}
    columns["has_keywords"] = pc.greater(pc.list_value_length(batch["keywords"]), 0).fill_null(False)
    return pa.record_batch(columns, SHARD_SCHEMA)


def _cleaned_turns(
    turns: pa.Array, prompts: pa.Array, clean: Callable[..., list[pa.Array]]
) -> tuple[pa.Array, pa.Array]:
    """Each turn is cleaned by itself, and the prompt's text is made again from them."""
    roles, contents = turns.values.flatten()
    messages = pa.StructArray.from_arrays([roles, *clean(contents)], ["role", "content"])
    cleaned = pa.ListArray.from_arrays(turns.offsets, messages, mask=turns.is_null())
    texts = [dialogue and prompt_text([Turn(**turn) for turn in dialogue]) for dialogue in cleaned.to_pylist()]
    return cleaned, pc.coalesce(pa.array(texts, TEXT), prompts)


def _cleaned_batches(
    pairs: Iterator[pa.RecordBatch],
    path: Path,
    listed_hash: str,
    clean: Callable[[pa.RecordBatch], pa.RecordBatch],
    advance: Callable[[int], object],
) -> Iterator[pa.RecordBatch]:
    for batch in ordered_map(clean, pairs):
        yield batch
        advance(len(batch))
    if file_digest(path) != listed_hash:
        raise PipelineError(f"{path} changed after raw_files listed it. Run again once it is fully written.")


def _drop_repeats(pairs: PairSet) -> PairSet:
    candidates = pairs.kept
    duplicate, contradiction = np.zeros((2, len(pairs)), bool)
    duplicate[candidates], contradiction[candidates] = find_repeats(
        *(pairs.column(name)[candidates] for name in HASHES)
    )
    return pairs.dropping(duplicate, "duplicate").dropping(contradiction, "contradiction")
