"""Per-file shards of MinHash signatures."""

import numpy as np
import pyarrow as pa
import xxhash

from rm_pipeline.curation.near_copies import PERMUTATIONS, signatures
from rm_pipeline.curation.shingles import normalized
from rm_pipeline.pairs.pair_set import SIDES
from rm_pipeline.reading.pairs import questions

TEXTS = ("prompt", *SIDES)
INPUT_COLUMNS = (*TEXTS, "turns")
SIGNATURE = pa.binary(PERMUTATIONS)
SCHEMA = pa.schema([*((f"{name}_key", pa.uint64()) for name in TEXTS), *((name, SIGNATURE) for name in TEXTS)])
NO_TEXT = np.uint64(xxhash.xxh3_64_intdigest(b""))


def sign_batch(batch: pa.RecordBatch) -> pa.RecordBatch:
    """A key is equal for texts that differ only in case, spacing or punctuation."""
    columns = {}
    for name in TEXTS:
        # A long shared system message would make all prompts look alike.
        texts = normalized(questions(batch) if name == "prompt" else batch[name])
        columns[f"{name}_key"] = pa.array(np.fromiter(map(xxhash.xxh3_64_intdigest, texts), np.uint64, len(texts)))
        columns[name] = pa.Array.from_buffers(SIGNATURE, len(texts), [None, pa.py_buffer(signatures(texts))])
    return pa.record_batch(columns, SCHEMA)


def as_matrix(column: pa.ChunkedArray) -> np.ndarray:
    return np.concatenate(
        [
            np.frombuffer(chunk.buffers()[1], np.uint8, len(chunk) * PERMUTATIONS)
            for chunk in column.chunks
            if len(chunk)
        ]
    ).reshape(-1, PERMUTATIONS)
