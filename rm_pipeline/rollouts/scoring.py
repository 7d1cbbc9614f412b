"""Scores one file of rollouts with a rule reward or a model."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from rm_pipeline.errors import PipelineError
from rm_pipeline.execution.parallel import progress_bar
from rm_pipeline.reading.turns import as_json
from rm_pipeline.records import Record
from rm_pipeline.rewards.api import REWARDS, rewards_named, samples_for
from rm_pipeline.rewards.arguments import length_bounds
from rm_pipeline.rewards.formula import PARTS
from rm_pipeline.rewards.guarded import read
from rm_pipeline.rollouts.files import Rollout, read_rollouts
from rm_pipeline.rollouts.learning import DECIMALS, Learning, what_is_learned
from rm_pipeline.settings import TrainerSettings
from rm_pipeline.trainers import with_ranker

Scoring = Callable[[list[Rollout]], dict[str, Any]]
SCHEMA = pa.schema(
    {
        **dict.fromkeys(("source_row", "group"), pa.int64()),
        **dict.fromkeys(("prompt", "reply"), pa.large_string()),
        "characters": pa.int64(),
        "junk": pa.string(),
    }
)


class Scored(Record):
    model: str
    # What a model was sent.
    text: str | None
    replies: int
    unscored: int
    mean: float
    commonest_reward: float
    share_at_commonest: float
    # What the guard says of the replies, whichever reward scored them.
    junk: dict[str, int]
    learning: Learning | None


def score_file(path: Path, keys: Mapping[str, str], model: str, settings: TrainerSettings) -> tuple[pa.Table, Scored]:
    groups: dict[str, int] = {}
    tables = []
    with _scoring(model, settings) as (score, name, text), progress_bar("scoring", None, "replies") as bar:
        for rollouts in filter(None, read_rollouts(path, keys)):
            table = _described(rollouts, groups, settings)
            for column, values in score(rollouts).items():
                table = table.append_column(column.removesuffix("s"), pa.array(values, pa.float64(), from_pandas=True))
            tables.append(table)
            bar.update(len(rollouts))
    if not tables:
        raise PipelineError(f"{path} holds no reply to score. Give another file.")
    table = pa.concat_tables(tables)
    if table["reward"].null_count == len(table):
        raise PipelineError(f"{name} scored none of the replies in {path}. Check its limits.")
    return table, _summary(table, name, text, settings)


@contextmanager
def _scoring(model: str, settings: TrainerSettings) -> Iterator[tuple[Scoring, str, str | None]]:
    """With the model's name, and the text that it is sent."""
    if model in REWARDS:
        yield partial(_by_rules, model, settings), model, None
        return

    from rm_pipeline.evaluation.reply_model import reply_model

    is_address = "://" in model or model.startswith(("model:", "localhost:")) or model[0].isdigit()
    with reply_model(model if is_address else f"model:{model}", "--model", settings) as found:

        def score(rollouts: list[Rollout]) -> dict[str, Any]:
            return {"rewards": found.score([one.prompt for one in rollouts], [one.reply for one in rollouts])}

        yield score, found.name, f"{found.choice.form} (by {found.choice.decided_by})"


def _arguments(rollouts: list[Rollout], settings: TrainerSettings) -> tuple[Any, Any, Any, Any, Any]:
    _, _, replies, keywords, shortest, longest, _ = zip(*rollouts, strict=True)
    bounds = length_bounds(shortest, settings.min_len), length_bounds(longest, settings.max_len)
    return replies, *bounds, settings.weights, keywords


def _by_rules(name: str, settings: TrainerSettings, rollouts: list[Rollout]) -> dict[str, Any]:
    prompts, replies = [one.prompt for one in rollouts], [one.reply for one in rollouts]
    return with_ranker(
        name, rewards_named(name, *_arguments(rollouts, settings), settings, prompts), prompts, replies, settings
    )


def _described(rollouts: list[Rollout], groups: dict[str, int], settings: TrainerSettings) -> pa.Table:
    prompts = [one.prompt for one in rollouts]
    samples = samples_for("guarded", *_arguments(rollouts, settings), prompts)
    columns = {
        "source_row": [one.row for one in rollouts],
        "group": [groups.setdefault(one.group, len(groups)) if one.group else None for one in rollouts],
        "prompt": list(map(_as_cell, prompts)),
        "reply": [_as_cell(one.reply) for one in rollouts],
        "characters": [len(sample.text) for sample in samples],
        "junk": [read(sample, settings).junk for sample in samples],
    }
    return pa.table(columns, SCHEMA)


def _as_cell(value: Any) -> str | None:
    return value if value is None or isinstance(value, str) else as_json(value)


def _summary(table: pa.Table, name: str, text: str | None, settings: TrainerSettings) -> Scored:
    rewards, groups = table["reward"].to_numpy(), table["group"].fill_null(-1).to_numpy()
    parts = {}
    if "is_junk" in table.column_names:
        by_guard = np.where(table["is_junk"].to_numpy(), rewards - 1, 0)
        parts = {"junk": by_guard, "ranker": rewards - by_guard}
    elif name in REWARDS:
        parts = {
            part: weight * table[f"{part}_reward"].to_numpy()
            for part, weight in zip(PARTS, settings.weights, strict=True)
        }
    known = rewards[~np.isnan(rewards)]
    values, counts = np.unique(known.round(DECIMALS), return_counts=True)
    return Scored(
        model=name,
        text=text,
        replies=len(table),
        unscored=len(table) - len(known),
        mean=known.mean(),
        commonest_reward=values[counts.argmax()],
        share_at_commonest=counts.max() / len(known),
        junk=dict(Counter(table["junk"].drop_null().to_pylist()).most_common()),
        learning=what_is_learned(rewards, parts, table["characters"].to_numpy(), groups),
    )
