"""The reward functions that trainers call."""

import threading
from collections.abc import Sequence
from functools import cache
from typing import TYPE_CHECKING, Any

from rm_pipeline.rewards.arguments import as_samples
from rm_pipeline.rewards.formula import Similarities, formula_rewards

if TYPE_CHECKING:
    from rm_pipeline.models.embedder import Embedder
    from rm_pipeline.settings import RewardSettings

_embedders: dict[tuple[str, str], "Embedder"] = {}
_embedders_lock = threading.Lock()


def compute_rewards(
    completions: Sequence[Any],
    min_len: int | Sequence[int] = 100,
    max_len: int | Sequence[int] = 300,
    weights: Sequence[float] | Sequence[Sequence[float]] = (0.25, 0.25, 0.25, 0.25),
    return_components: bool = False,
    **kwargs: Any,
) -> list[float] | dict[str, list[float]]:
    """Scores each completion as the weighted sum of four parts. The answer is what follows `</think>:`.

    - length, 1 to 2: 2 if the answer has `min_len` to `max_len` characters, falling off on either side.
    - format, 2 or -2: 2 if there is a `<think>` block with something in it, closed by the delimiter.
    - keyword: 2, 1.2 or 0.8 as the answer's mean similarity to its keywords reaches 0.6, 0.4 or neither;
      0.8 without keywords, and -2 for a blank answer with keywords.
    - language: 2, 1.4 or 0.7 as the share of Chinese characters in the whole text reaches 0.9, 0.7 or neither.

    `min_len`, `max_len` and `weights` take one value or one per completion. `keywords` takes one list per completion.
    `reward_settings` takes a `RewardSettings` with another delimiter, thresholds, embedder or device. Other keyword
    arguments are ignored, because trainers pass every dataset column.

    >>> round(compute_rewards(["<think>想一想</think>:北京是中国的首都。"])[0], 2)
    1.15
    """
    settings = kwargs.get("reward_settings") or _default_settings()
    samples = as_samples(completions, kwargs.get("keywords"), min_len, max_len, weights)
    scores = formula_rewards(samples, settings, shared_similarities(settings))
    return scores if return_components else scores["rewards"]


def shared_similarities(settings: "RewardSettings") -> Similarities:
    """Backed by one model per process, which loads when the first keyword comes."""

    def similarities(texts: Sequence[str], keywords: Sequence[Sequence[str]]) -> list[float]:
        from rm_pipeline.models.embedder import Embedder

        key = settings.embedder, settings.device
        with _embedders_lock:
            embedder = _embedders.setdefault(key, Embedder(*key))
        return embedder.similarities(texts, keywords)

    return similarities


@cache
def _default_settings() -> "RewardSettings":
    from rm_pipeline.settings import RewardSettings

    return RewardSettings()
