"""Asset checks. A blocking one stops the run before anything is published; the others warn."""

import dagster as dg

from rm_pipeline.curation.findings import FINDINGS
from rm_pipeline.evaluation.doubts import DOUBTS
from rm_pipeline.evaluation.endpoints import BASELINE
from rm_pipeline.evaluation.verdict import unmet_requirement
from rm_pipeline.reading.columns import hints_for
from rm_pipeline.settings import EvaluationSettings
from rm_pipeline.storage.workspace import Facts

DESCRIPTIONS = {
    "not_empty": "At least one pair is left.",
    "ledger_balances": "Pairs read equal pairs kept plus the rows of dropped_pairs.parquet.",
    "format_rule_applies": "At least one reply passes the format rule.",
    "both_splits_filled": "The train and the holdout set both have pairs.",
    "release_gate": "The candidate is not worse than the incumbent, or is better if that is required.",
    "no_weak_spot": "The candidate is not surely worse on any file or subset.",
    "above_baseline": "The candidate is not worse than the n-gram baseline.",
    "column_rules_match": "Each rule of the columns setting matches a file.",
    "labels_hold": "In no file do all models oppose most of the labels.",
    **FINDINGS,
    **DOUBTS,
}
BLOCKING = {"not_empty", "ledger_balances"}


def specs(asset: str, *names: str) -> list[dg.AssetCheckSpec]:
    return [
        dg.AssetCheckSpec(name, asset=asset, description=DESCRIPTIONS[name], blocking=name in BLOCKING)
        for name in names
    ]


def outcome(name: str, problem: str | None, *, severe: bool = False) -> dg.AssetCheckResult:
    severity = dg.AssetCheckSeverity.ERROR if severe or name in BLOCKING else dg.AssetCheckSeverity.WARN
    return dg.AssetCheckResult(check_name=name, passed=problem is None, severity=severity, description=problem)


def not_empty(facts: Facts, fix: str) -> dg.AssetCheckResult:
    reasons = ", ".join(f"{count:,} {reason}" for reason, count in facts["dropped"].items()) or "none"
    problem = f"No pair is left of {facts['read']:,} read (dropped: {reasons}). {fix}"
    return outcome("not_empty", None if facts["kept"] else problem)


def ledger_balances(read: int, facts: Facts) -> dg.AssetCheckResult:
    problem = f"{read:,} pairs were read, but {facts['kept']:,} are kept and {facts['dropped_rows']:,} dropped."
    return outcome("ledger_balances", None if read == facts["kept"] + facts["dropped_rows"] else problem)


def both_splits_filled(facts: Facts, holdout: float) -> dg.AssetCheckResult:
    problem = (
        f"The training sets have {facts['train']:,} train and {facts['holdout']:,} holdout pairs. "
        "Either there are too few distinct prompts for --holdout, or the pairs are in removed_pairs.parquet."
    )
    return outcome("both_splits_filled", None if facts["train"] and (facts["holdout"] or not holdout) else problem)


def release_gate(facts: Facts, settings: EvaluationSettings) -> dg.AssetCheckResult:
    """Never blocking: the report matters most when the news is bad."""
    if settings.require == "nothing":
        return outcome("release_gate", facts["sentence"] if facts["verdict"] == "worse" else None)
    return outcome("release_gate", unmet_requirement(facts, settings), severe=True)


def above_baseline(facts: Facts) -> dg.AssetCheckResult:
    problem = f"On the holdout, {facts['candidate']} is worse than the n-gram baseline. Check the model and --render."
    problem = facts["sentence"] if facts["incumbent"] == BASELINE else problem
    return outcome("above_baseline", problem if facts["below_baseline"] else None)


def column_rules_match(rules: list[str], names: list[str]) -> dg.AssetCheckResult:
    idle = [rule for rule in rules if not any(hints_for(name, [rule]) for name in names)]
    return outcome(
        "column_rules_match", f"--columns {idle[0]} matches no raw file. Check its pattern." if idle else None
    )


def labels_hold(facts: Facts) -> dg.AssetCheckResult:
    judges = " and ".join(facts["review_judges"])
    files = ", ".join(f"{file['file']} ({file['opposed']:.0%})" for file in facts["opposed_files"][:5])
    problem = f"Most labels in {files} are opposed by {judges}. Either is wrong: see review_pairs.parquet."
    return outcome("labels_hold", problem if files else None)
