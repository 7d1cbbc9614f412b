"""Each artifact as the table that its page describes, and that another asset gets for it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from rm_pipeline.curation import exports
from rm_pipeline.curation.summary import TrainingSets
from rm_pipeline.errors import PipelineError
from rm_pipeline.models.checkpoint import Point
from rm_pipeline.pairs.lengths import TOKENS_SCHEMA
from rm_pipeline.pairs.pair_set import PairSet
from rm_pipeline.stages import data_audit, hack_probes, http_eval, label_review, reply_only_pairs, rule_rewards
from rm_pipeline.stages.released_model import Release
from rm_pipeline.stages.reward_model import Trained
from rm_pipeline.storage.artifacts import Artifact
from rm_pipeline.storage.eval_files import REGRESSED
from rm_pipeline.storage.files import side_by_side

TIMELINE_COLUMNS = ("time", "decision", "model", "snapshot", "incumbent", "sentence")
MAIN_FILES = {
    "reply_only_pairs": reply_only_pairs.KEPT,
    "rule_rewards": rule_rewards.OUTPUT,
    "data_audit": data_audit.FLAGGED,
    "http_eval": http_eval.SCORES,
    "hack_probes": hack_probes.TEXTS,
    "label_review": label_review.DOUBTS,
    "model_comparison": REGRESSED,
}


def table_of(artifact: Artifact[Any], options: Mapping[str, Any]) -> pa.Table:
    if path := main_file(artifact, options):
        return pq.read_table(path)
    if artifact.name == "cleaned_pairs":
        return pa.concat_tables(PairSet.load(artifact).kept_batches())
    if artifact.name == "length_stats":
        pairs = PairSet.load(artifact)
        return side_by_side(pairs.origins(), pairs.index.select(TOKENS_SCHEMA.names)).filter(pairs.kept)
    if isinstance(trained := artifact.summary, Trained):
        curve = trained.model.train_curve if trained.model else []
        return pa.table({name: [getattr(point, name) for point in curve] for name in Point.model_fields})
    if isinstance(release := artifact.summary, Release):
        entries = release.timeline.entries if release.timeline else []
        return pa.table({name: [getattr(entry, name) for entry in entries] for name in TIMELINE_COLUMNS})
    summary = artifact.summary.model_dump()
    return pa.Table.from_pylist(summary["files"] if artifact.name == "raw_files" else [summary])


def main_file(artifact: Artifact[Any], options: Mapping[str, Any]) -> Path | None:
    if isinstance(artifact.summary, TrainingSets):
        return artifact.output(_export_file(artifact.summary, options))
    return artifact.output(MAIN_FILES[artifact.name]) if artifact.name in MAIN_FILES else None


def _export_file(sets: TrainingSets, options: Mapping[str, Any]) -> str:
    """The train pairs unless the holdout is asked for, so that nobody trains on it by accident."""
    export, split = options.get("export", sets.exports[-1]), options.get("split", "train")
    if export not in sets.exports or split not in exports.SPLITS:
        raise PipelineError(
            f"training_sets has no export {export} with a split {split}. "
            f"Its exports are {', '.join(sets.exports)}, and its splits are train and holdout."
        )
    return f"{exports.FOLDER}/{exports.export_path(export, split)}"
