"""The things that the server can serve, behind one small interface."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from rm_pipeline.errors import PipelineError
from rm_pipeline.models import baseline
from rm_pipeline.rewards.api import compute_rewards
from rm_pipeline.settings import RewardSettings, ServerSettings
from rm_pipeline.storage.hashing import array_digest, code_version, digest


class Query(NamedTuple):
    text: str
    prompt: str | None = None
    label: Any = None


# "rewards", and any further figures per query.
Scores = dict[str, list[float]]


@dataclass(frozen=True)
class Scorer:
    name: str
    identity: str
    score: Callable[[Sequence[Query]], Scores]
    device: str = "cpu"
    # For a language model: where its tokenizer is, how much it reads, and how its texts should end.
    tokenizer: str | None = None
    max_length: int | None = None
    render: str = "plain"


@contextmanager
def loaded_scorer(name: str, settings: ServerSettings) -> Iterator[Scorer]:
    if name == "rules":
        recipe = settings.model_dump(include=set(RewardSettings.model_fields) - {"device"})

        def score(queries: Sequence[Query]) -> Scores:
            texts = [query.text for query in queries]
            return {
                "rewards": compute_rewards(
                    texts, settings.min_len, settings.max_len, settings.weights, reward_settings=settings
                )
            }

        yield Scorer(name, digest(name, recipe, code_version())[:16], score)
    elif Path(name, baseline.DESCRIPTION).exists():
        model = baseline.Baseline.load(Path(name))
        yield Scorer(
            name, array_digest(model.weights)[:16], lambda queries: {"rewards": model.score([q.text for q in queries])}
        )
    else:
        raise PipelineError(f"{name} is neither rules nor a baseline_model folder.")
