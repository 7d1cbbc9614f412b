"""The `http_eval` and `model_comparison` stages."""

from collections.abc import Sequence

import numpy as np

from rm_pipeline.evaluation import history
from rm_pipeline.evaluation.baseline_model import FOLDER as BASELINE_FOLDER
from rm_pipeline.evaluation.comparison import choose_incumbent, compare
from rm_pipeline.evaluation.endpoints import BASELINE, Endpoint
from rm_pipeline.evaluation.evaluate import Evaluation, Evaluator
from rm_pipeline.evaluation.metrics import score_columns
from rm_pipeline.evaluation.pairs_to_score import PairsToScore
from rm_pipeline.evaluation.result_files import REGRESSED, REVIEW
from rm_pipeline.evaluation.score_files import write_csv
from rm_pipeline.evaluation.text_choice import FOR_PIPELINE
from rm_pipeline.models.tokenizer import Tokenizer
from rm_pipeline.pairs.pair_set import PairSet
from rm_pipeline.settings import EvaluationSettings, ServerSettings
from rm_pipeline.storage.files import side_by_side, write_json, write_parquet
from rm_pipeline.storage.hashing import array_digest
from rm_pipeline.storage.workspace import Draft, Facts, Result, Workspace

HISTORY_FOLDER = "history"


def evaluate_pairs(
    workspace: Workspace,
    baseline: Result,
    endpoints: Sequence[Endpoint],
    settings: EvaluationSettings,
    serving: ServerSettings,
    tokenizer: Tokenizer,
) -> Result:
    """Always asks the servers who they are, because a checkpoint can change while nothing here does."""
    pairs = kept_pairs(workspace)
    evaluator = Evaluator(pairs, settings, FOR_PIPELINE, workspace.cache, serving, tokenizer)
    models = []
    for endpoint in endpoints:
        models.append(evaluator.evaluate(endpoint))
        if not models[-1].summary["model"]["built_in"]:
            history.record(workspace.out / HISTORY_FOLDER, models[-1], pairs)
    holdout = pairs.column("split") == "holdout"
    if baseline.facts["trained_on"] and holdout.any():
        endpoint = Endpoint(name=BASELINE, url="", model=str(baseline.output(BASELINE_FOLDER)))
        models.append(evaluator.evaluate(endpoint, only=holdout))

    def make(draft: Draft) -> Facts:
        np.save(draft.folder / "scores.npy", [model.scores for model in models])
        for model in models:
            stem = "http_eval" if model is models[0] else f"other_models/{model.name}"
            table = side_by_side(pairs.origins(), score_columns(model.scores), pairs.index.select(["split"]))
            table = table.filter(holdout if model.name == BASELINE else evaluator.asked)
            write_parquet(draft.output(f"{stem}.parquet"), table)
            write_csv(draft.output(f"{stem}.csv"), table)
            write_json(draft.output(f"{stem}.json"), model.summary)
        return {"models": [model.summary for model in models]}

    return workspace.build("http_eval", [baseline], [(m.summary, array_digest(m.scores)) for m in models], make)


def compare_models(workspace: Workspace, evaluated: Result, settings: EvaluationSettings) -> Result:
    pairs = kept_pairs(workspace)
    models = list(map(Evaluation, evaluated.facts["models"], np.load(evaluated.folder / "scores.npy")))
    incumbent = choose_incumbent(models, settings, workspace.out / HISTORY_FOLDER, pairs)

    def make(draft: Draft) -> Facts:
        comparison = compare(models, incumbent, pairs, settings.judge_on)
        write_json(draft.output("model_comparison.json"), comparison.facts)
        write_parquet(draft.output(REGRESSED), comparison.regressed)
        write_parquet(draft.output(REVIEW), comparison.review)
        return comparison.facts | {"recalled": [model.summary for model in comparison.recalled]}

    rival = incumbent and [incumbent.name, array_digest(incumbent.scores)]
    return workspace.build("model_comparison", [evaluated], [rival, settings.judge_on], make)


def kept_pairs(workspace: Workspace) -> PairsToScore:
    return PairsToScore.kept_in(PairSet.load(workspace.latest("training_sets")))
