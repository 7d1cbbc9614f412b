"""Reads a raw file as batches of pairs."""

from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from rm_pipeline.errors import PipelineError, brief

TEXT = pa.large_string()
PAIR_SCHEMA = pa.schema(
    {
        "source_row": pa.int64(),
        "prompt": TEXT,
        "chosen": TEXT,
        "reject": TEXT,
        "keywords": pa.list_(pa.string()),
        "min_len": pa.int64(),
        "max_len": pa.int64(),
        "subset": pa.string(),
        "reason": pa.string(),
    }
)
ALIASES = {"prompt": ("chosen_prompt", "prompt"), "reject": ("reject", "rejected"), "subset": ("subset", "category")}


def read_pairs(path: Path, keys: dict[str, str] | None = None) -> Iterator[pa.RecordBatch]:
    try:
        file = pq.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False)
        found = file.schema_arrow.names
        aliases = ALIASES | {role: (name,) for role, name in (keys or {}).items()}
        columns = {
            role: name for role in PAIR_SCHEMA.names[1:-1] for name in aliases.get(role, (role,))[::-1] if name in found
        }
        if missing := sorted({"chosen", "reject", *(keys or ())} - columns.keys()):
            raise PipelineError(
                f"{path} has no column for {missing[0]}. Its columns are {', '.join(found)}. Rename one."
            )
        start = 0
        for batch in file.iter_batches(1024, columns=list(set(columns.values())), use_threads=False):
            arrays = {role: batch[name].cast(PAIR_SCHEMA.field(role).type) for role, name in columns.items()}
            arrays["source_row"] = pa.array(range(start, start + len(batch)), pa.int64())
            full = [arrays.get(f.name, pa.nulls(len(batch), f.type)) for f in PAIR_SCHEMA]
            yield pa.record_batch([a.fill_null("") if a.type == TEXT else a for a in full], PAIR_SCHEMA)
            start += len(batch)
    except (OSError, pa.ArrowException) as error:
        raise PipelineError(f"Cannot read {path}: {brief(error)}. Copy or export it again, or remove it.") from None
