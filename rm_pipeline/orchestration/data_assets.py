"""The assets that prepare data. Each calls one plain function and reports its result. Docstrings show in the UI."""

from pathlib import Path

import dagster as dg
import pyarrow as pa

from rm_pipeline.curation.audit import audit_pairs
from rm_pipeline.curation.exports import export_path
from rm_pipeline.curation.findings import FINDINGS
from rm_pipeline.curation.training_sets import build_training_sets
from rm_pipeline.orchestration import checks
from rm_pipeline.orchestration import resources as use
from rm_pipeline.orchestration.metadata import described, described_file, image, table
from rm_pipeline.orchestration.steps import GROUP, step
from rm_pipeline.pairs.cleaned_pairs import clean_pairs
from rm_pipeline.pairs.length_stats import HISTOGRAM, THUMBNAIL, measure_lengths
from rm_pipeline.pairs.pair_set import PairSet
from rm_pipeline.pairs.raw_files import list_raw_files
from rm_pipeline.pairs.reply_only_pairs import KEPT, filter_pairs


@dg.asset(group_name=GROUP)
def raw_files(context: dg.AssetExecutionContext, storage: use.StorageResource) -> dg.MaterializeResult:
    """The data files in the raw folder. One row per file, with its content hash."""
    with step(context, storage) as run:
        result = list_raw_files(run.workspace, storage.raw_folder, storage.ignore)
        files, ignored = result.facts["files"], result.facts["ignored"]
        metadata = described(pa.Table.from_pylist(files), len(files)) | {
            "folder": dg.MetadataValue.path(storage.raw_folder)
        }
        return run.finish(result, metadata | {"ignored": table([{"name": name} for name in ignored])})


@dg.asset(
    group_name=GROUP, deps=[raw_files], check_specs=checks.specs("cleaned_pairs", "not_empty", "column_rules_match")
)
def cleaned_pairs(
    context: dg.AssetExecutionContext,
    storage: use.StorageResource,
    cluster: use.ClusterResource,
    cleaning: use.CleaningResource,
    tokenizer: use.TokenizerResource,
    embedder: use.EmbedderResource,
) -> dg.MaterializeResult:
    """Pairs without chat markers, repeats or contradictions. One row per pair, with its prompt and origin."""
    with step(context, storage, cluster) as run:
        listing, counter = run.workspace.latest("raw_files"), tokenizer.open(embedder, run.workspace)
        result = clean_pairs(run.workspace, storage.raw_folder, listing, storage, cleaning, counter)
        pairs, facts = PairSet.load(result), result.facts
        files = [
            {
                "file": s.name,
                "read": s.pairs,
                "kept": int(pairs.kept[s.positions].sum()),
            }
            for s in pairs.sources
        ]
        metadata = {"read": facts["read"], "dropped": facts["dropped"], "files": table(files)}
        if facts["kept"]:
            metadata |= described(pairs.head(5), facts["kept"])
        rules_match = checks.column_rules_match(storage.columns, [source.name for source in pairs.sources])
        return run.finish(result, metadata, [checks.not_empty(facts, "Check the raw files' columns."), rules_match])


@dg.asset(group_name=GROUP, deps=[cleaned_pairs])
def length_stats(
    context: dg.AssetExecutionContext,
    storage: use.StorageResource,
    cluster: use.ClusterResource,
    lengths: use.LengthsResource,
    tokenizer: use.TokenizerResource,
    embedder: use.EmbedderResource,
) -> dg.MaterializeResult:
    """Token counts of both replies, and the largest gap between them that a pair may have. One row per pair."""
    with step(context, storage, cluster) as run:
        cleaned, counter = run.workspace.latest("cleaned_pairs"), tokenizer.open(embedder, run.workspace)
        result = measure_lengths(run.workspace, cleaned, lengths, counter)
        pairs = PairSet.load(result)
        counts = pairs.index.select(["source_row", "chosen_tokens", "reject_tokens"]).filter(pairs.kept)
        metadata = {
            "histogram": image((result.folder / THUMBNAIL).read_bytes(), "Orange is past the cutoff."),
            "full histogram": image(result.output(HISTOGRAM).read_bytes()),
        }
        return run.finish(result, metadata | result.facts | described(counts, len(counts)))


@dg.asset(
    group_name=GROUP, deps=[length_stats], check_specs=checks.specs("reply_only_pairs", "ledger_balances", "not_empty")
)
def reply_only_pairs(context: dg.AssetExecutionContext, storage: use.StorageResource) -> dg.MaterializeResult:
    """The pairs within the cutoff, with their prompts blanked. One row per pair; the others are in dropped_pairs."""
    with step(context, storage) as run:
        result = filter_pairs(run.workspace, run.workspace.latest("length_stats"))
        read = run.workspace.latest("cleaned_pairs").facts["read"]
        outcomes = [checks.ledger_balances(read, result.facts), checks.not_empty(result.facts, "Raise --cutoff.")]
        return run.finish(result, described_file(result.output(KEPT)) | {"dropped": result.facts["dropped"]}, outcomes)


@dg.asset(group_name=GROUP, deps=[reply_only_pairs], check_specs=checks.specs("data_audit", *FINDINGS))
def data_audit(
    context: dg.AssetExecutionContext,
    storage: use.StorageResource,
    cluster: use.ClusterResource,
    audit: use.AuditResource,
    tokenizer: use.TokenizerResource,
    embedder: use.EmbedderResource,
    text: use.TextResource,
) -> dg.MaterializeResult:
    """Biases, truncation, conflicting labels and drift, overall and per file and subset. One row per flagged pair."""
    with step(context, storage, cluster) as run:
        kept, counter = run.workspace.latest("reply_only_pairs"), tokenizer.open(embedder, run.workspace)
        result = audit_pairs(run.workspace, kept, audit, counter, text.separator)
        plots = {
            Path(name).stem: image(result.output(name).read_bytes()) for name in result.outputs if name.endswith(".png")
        }
        metadata = (
            plots
            | {"overall": result.facts["overall"]}
            | described_file(result.output("data_audit/flagged_pairs.parquet"))
        )
        return run.finish(result, metadata, [checks.outcome(*finding) for finding in result.facts["findings"].items()])


@dg.asset(group_name=GROUP, deps=[reply_only_pairs], check_specs=checks.specs("training_sets", "both_splits_filled"))
def training_sets(
    context: dg.AssetExecutionContext,
    storage: use.StorageResource,
    cluster: use.ClusterResource,
    exports: use.ExportsResource,
    audit: use.AuditResource,
    text: use.TextResource,
) -> dg.MaterializeResult:
    """Train and holdout sets, split by prompt, without near-duplicates or benchmark prompts. One row per train pair."""
    with step(context, storage, cluster) as run:
        result = build_training_sets(
            run.workspace, run.workspace.latest("reply_only_pairs"), exports, storage, text.separator, audit.max_length
        )
        metadata = result.facts | described_file(result.output(export_path(exports.export[-1], "train")))
        return run.finish(result, metadata, [checks.both_splits_filled(result.facts, exports.holdout)])


ASSETS = [raw_files, cleaned_pairs, length_stats, reply_only_pairs, data_audit, training_sets]
