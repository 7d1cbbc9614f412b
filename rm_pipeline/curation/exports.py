"""Writes the training sets in the columns that TRL and OpenRLHF expect."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rm_pipeline.curation.summary import TrainingSets
from rm_pipeline.models import training_text
from rm_pipeline.pairs.pair_set import LEDGER_SCHEMA, TEXTS
from rm_pipeline.reading.pairs import TEXT, TURNS
from rm_pipeline.storage.files import parquet_sink, write_json

FOLDER, CARD, REMOVED = "training_sets", "README.md", "removed_pairs.parquet"
SPLITS = ("train", "holdout")
TEXT_COLUMNS = (*TEXTS, "turns")
MESSAGES = pa.list_(pa.struct({"role": pa.string(), "content": pa.string()}))
REMOVED_SCHEMA = pa.schema([*LEDGER_SCHEMA, ("matched_file", pa.string()), ("matched_row", pa.int64())])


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
    """Inside the training sets' folder."""
    return f"{export}/{split}.parquet"


def write_exports(folder: Path, rows: Iterable[pa.Table], exports: Sequence[str], separator: str) -> None:
    """From the rows of a selection's ledger, with their texts."""
    with ExitStack() as stack:
        sinks = {}
        for export in exports:
            schema = EXPORTS[export][1].append(pa.field("pair_id", pa.string()))
            for split in SPLITS:
                sinks[export, split] = stack.enter_context(parquet_sink(folder / export_path(export, split), schema))
        removed = stack.enter_context(parquet_sink(folder / REMOVED, REMOVED_SCHEMA))
        for batch in (batch for table in rows for batch in table.to_batches()):
            parts = {split: batch.filter(pc.equal(batch["split"], split)) for split in (*SPLITS, "removed")}
            for (export, split), sink in sinks.items():
                sink.write(EXPORTS[export][0](parts[split], separator), parts[split].select(["pair_id"]))
            removed.write(parts["removed"])


def write_training_texts(folder: Path, sets: TrainingSets, max_length: int) -> None:
    """With the render that TRL gives each export."""
    for export in sets.exports:
        text = training_text.TrainingText(
            snapshot=sets.snapshot,
            view="reply_only" if export == "reply_only" else "with_prompt",
            render="chat" if export == "chat" else "eos_unspaced",
            separator=sets.separator,
            max_length=max_length,
        )
        write_json(folder / export / training_text.FILE, text.model_dump())
