"""The assets that prepare data. Each calls one stage and reports its result."""

from pathlib import Path

import dagster as dg

from rm_pipeline.curation import checks as audit_checks
from rm_pipeline.orchestration import checks
from rm_pipeline.orchestration import resources as use
from rm_pipeline.orchestration.declaring import declare
from rm_pipeline.orchestration.launchpad import settings_last
from rm_pipeline.orchestration.metadata import image, roles_table, table
from rm_pipeline.orchestration.steps import Events, step
from rm_pipeline.pairs.lengths import LengthStats
from rm_pipeline.pairs.raw_files import RawListing
from rm_pipeline.pairs.summary import Cleaned
from rm_pipeline.stages import all as stages
from rm_pipeline.stages.data_audit import audit_data
from rm_pipeline.stages.length_stats import HISTOGRAM, THUMBNAIL
from rm_pipeline.stages.raw_files import list_raw_files
from rm_pipeline.stages.reply_only_pairs import Filtered
from rm_pipeline.stages.training_sets import build_training_sets, lost_decisions
from rm_pipeline.storage.artifacts import Artifact

CLEANING_CHECKS = ("not_empty", "column_rules_match", "labels_follow_scores", "margins_usable", "decisions_apply")
SPLIT_CHECKS = ("both_splits_filled", "holdout_as_asked", "decisions_stay")


@declare(stages.raw_files, "preparation", {"file"}, "settings_last")
def raw_files(
    context: dg.AssetExecutionContext, storage: use.StorageResource, rm_pipeline_settings: use.Standing
) -> Events:
    """The data files in the raw folder. One row per file, with its content hash."""
    with step(context, storage) as run:
        listing = list_raw_files(run.workspace, storage.raw_folder, storage.ignore)
        ignored = table([{"name": name} for name in listing.summary.ignored])
        metadata = {"folder": dg.MetadataValue.path(str(storage.raw_folder)), "ignored": ignored}
        yield from run.finish(listing, metadata, [settings_last(context, rm_pipeline_settings)])


@declare(stages.cleaned_pairs, "preparation", {"arrow"}, *CLEANING_CHECKS)
def cleaned_pairs(
    context: dg.AssetExecutionContext,
    raw_files: Artifact[RawListing],
    storage: use.StorageResource,
    cluster: use.ClusterResource,
    cleaning: use.CleaningResource,
    tokenizer: use.TokenizerResource,
    embedder: use.EmbedderResource,
) -> Events:
    """Pairs without chat markers, repeats or contradictions. One row per pair, with its prompt and origin."""
    with step(context, storage, cluster) as run:
        special_tokens = tokenizer.open(embedder, run.workspace).file.special_tokens
        cleaned = stages.cleaned_pairs(run.workspace, raw_files, cleaning, storage, special_tokens)
        counts = cleaned.summary
        files = [file.model_dump(include={"file", "read", "kept", "test_pairs"}) for file in counts.files]
        outcomes = [
            checks.not_empty(counts, "Check the raw files' columns."),
            checks.column_rules_match(storage.columns, [file.file for file in counts.files]),
            checks.Check("labels_follow_scores", counts.label_problem),
            checks.Check("margins_usable", counts.margin_problem),
            checks.Check("decisions_apply", counts.decided.problem),
        ]
        metadata = {
            "read": counts.read,
            "dropped": counts.dropped,
            "decisions": counts.decided.effects,
            "files": table(files),
            "columns": roles_table(counts),
        }
        yield from run.finish(cleaned, metadata, outcomes)


