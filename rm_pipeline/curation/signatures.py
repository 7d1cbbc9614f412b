"""Per-file shards of the keys and MinHash signatures by which pairs are recognised."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from rm_pipeline.curation.near_copies import PERMUTATIONS, signatures
from rm_pipeline.curation.shingles import normalized
from rm_pipeline.pairs.pair_set import SIDES
from rm_pipeline.reading.batches import TEXTS, questions
from rm_pipeline.storage.hashing import EMPTY_HASH, mixed

INPUT_COLUMNS = (*TEXTS, "turns", "pair_key", "raw_prompt_hash")
# `pair` and `raw_prompt` come from the raw texts. The others are equal for cleaned texts that differ only in case,
# spacing or punctuation. `prompt` leaves out the system message: a long shared one would make all prompts look alike.
KEYS = np.dtype([*((name, np.uint64) for name in ("pair", "raw_prompt", *TEXTS)), ("has_long_replies", bool)])
KEY_SCHEMA = pa.schema((name, pa.from_numpy_dtype(KEYS[name])) for name in KEYS.names or ())
SIGNATURE = pa.binary(PERMUTATIONS)
SCHEMA = pa.schema([*KEY_SCHEMA, ("whole_prompt", pa.uint64()), *((f"{name}_signature", SIGNATURE) for name in TEXTS)])
NO_TEXT = EMPTY_HASH
# Two replies of this length together, about 16 words or 27 Chinese characters, do not meet again by chance.
LONG_REPLIES_BYTES = 80


@dataclass(frozen=True)
class Signed:
    """A row per pair."""

    keys: np.ndarray
    whole_prompts: np.ndarray
    signatures: dict[str, np.ndarray]

    @classmethod
    def gather(cls, batches: Iterable[pa.RecordBatch], pairs: int) -> "Signed":
        """Filled batch by batch, so that no signature is held twice."""
        matrices = {name: np.empty((pairs, PERMUTATIONS), np.uint8) for name in TEXTS}
        signed, start = cls(np.empty(pairs, KEYS), np.empty(pairs, np.uint64), matrices), 0
        for batch in batches:
            rows = slice(start, start + len(batch))
            signed.keys[rows], signed.whole_prompts[rows] = keys_in(batch), batch["whole_prompt"]
            for name, matrix in matrices.items():
                matrix[rows] = as_matrix(batch[f"{name}_signature"])
            start = rows.stop
        return signed


def sign_batch(batch: pa.RecordBatch) -> pa.RecordBatch:
    texts = {"prompt": normalized(questions(batch))} | {side: normalized(batch[side]) for side in SIDES}
    reply_bytes = np.sum([list(map(len, texts[side])) for side in SIDES], axis=0)
    columns = {"pair": batch["pair_key"], "raw_prompt": batch["raw_prompt_hash"]}
    columns["has_long_replies"] = pa.array(reply_bytes >= LONG_REPLIES_BYTES)
    # The end of each number is marked, or 1.5 would equal 15.
    columns["whole_prompt"] = _keys(normalized(pc.replace_substring_regex(batch["prompt"], r"\d+", r"\0/")))
    for name, some in texts.items():
        columns[name], columns[f"{name}_signature"] = _keys(some), as_column(signatures(some))
    return pa.record_batch(columns, SCHEMA)


def replies_key(keys: np.ndarray) -> np.ndarray:
    """For a pair's two replies, in either order."""
    return mixed(np.minimum(keys["chosen"], keys["reject"]), np.maximum(keys["chosen"], keys["reject"]))


def keys_in(table: pa.RecordBatch | pa.Table) -> np.ndarray:
    keys = np.empty(len(table), KEYS)
    for name in KEY_SCHEMA.names:
        keys[name] = np.asarray(table[name])
    return keys


def as_matrix(column: pa.Array) -> np.ndarray:
    if not len(column):
        return np.empty((0, PERMUTATIONS), np.uint8)
    return np.ndarray((len(column), PERMUTATIONS), np.uint8, column.buffers()[1], column.offset * PERMUTATIONS)


def as_column(matrix: np.ndarray) -> pa.Array:
    return pa.Array.from_buffers(SIGNATURE, len(matrix), [None, pa.py_buffer(matrix)])


def _keys(texts: list[bytes]) -> pa.Array:
    return pa.array(np.fromiter(map(xxhash.xxh3_64_intdigest, texts), np.uint64, len(texts)))
