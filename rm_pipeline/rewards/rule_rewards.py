"""The `rule_rewards` stage: the rule reward of both sides of every kept pair."""

import json
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import cache, partial

import numpy as np
import pyarrow as pa

from rm_pipeline.models.embedder import Embedder
from rm_pipeline.pairs.pair_set import SIDES, PairSet, Source
from rm_pipeline.parallel import progress_bar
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
from rm_pipeline.storage.files import read_arrow, write_json, write_parquet
from rm_pipeline.storage.hashing import text_key
from rm_pipeline.storage.score_cache import ScoreCache, open_scores
from rm_pipeline.storage.workspace import Draft, Facts, Result, Workspace

OUTPUT = "rule_rewards.parquet"
REWARDS = {"": formula_rewards, "guarded_": guarded_parts}
COLUMNS = [prefix + name for prefix in REWARDS for name in ("reward", *(f"{part}_reward" for part in PARTS))]
SHARD_SCHEMA = pa.schema([(f"{side}_{column}", pa.float64()) for side in SIDES for column in COLUMNS])
INPUT_COLUMNS = (*SIDES, "keywords", "min_len", "max_len")
TEXTS_PER_SAVE = 512
JUNK_TRIAL_REPLIES = 100


def score_rules(workspace: Workspace, kept: Result, rules: RuleSettings, embedder: Embedder) -> Result:
    pairs = PairSet.load(kept)
    has_keywords = pairs.column("has_keywords")

    def key_of(source: Source) -> tuple:
        model = embedder.source.identity if has_keywords[source.positions].any() else None
        return source.shard, rules.model_dump(), model

    def make(draft: Draft) -> Facts:
        tables = []
        with progress_bar("rule_rewards", len(pairs)) as bar, ExitStack() as stack:
            saved = cache(lambda: stack.enter_context(open_scores(draft.cache, f"embedder-{embedder.source.identity}")))
            similarities = partial(_saved_similarities, saved, embedder)
            for source in pairs.sources:
                batches = partial(_scored_batches, pairs, source, rules, similarities, bar.update)
                tables.append(read_arrow(draft.cache / draft.shard("rewards", key_of(source), SHARD_SCHEMA, batches)))
                bar.update(source.positions.stop - bar.n)
            trial = _junk_trial(pairs, rules, similarities)
        scores = pa.concat_tables(tables).filter(pairs.kept)
        write_parquet(draft.output(OUTPUT), _one_row_per_side(pairs, scores))
        facts = _summarize(pairs, scores, rules) | {"junk_wins": trial}
        write_json(draft.output("rule_rewards.json"), facts)
        return facts

    return workspace.build("rule_rewards", [kept], [key_of(source) for source in pairs.sources], make)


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


def _scored_batches(
    pairs: PairSet, source: Source, rules: RuleSettings, similarities: Similarities, advance: Callable[[int], object]
) -> Iterator[pa.RecordBatch]:
    for batch in pairs.shard_batches(source, INPUT_COLUMNS):
        yield score_batch(batch, rules, similarities)
        advance(len(batch))


def _saved_similarities(
    saved: Callable[[], ScoreCache], embedder: Embedder, texts: Sequence[str], keywords: Sequence[Sequence[str]]
) -> list[float]:
    """Saved by text, so that an edited file or another threshold embeds nothing twice."""
    rows = list(zip(texts, keywords, strict=True))
    keys = [text_key(json.dumps(row)) for row in rows]
    known = saved().get(keys)
    missing = [(key, *row) for key, row in dict(zip(keys, rows, strict=True)).items() if key not in known]
    for start in range(0, len(missing), TEXTS_PER_SAVE):
        new_keys, new_texts, new_keywords = zip(*missing[start : start + TEXTS_PER_SAVE], strict=True)
        found = dict(zip(new_keys, embedder.similarities(new_texts, new_keywords), strict=True))
        saved().put(found.items())
        known |= found
    return [known[key] for key in keys]


def _one_row_per_side(pairs: PairSet, scores: pa.Table) -> pa.Table:
    origins = pairs.origins().filter(pairs.kept).take(np.arange(len(scores)).repeat(2))
    table = origins.append_column("side", pa.array(SIDES).take(np.tile([0, 1], len(scores))))
    for column in COLUMNS:
        interleaved = np.column_stack([scores[f"{side}_{column}"].to_numpy() for side in SIDES]).ravel()
        table = table.append_column(column, pa.array(interleaved))
    return table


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
