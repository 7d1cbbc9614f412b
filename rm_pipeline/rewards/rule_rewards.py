"""The `rule_rewards` stage: the rule reward of both sides of every kept pair."""

import json
from collections import Counter
from collections.abc import Sequence
from contextlib import nullcontext
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa

from rm_pipeline.models.embedder import Embedder
from rm_pipeline.pairs.pair_set import SIDES, PairSet
from rm_pipeline.pairs.shard_map import Derivation, map_shards
from rm_pipeline.rewards.formula import (
    BEST,
    PARTS,
    THINK_CLOSE,
    THINK_OPEN,
    WORST,
    Sample,
    Similarities,
    formula_rewards,
)
from rm_pipeline.rewards.guarded import guarded_parts
from rm_pipeline.rewards.junk_trial import junk_trial
from rm_pipeline.settings import RuleSettings
from rm_pipeline.storage.files import parquet_sink, write_json
from rm_pipeline.storage.hashing import text_key
from rm_pipeline.storage.score_cache import ScoreCache, open_scores
from rm_pipeline.storage.workspace import Draft, Facts, Result, Workspace

OUTPUT = "rule_rewards.parquet"
REWARDS = {"": formula_rewards, "guarded_": guarded_parts}
COLUMNS = [prefix + name for prefix in REWARDS for name in ("reward", *(f"{part}_reward" for part in PARTS))]
SHARD_SCHEMA = pa.schema([(f"{side}_{column}", pa.float64()) for side in SIDES for column in COLUMNS])
INPUT_COLUMNS = (*SIDES, "keywords", "min_len", "max_len")
TEXTS_PER_SAVE = 512
ROWS_PER_WRITE = 100_000
JUNK_TRIAL_REPLIES = 100


def score_rules(workspace: Workspace, kept: Result, rules: RuleSettings, embedder: Embedder) -> Result:
    pairs = PairSet.load(kept)
    model = embedder.source.identity if pairs.column("has_keywords").any() else None
    job = Derivation("rewards", [rules.model_dump(), model], INPUT_COLUMNS, SHARD_SCHEMA, True, stays_here=bool(model))

    def make(draft: Draft) -> Facts:
        with open_scores(draft.cache, f"embedder-{model}") if model else nullcontext() as saved:
            similarities = partial(_saved_similarities, saved, embedder) if saved else _no_keywords
            score = partial(score_batch, rules=RuleSettings(**rules.model_dump()), similarities=similarities)
            scores = map_shards(draft, pairs, job, lambda _: score).filter(pairs.kept)
            trial = _junk_trial(pairs, rules, similarities)
        _write(draft.output(OUTPUT), pairs, scores)
        facts = _summarize(pairs, scores, rules) | {"junk_wins": trial}
        write_json(draft.output("rule_rewards.json"), facts)
        return facts

    return workspace.build("rule_rewards", [kept], job.key, make)


def samples_of(batch: pa.RecordBatch, side: str, rules: RuleSettings) -> list[Sample]:
    rows = zip(*(batch[name].to_pylist() for name in (side, "keywords", "min_len", "max_len")), strict=True)
    return [
        Sample(
            text,
            keywords or [],
            rules.min_len if shortest is None else shortest,
            rules.max_len if longest is None else longest,
            rules.weights,
        )
        for text, keywords, shortest, longest in rows
    ]


def score_batch(batch: pa.RecordBatch, rules: RuleSettings, similarities: Similarities) -> pa.RecordBatch:
    samples = [samples_of(batch, side, rules) for side in SIDES]
    columns = [
        part for side in samples for reward in REWARDS.values() for part in reward(side, rules, similarities).values()
    ]
    return pa.record_batch(columns, SHARD_SCHEMA)


def _no_keywords(texts: Sequence[str], keywords: Sequence[Sequence[str]]) -> list[float]:
    raise AssertionError("The index says that no row has keywords.")


