"""Counts tokens word by word, for tokenizers that never let a token cross a space. Most words have been seen before."""

import json
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

# These look at one character, with its accents, at a time.
LOCAL_NORMALIZERS = {None, "Precompiled", "NFC", "NFKC", "NFD", "NFKD"}
REMEMBERED_WORDS, LONGEST_REMEMBERED = 500_000, 24


def splits_at_spaces(engine: Any) -> bool:
    normalizer, splitter = _described(engine.normalizer), _described(engine.pre_tokenizer)
    steps = splitter.get("pretokenizers", [splitter])
    return (
        normalizer.get("type") in LOCAL_NORMALIZERS
        and [step.get("type") for step in steps] == ["WhitespaceSplit", "Metaspace"]
        and steps[1].get("prepend_scheme") == "always"
        and not any(" " in token.content for token in engine.get_added_tokens_decoder().values())
    )


def _described(part: Any) -> dict[str, Any]:
    return json.loads(part.__getstate__()) if part else {}


class WordCounter:
    def __init__(self, count_exactly: Callable[[list[str]], np.ndarray]) -> None:
        self._count_exactly = count_exactly
        self._known: dict[str, int] = {}

    def __call__(self, texts: list[str]) -> np.ndarray:
        split = pc.split_pattern(pa.array(texts, pa.large_string()), " ")
        # A later word is counted with its space, which a combining accent would attach to.
        later = pc.list_slice(split, 1)
        encoded = later.flatten().dictionary_encode()
        words = encoded.dictionary.to_pylist()
        counts = np.array([self._known.get(word, -1) for word in words], np.int32)
        new = np.flatnonzero(counts < 0).tolist()
        found = self._count_exactly(pc.list_element(split, 0).to_pylist() + [" " + words[place] for place in new])
        counts[new] = found[len(texts) :]
        if len(self._known) < REMEMBERED_WORDS:
            self._known.update({words[n]: int(counts[n]) for n in new if len(words[n]) <= LONGEST_REMEMBERED})
        totals = np.bincount(later.value_parent_indices(), counts[encoded.indices], len(texts))
        return found[: len(texts)] + totals.astype(np.int32)
