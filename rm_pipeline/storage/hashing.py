import hashlib
import json
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import xxhash


def digest(*parts: Any) -> str:
    """A stable name for JSON-like values."""
    return xxhash.xxh3_128_hexdigest(json.dumps(parts, sort_keys=True).encode())


def file_digest(path: Path) -> str:
    """Equal to what `xxh128sum` prints."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, xxhash.xxh3_128).hexdigest()


def text_hashes(texts: pa.Array) -> np.ndarray:
    encoded = texts.cast(pa.large_binary()).to_pylist()
    return np.fromiter(map(xxhash.xxh3_64_intdigest, encoded), np.uint64, len(encoded))


def array_digest(values: np.ndarray) -> str:
    return xxhash.xxh3_128_hexdigest(values.tobytes())


def text_key(text: str) -> bytes:
    return xxhash.xxh3_128_digest(text.encode(errors="surrogatepass"))


@cache
def code_version() -> str:
    """Part of every cache key, so that an upgrade can never reuse what older code computed."""
    return digest([file_digest(path) for path in sorted(Path(__file__).parents[1].rglob("*.py"))])
