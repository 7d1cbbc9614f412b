"""Exact token counts: `fastokens` where it accepts the vocabulary and agrees with `tokenizers`, else `tokenizers`."""

import os
import threading
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

CHECK_EVERY = 512


class EnginesDisagree(Exception):
    """The fast engine miscounted a sampled text, so none of its counts can be trusted."""


class TokenCounter:
    def __init__(self, definition: Path, *, fast: bool = True) -> None:
        self._path = os.fspath(definition)
        self._lock = threading.Lock()
        self._fast: Future[Any] | None = None
        if fast:
            # Loading takes over a second without holding the GIL, so it overlaps with whatever comes first.
            loader = ThreadPoolExecutor(1)
            self._fast = loader.submit(self._load_fast)
            loader.shutdown(wait=False)

    def count(self, texts: list[str]) -> np.ndarray:
        if self._fast is None:
            return self._count_exactly(texts)
        expected = self._count_exactly(texts[::CHECK_EVERY])
        if (engine := self._fast.result()) is None:
            return self._count_exactly(texts)
        try:
            _, offsets = engine.encode_batch_flat(texts, add_special_tokens=False)
        except ValueError:
            return self._count_exactly(texts)
        counts = np.diff(np.frombuffer(offsets, "<u8")).astype(np.int32)
        if not np.array_equal(counts[::CHECK_EVERY], expected):
            raise EnginesDisagree
        return counts

    def encode(self, texts: list[str]) -> list[Any]:
        with self._lock:
            engine = self._exact
        return engine.encode_batch_fast(texts, add_special_tokens=False)

    def _count_exactly(self, texts: list[str]) -> np.ndarray:
        return np.fromiter(map(len, self.encode(texts)), np.int32, len(texts))

    @cached_property
    def _exact(self) -> Any:
        import tokenizers

        return _unbounded(tokenizers.Tokenizer.from_file(self._path))

    def _load_fast(self) -> Any:
        import fastokens

        try:
            return _unbounded(fastokens.Tokenizer.from_file(self._path))
        except ValueError:
            return None


def _unbounded(engine: Any) -> Any:
    engine.no_truncation()
    engine.no_padding()
    return engine
