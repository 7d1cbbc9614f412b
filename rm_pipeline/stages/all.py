from typing import Any

from rm_pipeline.stages.baseline_model import baseline_model
from rm_pipeline.stages.cleaned_pairs import cleaned_pairs
from rm_pipeline.stages.data_audit import data_audit
from rm_pipeline.stages.hack_probes import hack_probes
from rm_pipeline.stages.http_eval import http_eval
from rm_pipeline.stages.label_review import label_review
from rm_pipeline.stages.length_stats import length_stats
from rm_pipeline.stages.model_comparison import model_comparison
from rm_pipeline.stages.raw_files import raw_files
from rm_pipeline.stages.released_model import released_model
from rm_pipeline.stages.reply_only_pairs import reply_only_pairs
from rm_pipeline.stages.report import report
from rm_pipeline.stages.reward_model import reward_model
from rm_pipeline.stages.rule_rewards import rule_rewards
from rm_pipeline.stages.training_sets import training_sets
from rm_pipeline.storage.stage import Stage

_IN_ORDER: list[Stage[Any, Any]] = [
    raw_files,
    cleaned_pairs,
    length_stats,
    reply_only_pairs,
    rule_rewards,
    data_audit,
    training_sets,
    baseline_model,
    reward_model,
    http_eval,
    hack_probes,
    label_review,
    model_comparison,
    released_model,
    report,
]
STAGES = {stage.name: stage for stage in _IN_ORDER}