def _saved_similarities(
    saved: ScoreCache, embedder: Embedder, texts: Sequence[str], keywords: Sequence[Sequence[str]]
) -> list[float]:
    """Saved by text, so that an edited file or another threshold embeds nothing twice."""
    rows = list(zip(texts, keywords, strict=True))
    keys = [text_key(json.dumps(row)) for row in rows]
    known = saved.get(keys)
    missing = [(key, *row) for key, row in dict(zip(keys, rows, strict=True)).items() if key not in known]
    for start in range(0, len(missing), TEXTS_PER_SAVE):
        new_keys, new_texts, new_keywords = zip(*missing[start : start + TEXTS_PER_SAVE], strict=True)
        found = dict(zip(new_keys, embedder.similarities(new_texts, new_keywords), strict=True))
        saved.put(found.items())
        known |= found
    return [known[key] for key in keys]


def _write(path: Path, pairs: PairSet, scores: pa.Table) -> None:
    origins = pairs.origins().filter(pairs.kept)
    schema = pa.schema([*origins.schema, ("side", pa.string()), *((column, pa.float64()) for column in COLUMNS)])
    with parquet_sink(path, schema) as sink:
        for start in range(0, len(scores), ROWS_PER_WRITE):
            some = scores.slice(start, ROWS_PER_WRITE)
            sides = {"side": pa.array(SIDES).take(np.tile([0, 1], len(some)))}
            interleaved = {
                name: np.column_stack([some[f"{side}_{name}"] for side in SIDES]).ravel() for name in COLUMNS
            }
            sink.write(origins.take(start + np.arange(len(some)).repeat(2)), sides, interleaved)


def _junk_trial(pairs: PairSet, rules: RuleSettings, similarities: Similarities) -> Facts:
    kept, mask = np.flatnonzero(pairs.kept), np.zeros(len(pairs), bool)
    mask[kept[np.argsort(pairs.column("chosen_hash")[kept], kind="stable")[:JUNK_TRIAL_REPLIES]]] = True
    samples = [
        sample for _, batch in pairs.batches(mask, INPUT_COLUMNS) for sample in samples_of(batch, "chosen", rules)
    ]
    return junk_trial(
        samples,
        {
            "rules": lambda some: formula_rewards(some, rules, similarities)["rewards"],
            "guarded": lambda some: guarded_parts(some, rules, similarities)["rewards"],
        },
    )


def _agreement(scores: pa.Table, column: str) -> Facts:
    delta = scores[f"chosen_{column}"].to_numpy() - scores[f"reject_{column}"].to_numpy()
    counts = {"wins": int((delta > 0).sum()), "ties": int((delta == 0).sum()), "losses": int((delta < 0).sum())}
    return {"agreement": counts["wins"] / len(delta)} | counts


def _summarize(pairs: PairSet, scores: pa.Table, rules: RuleSettings) -> Facts:
    junk = sum(int((scores[f"{side}_guarded_keyword_reward"].to_numpy() == WORST).sum()) for side in SIDES)
    well_formed = sum(int((scores[f"{side}_format_reward"].to_numpy() == BEST).sum()) for side in SIDES)
    return {
        "pairs": len(scores),
        **_agreement(scores, "reward"),
        "guarded": _agreement(scores, "guarded_reward") | {"junk_replies": junk},
        "means": {name: float(scores[name].to_numpy().mean()) for name in scores.column_names},
        "pairs_with_keywords": int(pairs.column("has_keywords")[pairs.kept].sum()),
        "well_formed_replies": well_formed,
        "format_problem": None if well_formed else _format_problem(pairs.head(500)["chosen"].to_pylist(), rules),
    }


def _format_problem(texts: list[str], rules: RuleSettings) -> str:
    """The likely reason why no reply passes the format rule."""
    closed = [text for text in texts if THINK_CLOSE in text]
    if not closed:
        if any(THINK_OPEN in text for text in texts):
            return f"Replies open {THINK_OPEN} but never close it; they may have been cut short."
        return f"The replies have no {THINK_OPEN} block, so the format part is -2 for all and separates nothing."
    if not any(rules.delimiter in text for text in closed):
        following = Counter(text.partition(THINK_CLOSE)[2][:1] for text in closed).most_common(1)[0][0]
        found = THINK_CLOSE + (following if following in (":", "：") else "")
        return f"Replies' thinking ends with {found}, not with {rules.delimiter}. Set --delimiter '{found}'."
    if not any(THINK_OPEN in text for text in closed):
        return f"Replies close their thinking but have no {THINK_OPEN}; the chat template probably supplied it."
    return f"Every {THINK_OPEN} block is empty."
