"""Writes the training sets in the columns that TRL and OpenRLHF expect."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rm_pipeline.models import training_text
from rm_pipeline.pairs.pair_set import SIDES, PairSet
from rm_pipeline.pairs.reply_only_pairs import DROPPED_SCHEMA
from rm_pipeline.parallel import progress_bar
from rm_pipeline.reading.pairs import TEXT, TURNS
from rm_pipeline.storage.files import parquet_sink, write_json
from rm_pipeline.storage.workspace import Draft

FOLDER = "training_sets"
SPLITS = ("train", "holdout")
MESSAGES = pa.list_(pa.struct({"role": pa.string(), "content": pa.string()}))
REMOVED_SCHEMA = pa.schema([*DROPPED_SCHEMA, ("matched_file", pa.string()), ("matched_row", pa.int64())])


def _reply_only(batch: pa.RecordBatch, separator: str) -> dict[str, pa.Array]:
    return {"chosen": batch["chosen"], "rejected": batch["reject"]}


def _with_prompt(batch: pa.RecordBatch, separator: str) -> dict[str, pa.Array]:
    """Trainers join prompt and reply with nothing between them, so the prompt carries the separator."""
    prompts = batch["prompt"]
    ended = pc.binary_join_element_wise(prompts, pa.scalar(separator, TEXT), pa.scalar("", TEXT))
    return {"prompt": pc.if_else(pc.equal(prompts, ""), prompts, ended)} | _reply_only(batch, separator)


def _chat(batch: pa.RecordBatch, separator: str) -> dict[str, pa.Array]:
    def messages(role: str, texts: pa.Array) -> pa.Array:
        turns = pa.StructArray.from_arrays([pa.repeat(role, len(texts)), texts], ["role", "content"])
        return pa.ListArray.from_arrays(np.arange(len(texts) + 1, dtype=np.int32), turns).cast(TURNS)

    replies = {name: messages("assistant", texts) for name, texts in _reply_only(batch, separator).items()}
    return {"prompt": pc.coalesce(batch["turns"], messages("user", batch["prompt"]))} | replies


EXPORTS: dict[str, tuple[Callable[[pa.RecordBatch, str], dict[str, pa.Array]], pa.Schema]] = {
    "reply_only": (_reply_only, pa.schema(dict.fromkeys(("chosen", "rejected"), pa.string()))),
    "with_prompt": (_with_prompt, pa.schema(dict.fromkeys(("prompt", "chosen", "rejected"), pa.string()))),
    "chat": (_chat, pa.schema(dict.fromkeys(("prompt", "chosen", "rejected"), MESSAGES))),
}


def export_path(export: str, split: str) -> str:
    return f"{FOLDER}/{export}/{split}.parquet"


def write_training_texts(draft: Draft, exports: Sequence[str], separator: str, max_length: int) -> None:
    """With the render that TRL gives each export."""
    for export in exports:
        text = training_text.TrainingText(
            view="reply_only" if export == "reply_only" else "with_prompt",
            render="chat" if export == "chat" else "eos_unspaced",
            separator=separator,
            max_length=max_length,
        )
        write_json(draft.output(f"{FOLDER}/{export}/{training_text.FILE}"), text.model_dump())


def write_exports(
    draft: Draft,
    pairs: PairSet,
    is_holdout: np.ndarray,
    is_removed: np.ndarray,
    matches: pa.Table,
    exports: Sequence[str],
    separator: str,
) -> None:
    members = {"train": pairs.kept & ~is_holdout, "holdout": pairs.kept & is_holdout}
    ledger = pairs.ledger(matches)
    with ExitStack() as stack:
        sinks = {
            (export, split): stack.enter_context(
                parquet_sink(draft.output(export_path(export, split)), EXPORTS[export][1])
            )
            for export in dict.fromkeys(exports)
            for split in SPLITS
        }
        removed = stack.enter_context(parquet_sink(draft.output(f"{FOLDER}/removed_pairs.parquet"), REMOVED_SCHEMA))
        bar = stack.enter_context(progress_bar("training_sets", len(pairs)))
        for positions, batch in pairs.batches(np.ones(len(pairs), bool), ("prompt", *SIDES, "turns")):
            parts = {split: batch.filter(mask[positions]) for split, mask in members.items()}
            for (export, split), sink in sinks.items():
                sink.write(EXPORTS[export][0](parts[split], separator))
            gone = is_removed[positions]
            removed.write(ledger.take(positions[gone]), batch.filter(gone))
            bar.update(len(batch))
