"""The `training_sets` stage: which kept pairs go to train, which to the holdout, and which to neither."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rm_pipeline.curation import signatures
from rm_pipeline.curation.benchmarks import OVERLAP_SCHEMA, Benchmarks, benchmark_files
from rm_pipeline.curation.dataset_card import dataset_card
from rm_pipeline.curation.exports import FOLDER, write_exports, write_training_texts
from rm_pipeline.curation.near_duplicates import find_originals
from rm_pipeline.curation.splitting import BRIDGE, HOLDOUT, split_pairs
from rm_pipeline.errors import PipelineError
from rm_pipeline.pairs.length_stats import longer_wins, signed_gaps
from rm_pipeline.pairs.pair_set import PairSet
from rm_pipeline.pairs.shard_map import Derivation, derived_shards, map_shards
from rm_pipeline.settings import ReadingSettings, TrainingSetSettings
from rm_pipeline.storage.hashing import file_digest
from rm_pipeline.storage.workspace import Draft, Facts, Result, Workspace


def build_training_sets(
    workspace: Workspace,
    kept: Result,
    settings: TrainingSetSettings,
    reading: ReadingSettings,
    separator: str,
    max_length: int,
) -> Result:
    benchmarks = {path: file_digest(path) for path in benchmark_files(settings.benchmark)}

    def make(draft: Draft) -> Facts:
        before = pairs = PairSet.load(kept)
        job = Derivation("signatures", None, signatures.INPUT_COLUMNS, signatures.SCHEMA, holds_gil=True)
        shards = derived_shards(draft, pairs, job, lambda _: signatures.sign_batch)
        keys, texts = signatures.read_signatures(shards, len(pairs))

        # Over all pairs read, so that a moved cutoff cannot move a pair to the other side.
        sides = split_pairs(keys[:, 0], keys[:, 1:], texts[0], pairs.file_numbers, settings.holdout)
        overlap = _benchmark_overlap(draft, pairs, benchmarks, reading)
        pairs = pairs.dropping(overlap.is_valid().to_numpy(), "benchmark_overlap").dropping(
            sides == BRIDGE, "bridges_split"
        )
        whole_prompts = signatures.read_whole_prompt_keys(shards)
        originals = find_originals(pairs, whole_prompts, keys[:, 1:], texts[1:], settings.near_duplicates)
        del texts
        unbalanced = pairs = pairs.dropping(originals >= 0, "near_duplicate")
        if settings.balance_lengths:
            pairs = _balanced(pairs, sides == HOLDOUT)

        split = pc.if_else(pairs.kept, pc.if_else(sides == HOLDOUT, "holdout", "train"), "removed")
        replace(before, index=before.index.append_column("split", split)).save(draft)
        removed = before.kept & ~pairs.kept
        write_exports(
            draft, pairs, sides == HOLDOUT, removed, _matches(pairs, overlap, originals), settings.export, separator
        )
        write_training_texts(draft, settings.export, separator, max_length)
        facts = {
            "train": int((pairs.kept & (sides != HOLDOUT)).sum()),
            "holdout": int((pairs.kept & (sides == HOLDOUT)).sum()),
            "removed": pairs.drop_counts(removed),
            "longer_wins_before_balancing": longer_wins(signed_gaps(pairs)[unbalanced.kept]),
            "longer_wins": longer_wins(signed_gaps(pairs)[pairs.kept]),
        }
        card = dataset_card(workspace, pairs, facts, settings, separator, benchmarks)
        draft.output(f"{FOLDER}/README.md").write_text(card, encoding="utf-8")
        return facts

    recipe = [
        settings.model_dump(),
        separator,
        max_length,
        [(path.name, content) for path, content in benchmarks.items()],
        reading.columns,
    ]
    return workspace.build("training_sets", [kept], recipe, make)


def _benchmark_overlap(
    draft: Draft, pairs: PairSet, files: dict[Path, str], reading: ReadingSettings
) -> pa.ChunkedArray:
    if not files:
        return pa.chunked_array([pa.nulls(len(pairs), pa.string())])
    key = [(path.name, content) for path, content in files.items()], reading.columns
    job = Derivation("benchmarks", key, ["prompt", "turns"], OVERLAP_SCHEMA)
    return map_shards(draft, pairs, job, lambda _: Benchmarks(list(files), reading.columns))["benchmark"]


def _balanced(pairs: PairSet, is_holdout: np.ndarray) -> PairSet:
    """In each split, removes pairs of the commoner kind until the longer reply wins as often as it loses."""
    gaps = signed_gaps(pairs)
    luck = pairs.column("chosen_hash") ^ pairs.column("reject_hash") ^ pairs.column("prompt_hash")
    surplus = np.zeros(len(pairs), bool)
    for split in (~is_holdout, is_holdout):
        rare, common = sorted((np.flatnonzero(pairs.kept & split & kind) for kind in (gaps > 0, gaps < 0)), key=len)
        if len(common) and not len(rare) and split is not is_holdout:
            raise PipelineError(
                "Lengths cannot be balanced: the longer reply wins in every training pair or in none. "
                "Add pairs of the other kind, or run without --balance-lengths."
            )
        surplus[common[np.argsort(luck[common])[len(rare) :]]] = True
    return pairs.dropping(surplus, "length_balance")


def _matches(pairs: PairSet, overlap: pa.ChunkedArray, originals: np.ndarray) -> pa.Table:
    """What each removed pair matched: a benchmark file, or the pair that it nearly repeats."""
    origins = pairs.origins().take(pa.array(originals, mask=originals < 0))
    return pa.table(
        {"matched_file": pc.coalesce(origins["source_file"], overlap), "matched_row": origins["source_row"]}
    )
