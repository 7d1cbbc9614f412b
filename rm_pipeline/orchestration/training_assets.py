"""The assets that train a model and release it. Without a base model, both do nothing."""

from typing import Any

import dagster as dg

from rm_pipeline.curation.summary import TrainingSets
from rm_pipeline.errors import PipelineError
from rm_pipeline.models.checkpoint import LOSS_PLOT
from rm_pipeline.orchestration import checks
from rm_pipeline.orchestration import resources as use
from rm_pipeline.orchestration.declaring import GPU_POOL, declare
from rm_pipeline.orchestration.metadata import image, table
from rm_pipeline.orchestration.steps import Events, step
from rm_pipeline.pairs.raw_files import RawListing
from rm_pipeline.releases.store import CURRENT
from rm_pipeline.releases.timeline import Entry
from rm_pipeline.stages import all as stages
from rm_pipeline.stages.http_eval import Evaluated
from rm_pipeline.stages.released_model import decide_release, is_news
from rm_pipeline.stages.reward_model import FOLDER, Trained, train_reward_model
from rm_pipeline.storage.artifacts import Artifact

NO_BASE_MODEL = "No model is trained. To train one, set --base-model."
FIGURES = {"base_model", "trained_on", "checked_on", "too_long", "steps", "learning_rate", "lora_rank"}


@declare(stages.reward_model, "training", {"pytorch", "huggingface"}, "pairs_fit_the_model", pool=GPU_POOL)
def reward_model(
    context: dg.AssetExecutionContext,
    training_sets: Artifact[TrainingSets],
    storage: use.StorageResource,
    training: use.TrainingResource,
    audit: use.AuditResource,
    serving: use.ServingResource,
    evaluation: use.EvaluationResource,
    device: use.DeviceResource,
) -> Events:
    """A reward model, trained with TRL on the train split. One row per point of its loss curve."""
    with step(context, storage) as run:
        if training.base_model and evaluation.judge_on == "all":
            raise PipelineError("A model that is trained here has seen all but the holdout. Remove --judge-on all.")
        trained = train_reward_model(
            run.workspace, training_sets, training, audit.max_length, device.device, serving.trust_remote_code
        )
        metadata: dict[str, Any] = {"note": run.worded(NO_BASE_MODEL)}
        if model := trained.summary.model:
            metadata = {"loss": image(trained.output(f"{FOLDER}/{LOSS_PLOT}")), "model": model.id}
            metadata |= model.model_dump(include=FIGURES)
        yield from run.finish(trained, metadata, [checks.pairs_fit_the_model(model, audit.max_too_long)])


@declare(stages.released_model, "evaluation", {"huggingface"}, "earned_its_release")
def released_model(
    context: dg.AssetExecutionContext,
    raw_files: Artifact[RawListing],
    training_sets: Artifact[TrainingSets],
    reward_model: Artifact[Trained],
    http_eval: Artifact[Evaluated],
    storage: use.StorageResource,
    evaluation: use.EvaluationResource,
) -> Events:
    """Whether the trained model replaces the released one, once the run has finished. One row per decision so far."""
    with step(context, storage) as run:
        decided = decide_release(run.workspace, raw_files, training_sets, reward_model, http_eval, evaluation)
        entry, history = decided.summary.entry, decided.summary.timeline
        metadata: dict[str, Any] = {"decision": "none", "sentence": run.worded(NO_BASE_MODEL)}
        if entry and history:
            metadata = {
                "decision": entry.decision,
                "sentence": run.worded(entry.sentence),
                "model": entry.model,
                "timeline": table([_row(one) for one in reversed(history.entries)]),
                "is_news": is_news(run.workspace.out, decided.summary),
                "folder": dg.MetadataValue.path(run.workspace.out / CURRENT),
            }
        problem = entry.sentence if entry and entry.decision == "withheld" else None
        yield from run.finish(decided, metadata, [checks.Check("earned_its_release", problem)])


def _row(entry: Entry) -> dict[str, Any]:
    """The gains in points come first, since the page shows only the left of a wide table."""
    gains = {"gain": entry.on_holdout, "earlier": entry.on_earlier, "new": entry.on_new}
    return {
        "day": f"{entry.time:%Y/%m/%d}",
        "decision": entry.decision,
        **{name: found and f"{100 * found.difference:+.1f}" for name, found in gains.items()},
        "model": entry.model,
        "files": entry.files_in_words,
        "against": entry.incumbent,
        "train": entry.train,
    }


ASSETS = [reward_model, released_model]
