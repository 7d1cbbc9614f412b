"""The assets that people read."""

from pathlib import Path

import dagster as dg

from rm_pipeline.curation.summary import Audit, TrainingSets
from rm_pipeline.orchestration import resources as use
from rm_pipeline.orchestration.declaring import declare
from rm_pipeline.orchestration.report_links import link_to
from rm_pipeline.orchestration.steps import Events, step
from rm_pipeline.pairs.lengths import LengthStats
from rm_pipeline.pairs.summary import Cleaned
from rm_pipeline.rewards.summary import RewardSummary
from rm_pipeline.stages import all as stages
from rm_pipeline.stages.hack_probes import Probes
from rm_pipeline.stages.http_eval import Evaluated
from rm_pipeline.stages.label_review import PAGE, TO_REVIEW, Reviewed, review_labels
from rm_pipeline.stages.model_comparison import Judged
from rm_pipeline.stages.output_folder import with_unknown_snapshots
from rm_pipeline.stages.released_model import Release
from rm_pipeline.stages.report import OUTPUT, linked_files
from rm_pipeline.stages.reward_model import Trained
from rm_pipeline.storage.artifacts import Artifact


@declare(stages.label_review, "curation", {"csv", "html"})
def label_review(
    context: dg.AssetExecutionContext,
    data_audit: Artifact[Audit],
    training_sets: Artifact[TrainingSets],
    http_eval: Artifact[Evaluated] | None,
    storage: use.StorageResource,
) -> Events:
    """The labels, the most doubted first. One row per pair; the first are in to_review.csv and on the review page."""
    with step(context, storage) as run:
        review = review_labels(run.workspace, data_audit, training_sets, http_eval)
        files = {name: review.output(name) for name in (PAGE, TO_REVIEW)}
        links = {
            label: dg.MetadataValue.url(link_to(name, files, review.version, Path(context.instance.root_directory)))
            for label, name in (("Open the review page", PAGE), ("Download to_review.csv", TO_REVIEW))
        }
        yield from run.finish(review, links | review.summary.model_dump(include={"listed", "judges"}))


@declare(stages.report, "evaluation", {"html"})
def report(
    context: dg.AssetExecutionContext,
    cleaned_pairs: Artifact[Cleaned],
    length_stats: Artifact[LengthStats],
    data_audit: Artifact[Audit],
    training_sets: Artifact[TrainingSets],
    rule_rewards: Artifact[RewardSummary],
    label_review: Artifact[Reviewed],
    http_eval: Artifact[Evaluated],
    hack_probes: Artifact[Probes],
    model_comparison: Artifact[Judged],
    reward_model: Artifact[Trained],
    released_model: Artifact[Release],
    storage: use.StorageResource,
    evaluation: use.EvaluationResource,
    audit: use.AuditResource,
) -> Events:
    """One web page, in English and Chinese: whether to ship, what is wrong with the data, and what to do next."""
    with step(context, storage) as run:
        data = cleaned_pairs, length_stats, data_audit, training_sets, rule_rewards, label_review
        models = http_eval, hack_probes, model_comparison, reward_model, released_model
        evaluated = [summary.model for summary in http_eval.summary.all]
        strangers = [model.name for model in with_unknown_snapshots(run.workspace, training_sets.summary, evaluated)]
        page = stages.report(run.workspace, *data, *models, storage.raw_folder.name, strangers, evaluation, audit)
        files = {OUTPUT: page.output(OUTPUT)} | linked_files(label_review, model_comparison)
        link = link_to(OUTPUT, files, page.version, Path(context.instance.root_directory))
        metadata = {"Open the report": dg.MetadataValue.url(link), "verdict": run.worded(page.summary.verdict)}
        yield from run.finish(page, metadata)


ASSETS = [label_review, report]
