"""Per-file shards of MinHash signatures."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from rm_pipeline.curation.near_copies import PERMUTATIONS, signatures
from rm_pipeline.curation.shingles import folded, normalized
from rm_pipeline.pairs.cleaned_pairs import SPLIT_TEXTS, TEXTS
from rm_pipeline.reading.pairs import questions
from rm_pipeline.storage.files import arrow_batches

INPUT_COLUMNS = (*TEXTS, *SPLIT_TEXTS, "turns")
SIGNATURE = pa.binary(PERMUTATIONS)
SCHEMA = pa.schema(
    [
        *((f"{name}_key", pa.uint64()) for name in TEXTS),
        *((name, SIGNATURE) for name in TEXTS),
        ("whole_prompt_key", pa.uint64()),
    ]
)
NO_TEXT = np.uint64(xxhash.xxh3_64_intdigest(b""))


def sign_batch(batch: pa.RecordBatch) -> pa.RecordBatch:
    """A key is equal for texts that differ only in case, spacing or punctuation."""
    columns = {}
    for name in TEXTS:
        # A long shared system message would make all prompts look alike.
        cleaned = questions(batch) if name == "prompt" else batch[name]
        texts = folded(pc.coalesce(batch[f"split_{name}"], cleaned))
        columns[f"{name}_key"] = _keys(texts)
        columns[name] = pa.Array.from_buffers(SIGNATURE, len(texts), [None, pa.py_buffer(signatures(texts))])
    # The end of each number is marked, or 1.5 would equal 15.
    columns["whole_prompt_key"] = _keys(normalized(pc.replace_substring_regex(batch["prompt"], r"\d+", r"\0/")))
    return pa.record_batch(columns, SCHEMA)


def _keys(texts: list[bytes]) -> pa.Array:
    return pa.array(np.fromiter(map(xxhash.xxh3_64_intdigest, texts), np.uint64, len(texts)))


def read_whole_prompt_keys(shards: Sequence[Path]) -> np.ndarray:
    """Keys of the prompts with their system messages. Copied, because a view would keep its shard mapped."""
    batches = (batch for shard in shards for batch in arrow_batches(shard, ["whole_prompt_key"]))
    return np.concatenate([batch["whole_prompt_key"].to_numpy().copy() for batch in batches])


def read_signatures(shards: Sequence[Path], pairs: int) -> tuple[np.ndarray, list[np.ndarray]]:
    """A row of keys per pair, and a matrix of signatures per text. Filled by batch, so that none is held twice."""
    keys = np.empty((pairs, len(TEXTS)), np.uint64)
    matrices, start = [np.empty((pairs, PERMUTATIONS), np.uint8) for _ in TEXTS], 0
    for batch in (batch for shard in shards for batch in arrow_batches(shard, SCHEMA.names)):
        rows = slice(start, start := start + len(batch))
        keys[rows] = np.column_stack([batch[f"{name}_key"] for name in TEXTS])
        for name, matrix in zip(TEXTS, matrices, strict=True):
            matrix[rows] = np.ndarray(matrix[rows].shape, np.uint8, batch[name].buffers()[1])
    return keys, matrices
