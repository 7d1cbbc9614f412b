"""The assets that score pairs and judge models."""

import dagster as dg
import pyarrow as pa

from rm_pipeline.evaluation.baseline_model import train_baseline
from rm_pipeline.evaluation.doubts import DOUBTS, find_doubts
from rm_pipeline.evaluation.endpoints import parse_endpoints
from rm_pipeline.evaluation.http_eval import compare_models, evaluate_pairs
from rm_pipeline.evaluation.result_files import REGRESSED
from rm_pipeline.evaluation.verdict import weak_spots
from rm_pipeline.orchestration import checks
from rm_pipeline.orchestration import resources as use
from rm_pipeline.orchestration.data_assets import data_audit, reply_only_pairs, training_sets
from rm_pipeline.orchestration.metadata import described, described_file, table
from rm_pipeline.orchestration.steps import GROUP, step
from rm_pipeline.report.page import build_report
from rm_pipeline.rewards.rule_rewards import OUTPUT, score_rules
from rm_pipeline.settings import ServerSettings
from rm_pipeline.storage.workspace import Facts

GPU_POOL = "gpu"


def _headline(model: Facts) -> Facts:
    headline = model["headline"]
    return {
        "accuracy": headline["accuracy"],
        "judged on": headline["on"],
        "train accuracy": model["splits"].get("train", {}).get("accuracy"),
        **{name: headline[name] for name in ("wins", "ties", "losses", "unscored", "longer_wins")},
        "view": model["view"],
        "render": model["model"]["render"],
        "text decided by": model["model"]["text_decided_by"],
    }


@dg.asset(
    group_name=GROUP,
    deps=[reply_only_pairs],
    pool=GPU_POOL,
    check_specs=checks.specs("rule_rewards", "format_rule_applies"),
)
def rule_rewards(
    context: dg.AssetExecutionContext,
    storage: use.StorageResource,
    cluster: use.ClusterResource,
    rules: use.RulesResource,
    embedder: use.EmbedderResource,
    device: use.DeviceResource,
) -> dg.MaterializeResult:
    """The rule reward and its length, format, keyword and language parts. One row per pair and side."""
    with step(context, storage, cluster) as run, embedder.on(device, run.workspace) as model:
        result = score_rules(run.workspace, run.workspace.latest("reply_only_pairs"), rules, model)
        outcome = checks.outcome("format_rule_applies", result.facts["format_problem"])
        return run.finish(result, result.facts | described_file(result.output(OUTPUT)), [outcome])


@dg.asset(group_name=GROUP, deps=[training_sets])
def baseline_model(context: dg.AssetExecutionContext, storage: use.StorageResource) -> dg.MaterializeResult:
    """A small character n-gram reward model, trained on the train split: the floor that any real model must beat."""
    with step(context, storage) as run:
        result = train_baseline(run.workspace, run.workspace.latest("training_sets"))
        return run.finish(result, described(pa.Table.from_pylist([result.facts]), 1))


@dg.asset(
    group_name=GROUP,
    deps=[reply_only_pairs, baseline_model],
    pool=GPU_POOL,
    check_specs=checks.specs("http_eval", *DOUBTS),
)
def http_eval(
    context: dg.AssetExecutionContext,
    storage: use.StorageResource,
    endpoints: use.EndpointsResource,
    evaluation: use.EvaluationResource,
    text: use.TextResource,
    tokenizer: use.TokenizerResource,
    rules: use.RulesResource,
    embedder: use.EmbedderResource,
    serving: use.ServingResource,
    device: use.DeviceResource,
) -> dg.MaterializeResult:
    """Each reward server's scores for both replies, and whether the chosen one won. One row per pair."""
    with step(context, storage) as run:
        own_server = ServerSettings(
            **{k: v for group in (rules, embedder, serving, device) for k, v in group.model_dump().items()}
        )
        servers = parse_endpoints(endpoints, tokenizer.tokenizer, evaluation.view, text.sep)
        counter = tokenizer.open(embedder, run.workspace)
        baseline = run.workspace.latest("baseline_model")
        result = evaluate_pairs(run.workspace, baseline, servers, evaluation, own_server, counter)
        models = result.facts["models"]
        rows = [{"model": model["model"]["name"]} | _headline(model) for model in models]
        metadata = _headline(models[0]) | {"interval": models[0]["headline"]["interval"], "models": table(rows)}
        metadata |= {name: models[0][name] for name in ("model", "sent_sample")}
        outcomes = [checks.outcome(*doubt) for doubt in find_doubts(models, evaluation.min_coverage).items()]
        return run.finish(result, metadata | described_file(result.output("http_eval.parquet")), outcomes)


@dg.asset(
    group_name=GROUP,
    deps=[http_eval],
    check_specs=checks.specs("model_comparison", "release_gate", "no_weak_spot", "above_baseline", "labels_hold"),
)
def model_comparison(
    context: dg.AssetExecutionContext, storage: use.StorageResource, evaluation: use.EvaluationResource
) -> dg.MaterializeResult:
    """The candidate against the incumbent, on the holdout pairs that both scored. One row per pair that regressed."""
    with step(context, storage) as run:
        result = compare_models(run.workspace, run.workspace.latest("http_eval"), evaluation)
        facts = result.facts
        metadata = {
            name: facts.get(name) for name in ("sentence", "verdict", "difference", "worst_subset", "to_review")
        }
        outcomes = [checks.release_gate(facts, evaluation), checks.outcome("no_weak_spot", weak_spots(facts))]
        outcomes += [checks.above_baseline(facts), checks.labels_hold(facts)]
        return run.finish(result, metadata | described_file(result.output(REGRESSED)), outcomes)


@dg.asset(group_name=GROUP, deps=[model_comparison, rule_rewards, data_audit])
def report(
    context: dg.AssetExecutionContext, storage: use.StorageResource, evaluation: use.EvaluationResource
) -> dg.MaterializeResult:
    """One self-contained web page with the verdict, the data, the rewards and examples, to send to a colleague."""
    with step(context, storage) as run:
        result = build_report(run.workspace, storage.raw_folder.name, evaluation.min_coverage)
        return run.finish(result, result.facts | described(pa.Table.from_pylist([result.facts]), 1))


ASSETS = [rule_rewards, baseline_model, http_eval, model_comparison, report]
