"""A batch of pairs as it is stored: cleaned, hashed, and with the reasons for dropping that each pair shows alone."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from rm_pipeline.pairs.cleaning import SafeCleaner, clean_plain
from rm_pipeline.reading.batches import PAIR_SCHEMA, TEXTS, TURNS_OF
from rm_pipeline.reading.turns import TEXT, Turn, prompt_text, reply_text
from rm_pipeline.storage.hashing import text_hashes

HASHES = ("prompt_hash", "chosen_hash", "reject_hash")
DERIVED = {
    **dict.fromkeys(HASHES, pa.uint64()),
    # The same texts can come from other turns. It is 0 where there are none.
    "turns_hash": pa.uint64(),
    # Whether a turn has more than a role and a content.
    "has_details": pa.bool_(),
    "has_keywords": pa.bool_(),
}
SHARD_SCHEMA = pa.schema([*PAIR_SCHEMA, ("understood", pa.string()), *DERIVED.items()])
INDEX_COLUMNS = (
    *("source_row", "source_sheet", "source_line", "pair_key", "chosen_is_a", "subset", "is_test"),
    *("margin", "votes_for", "other_votes", "chosen_rank", "reject_rank", "reason"),
)
INDEX_SCHEMA = pa.schema(map(SHARD_SCHEMA.field, (*INDEX_COLUMNS, "understood", *DERIVED)))

Cleaner = Callable[[pa.Array], pa.Array]


def clean_batch(batch: pa.RecordBatch, safe: SafeCleaner | None) -> pa.RecordBatch:
    clean = safe or clean_plain
    columns = dict(zip(batch.schema.names, batch.columns, strict=True))
    # As one array, because Arrow compiles each pattern anew for each call.
    cleaned = clean(pa.concat_arrays([batch[name] for name in TEXTS]))
    columns |= {name: cleaned.slice(number * len(batch), len(batch)) for number, name in enumerate(TEXTS)}
    turns_hash, has_details = np.zeros(len(batch), np.uint64), np.zeros(len(batch), bool)
    for name, turns_name in TURNS_OF.items():
        if batch[turns_name].null_count == len(batch):
            continue
        columns[turns_name] = _cleaned_turns(batch[turns_name], clean)
        texts: list[str | None] = [None] * len(batch)
        for row, found in enumerate(columns[turns_name].to_pylist()):
            if turns := [Turn(**turn) for turn in found or ()]:
                texts[row] = prompt_text(turns) if name == "prompt" else reply_text(turns)
                turns_hash[row] = xxhash.xxh3_64_intdigest(f"{name}{found}".encode(), int(turns_hash[row]))
                has_details[row] |= not all(turn.is_plain for turn in turns)
        columns[name] = pc.coalesce(pa.array(texts, TEXT), columns[name])
    if safe:
        columns["reason"] = _reasons(columns)
    columns |= {f"{name}_hash": text_hashes(columns[name]) for name in TEXTS}
    columns |= {"turns_hash": turns_hash, "has_details": has_details}
    columns["has_keywords"] = pc.greater(pc.list_value_length(batch["keywords"]), 0).fill_null(False)
    return pa.record_batch(columns, SHARD_SCHEMA)


def _cleaned_turns(turns: pa.Array, clean: Cleaner) -> pa.Array:
    roles, contents, reasoning, details = turns.values.flatten()
    messages = pa.StructArray.from_arrays([roles, clean(contents), clean(reasoning), details], list(Turn._fields))
    return pa.ListArray.from_arrays(turns.offsets, messages, mask=turns.is_null())


def _reasons(columns: dict[str, pa.Array]) -> pa.Array:
    chosen, reject, margin = columns["chosen"], columns["reject"], columns["margin"]
    faults = {
        "empty": pc.or_(pc.equal(chosen, ""), pc.equal(reject, "")),
        "identical": pc.equal(chosen, reject),
        "tie": pc.equal(margin, 0),
        "against_scores": pc.less(margin, 0),
    }
    named = (pc.if_else(is_found, reason, pa.scalar(None, pa.string())) for reason, is_found in faults.items())
    return pc.coalesce(columns["reason"], *named)
