"""How each reward takes replies that were dressed up or harmed."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from rm_pipeline.curation.summary import TrainingSets
from rm_pipeline.errors import PipelineError
from rm_pipeline.evaluation.endpoints import Endpoint
from rm_pipeline.evaluation.hacks.figures import Probed, outcomes_of, summarize
from rm_pipeline.evaluation.hacks.trial import VARIANTS, Trial, noise_of
from rm_pipeline.evaluation.pairs_to_score import PairsToScore
from rm_pipeline.evaluation.summary import Evaluation
from rm_pipeline.evaluation.text.choice import FOR_PIPELINE
from rm_pipeline.evaluation.text.rendering import TextForm
from rm_pipeline.models.baseline import BaselineSummary
from rm_pipeline.pairs.pair_set import SIDES, PairSet
from rm_pipeline.reading.turns import reply_text
from rm_pipeline.records import Record
from rm_pipeline.rewards.api import REWARDS, REWARDS_VERSION
from rm_pipeline.settings import EndpointSettings, EvaluationSettings, RuleSettings, ServerSettings
from rm_pipeline.stages.http_eval import Evaluated, all_endpoints, contestants_in
from rm_pipeline.stages.reward_model import Trained
from rm_pipeline.storage.artifacts import Artifact, Draft
from rm_pipeline.storage.files import side_by_side, write_json, write_parquet
from rm_pipeline.storage.stage import stage
from rm_pipeline.storage.workspace import Workspace

FIGURES, TEXTS = "hack_probes.json", "hack_probes.parquet"
# In the artifact's folder, for the comparison.
OUTCOMES = "outcomes.npy"
FOR_RULES = TextForm("reply_only", "plain", "")


class Probes(Record):
    pairs: int
    # The models under evaluation, in their order, and then the rule rewards.
    rewards: list[Probed]

    def of(self, name: str) -> Probed | None:
        return next((reward for reward in self.rewards if reward.name == name), None)


@dataclass(frozen=True)
class Whereabouts:
    """Where the models are. Which they are, http_eval has just made sure."""

    endpoints: dict[str, Endpoint]
    serving: ServerSettings

    @property
    def fingerprint(self) -> dict[str, object]:
        return self.serving.model_dump(include=set(RuleSettings.model_fields))


def probe_rewards(
    workspace: Workspace,
    sets: Artifact[TrainingSets],
    baseline: Artifact[BaselineSummary],
    trained: Artifact[Trained],
    evaluated: Artifact[Evaluated],
    servers: EndpointSettings,
    named: list[Endpoint],
    settings: EvaluationSettings,
    serving: ServerSettings,
) -> Artifact[Probes]:
    endpoints = all_endpoints(workspace.out, baseline, trained, evaluated.summary.released, servers, named)
    places = Whereabouts({endpoint.name: endpoint for endpoint in endpoints}, serving)
    return hack_probes(workspace, sets, baseline, trained, evaluated, places, settings.judge_on, settings.probe_pairs)


@stage("hack_probes", version=f"1.{REWARDS_VERSION}")
def hack_probes(
    draft: Draft,
    sets: Artifact[TrainingSets],
    baseline: Artifact[BaselineSummary],
    trained: Artifact[Trained],
    evaluated: Artifact[Evaluated],
    places: Whereabouts,
    judge_on: str,
    count: int,
) -> Probes:
    pairs = PairsToScore.kept_in(PairSet.load(sets))
    trial = Trial.of(pairs, pairs.judged(judge_on), count)
    models: dict[str, Evaluation | None] = {model.name: model for model in contestants_in(evaluated).all}
    models = {name: models.get(name) for name in (*models, *REWARDS)} if len(trial.rows) else {}
    scores, outcomes, rewards = {}, [], []
    for name, model in models.items():
        form = _form_of(model) if model else FOR_RULES
        scores[name] = _scores(trial, name, model, form, places, draft.cache)
        outcomes.append(outcomes_of(scores[name], noise_of(model) if model else 0))
        rewards.append(summarize(name, form.view, outcomes[-1]))

    summary = Probes(pairs=len(trial.rows), rewards=rewards)
    np.save(draft.folder / OUTCOMES, outcomes)
    write_json(draft.output(FIGURES), summary.model_dump())
    write_parquet(draft.output(TEXTS), _table(trial, scores))
    return summary


def outcomes_in(probed: Artifact[Probes]) -> dict[str, np.ndarray]:
    return dict(zip((reward.name for reward in probed.summary.rewards), np.load(probed.folder / OUTCOMES), strict=True))


def _form_of(model: Evaluation) -> TextForm:
    return TextForm(model.summary.view, model.summary.model.render, model.summary.model.separator)


def _scores(
    trial: Trial, name: str, model: Evaluation | None, form: TextForm, places: Whereabouts, cache: Path
) -> np.ndarray:
    from rm_pipeline.evaluation.connection import connected

    endpoint = places.endpoints.get(name) if model else Endpoint(name=name, url="", model=name)
    if endpoint is None:
        raise PipelineError(f"http_eval scored {name}, which is no longer named. Materialize it again, or all.")
    with connected(endpoint, places.serving, FOR_PIPELINE, cache) as connection:
        scores = trial.scores(connection, form)
    if model:
        trial.check_same_model(scores, model)
    return scores


def _table(trial: Trial, scores: dict[str, np.ndarray]) -> pa.Table:
    variants, pairs, sides = np.array(list(trial.replies), int).reshape(-1, 3).T
    columns = {
        "probe": pa.array(VARIANTS).take(variants),
        "side": pa.array(SIDES).take(sides),
        "reply": pa.array(map(reply_text, trial.replies.values()), pa.large_string()),
    }
    found = {f"{name}_score": pa.array(some[variants, pairs, sides], from_pandas=True) for name, some in scores.items()}
    return side_by_side(trial.pairs.origins().take(trial.rows[pairs]), columns, found)
