"""What a report is made from."""

from dataclasses import dataclass

from rm_pipeline.curation.summary import Audit, TrainingSets
from rm_pipeline.evaluation.comparison.records import Comparison
from rm_pipeline.evaluation.hacks.figures import Probed
from rm_pipeline.evaluation.summary import ModelSummary
from rm_pipeline.models.checkpoint import TrainedModel
from rm_pipeline.pairs.lengths import LengthStats
from rm_pipeline.pairs.summary import Cleaned
from rm_pipeline.releases.timeline import Entry, Timeline
from rm_pipeline.report.examples import Example, Listing
from rm_pipeline.report.histogram import Histogram
from rm_pipeline.rewards.summary import RewardSummary
from rm_pipeline.settings import AuditSettings, EvaluationSettings


@dataclass(frozen=True)
class Models:
    # The candidate first.
    all: list[ModelSummary]
    comparison: Comparison
    settings: EvaluationSettings
    regressed: Listing
    # The labels that all of them oppose.
    opposed: Listing
    # The pairs that were never sent, since they have no winner.
    skipped: int = 0
    # The models that were trained on another output folder's split.
    strangers: tuple[str, ...] = ()
    probed: tuple[Probed, ...] = ()


@dataclass(frozen=True)
class Data:
    """What only the whole pipeline can fill."""

    cleaned: Cleaned
    audit: Audit
    limits: AuditSettings
    lengths: LengthStats
    histogram: Histogram
    sets: TrainingSets
    rewards: RewardSummary
    doubts: Listing
    # By the name of a finding, or by the reason for dropping them.
    examples: dict[str, list[Example]]


@dataclass(frozen=True)
class Training:
    model: TrainedModel
    entry: Entry
    timeline: Timeline
