"""The `http_eval` stage."""

from contextlib import ExitStack

from rm_pipeline.evaluation.endpoints import Endpoint, checked_url
from rm_pipeline.evaluation.evaluate import evaluate
from rm_pipeline.evaluation.metrics import score_columns
from rm_pipeline.evaluation.score_files import write_csv
from rm_pipeline.pairs.pair_set import SIDES, PairSet
from rm_pipeline.settings import EndpointSettings, EvaluationSettings, RewardSettings, RuleSettings
from rm_pipeline.storage.files import side_by_side, write_json, write_parquet
from rm_pipeline.storage.hashing import array_digest
from rm_pipeline.storage.workspace import Draft, Facts, Result, Workspace


def evaluate_pairs(
    workspace: Workspace,
    kept: Result,
    servers: EndpointSettings,
    settings: EvaluationSettings,
    rules: RuleSettings,
    separator: str,
) -> Result:
    pairs = PairSet.load(kept)
    with ExitStack() as stack:
        if servers.server_url:
            endpoint = Endpoint(name="model", url=checked_url(servers.server_url), **servers.model_dump())
        else:
            from rm_pipeline.serving.server import rule_app, running

            url = stack.enter_context(running(rule_app(RewardSettings(**rules.model_dump()))))
            endpoint = Endpoint(name="rules", url=url, **servers.model_dump())
        batches = (batch for _, batch in pairs.batches(pairs.kept, ("prompt", *SIDES)))
        scores, summary = evaluate(endpoint, batches, int(pairs.kept.sum()), settings, separator, workspace.cache)

    def make(draft: Draft) -> Facts:
        table = side_by_side(pairs.origins().filter(pairs.kept), score_columns(scores))
        write_parquet(draft.output("http_eval.parquet"), table)
        write_csv(draft.output("http_eval.csv"), table)
        write_json(draft.output("http_eval.json"), summary)
        return summary

    return workspace.build("http_eval", [kept], [summary, array_digest(scores)], make)
