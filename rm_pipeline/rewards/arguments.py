"""Turns what callers pass to a reward function into one `Sample` per completion."""

import re
import warnings
from collections.abc import Iterable, Mapping
from numbers import Real
from typing import Any

from rm_pipeline.rewards.completions import as_inline_text, content_of
from rm_pipeline.rewards.formula import PARTS, Sample


def as_samples(
    completions: Any, keywords: Any, min_len: Any, max_len: Any, weights: Any, *, whole: bool
) -> list[Sample]:
    if isinstance(completions, str):
        raise TypeError("completions must be a list of texts; put a single text in a list.")
    texts = [completion_text(completion, whole=whole) for completion in _plain(completions)]
    count = len(texts)
    weights = _plain(weights)
    if isinstance(weights, list | tuple) and weights and isinstance(weights[0], Real):
        weights = [weights] * count
    columns = (
        map(_keyword_list, _per_completion("keywords", keywords, count)),
        _per_completion("min_len", min_len, count),
        _per_completion("max_len", max_len, count),
        map(_four_weights, _per_completion("weights", weights, count)),
    )
    return list(map(Sample, texts, *columns))


def completion_text(completion: Any, *, whole: bool) -> str:
    """A text, a chat message, or a conversation. Unless it is wanted `whole`, the last reply's content alone counts."""
    if isinstance(completion, str):
        return completion
    messages = [completion] if isinstance(completion, Mapping) else _plain(completion)
    if not isinstance(messages, list | tuple) or not all(isinstance(message, Mapping) for message in messages):
        raise TypeError(f"A completion must be a text or a list of chat messages, not {type(completion).__name__}.")
    replies = [message for message in messages if message.get("role", "assistant") == "assistant"]
    if not replies:
        raise ValueError("A completion given as chat messages needs a message with the role assistant.")
    return as_inline_text(messages) if whole else content_of(replies[-1])


def length_bounds(values: Iterable[Any], default: float) -> list[float]:
    """A row's own min_len or max_len, or the setting where it has none."""
    return [default if value is None else float(value) for value in values]


def split_keywords(text: str) -> list[str]:
    return [word for word in map(str.strip, re.split(r"[,，、;；|\n]", text)) if word]


def _plain(value: Any) -> Any:
    """NumPy, pandas and torch values as Python's own."""
    return value.tolist() if hasattr(value, "tolist") else value


def _per_completion(name: str, value: Any, count: int) -> list[Any]:
    value = _plain(value)
    if not isinstance(value, list | tuple):
        return [value] * count
    mismatch = f"{name} has {len(value)} entries for {count} completions"
    if len(value) < count:
        raise ValueError(f"{mismatch}. Give one entry for each completion.")
    if len(value) > count:
        warnings.warn(f"{mismatch}; the extra ones are ignored.", stacklevel=7)
    return list(value[:count])


def _keyword_list(keywords: Any) -> list[str]:
    keywords = _plain(keywords)
    if not keywords or keywords != keywords:  # pandas marks a missing list with NaN.
        return []
    words = [keywords] if isinstance(keywords, str) else keywords
    if not isinstance(words, list | tuple | set) or not all(isinstance(word, str) for word in words):
        raise TypeError(f"Each completion's keywords must be a list of texts, not {keywords!r}.")
    return list(words)


def _four_weights(weights: Any) -> Any:
    weights = _plain(weights)
    if not isinstance(weights, list | tuple) or len(weights) < len(PARTS):
        raise ValueError(f"weights needs four numbers ({', '.join(PARTS)}), not {weights!r}.")
    return weights