@declare(stages.length_stats, "preparation", {"huggingface", "matplotlib"})
def length_stats(
    context: dg.AssetExecutionContext,
    cleaned_pairs: Artifact[Cleaned],
    storage: use.StorageResource,
    cluster: use.ClusterResource,
    lengths: use.LengthsResource,
    tokenizer: use.TokenizerResource,
    embedder: use.EmbedderResource,
) -> Events:
    """Token counts of both replies, and the largest gap between them that a pair may have. One row per pair."""
    with step(context, storage, cluster) as run:
        measured = stages.length_stats(run.workspace, cleaned_pairs, lengths, tokenizer.open(embedder, run.workspace))
        stats = measured.summary
        metadata = {
            "histogram": image(measured.folder / THUMBNAIL, "Orange is past the cutoff."),
            "full histogram": image(measured.output(HISTOGRAM)),
            "cutoff": round(stats.cutoff, 2),
            "cutoff_quantile": stats.cutoff_quantile,
            "quantiles": {share: round(gap, 2) for share, gap in stats.quantiles.items()},
            "tokenizer": stats.tokenizer,
        }
        yield from run.finish(measured, metadata)


@declare(stages.reply_only_pairs, "preparation", {"parquet"}, "ledger_balances", "not_empty")
def reply_only_pairs(
    context: dg.AssetExecutionContext, length_stats: Artifact[LengthStats], storage: use.StorageResource
) -> Events:
    """The pairs within the cutoff, with their prompts blanked. One row per pair; the others are in dropped_pairs."""
    with step(context, storage) as run:
        kept = stages.reply_only_pairs(run.workspace, length_stats)
        outcomes = [checks.ledger_balances(kept.summary), checks.not_empty(kept.summary, "Raise --cutoff.")]
        yield from run.finish(kept, {"dropped": kept.summary.dropped}, outcomes)


@declare(stages.data_audit, "curation", {"parquet", "matplotlib"}, *audit_checks.CHECKS)
def data_audit(
    context: dg.AssetExecutionContext,
    raw_files: Artifact[RawListing],
    length_stats: Artifact[LengthStats],
    reply_only_pairs: Artifact[Filtered],
    storage: use.StorageResource,
    cluster: use.ClusterResource,
    audit: use.AuditResource,
    tokenizer: use.TokenizerResource,
    embedder: use.EmbedderResource,
    text: use.TextResource,
) -> Events:
    """Biases, truncation, noisy labels and drift, overall and per file and subset. One row per flagged pair."""
    with step(context, storage, cluster) as run:
        inputs = raw_files, length_stats, reply_only_pairs
        audited = audit_data(run.workspace, *inputs, audit, tokenizer.open(embedder, run.workspace), text.separator)
        plots = [name for name in audited.outputs if name.endswith((".png", ".svg"))]
        metadata = {Path(name).stem: image(audited.output(name)) for name in plots}
        overall = {"overall": audited.summary.overall.model_dump()}
        yield from run.finish(audited, {**metadata, **overall}, checks.each_of(audited.summary.findings))


@declare(stages.training_sets, "curation", {"parquet", "huggingface"}, *SPLIT_CHECKS)
def training_sets(
    context: dg.AssetExecutionContext,
    raw_files: Artifact[RawListing],
    cleaned_pairs: Artifact[Cleaned],
    length_stats: Artifact[LengthStats],
    reply_only_pairs: Artifact[Filtered],
    storage: use.StorageResource,
    cluster: use.ClusterResource,
    exports: use.ExportsResource,
    audit: use.AuditResource,
    text: use.TextResource,
) -> Events:
    """Train and holdout sets, split by prompt, without near-duplicates or benchmark prompts. One row per train pair."""
    with step(context, storage, cluster) as run:
        inputs = raw_files, cleaned_pairs, length_stats, reply_only_pairs
        sets = build_training_sets(run.workspace, *inputs, exports, text.separator, audit.max_length)
        metadata = sets.summary.model_dump(include={"snapshot", "train", "holdout", "removed", "longer_wins"})
        outcomes = [
            check(sets.summary, exports.holdout) for check in (checks.both_splits_filled, checks.holdout_as_asked)
        ]
        yield from run.finish(sets, metadata, [*outcomes, checks.decisions_stay(lost_decisions(run.workspace, sets))])


ASSETS = [raw_files, cleaned_pairs, length_stats, reply_only_pairs, data_audit, training_sets]
