"""Asset checks. A blocking one stops the run before anything is published; the others warn."""

import dagster as dg

from rm_pipeline.curation.findings import FINDINGS
from rm_pipeline.storage.workspace import Facts

DESCRIPTIONS = {
    "not_empty": "At least one pair is left.",
    "ledger_balances": "Pairs read equal pairs kept plus the rows of dropped_pairs.parquet.",
    "format_rule_applies": "At least one reply passes the format rule.",
    "both_splits_filled": "The train and the holdout set both have pairs.",
    "evaluation_coverage": "Enough pairs got a score on both sides.",
} | FINDINGS
BLOCKING = {"not_empty", "ledger_balances"}


def specs(asset: str, *names: str) -> list[dg.AssetCheckSpec]:
    return [
        dg.AssetCheckSpec(name, asset=asset, description=DESCRIPTIONS[name], blocking=name in BLOCKING)
        for name in names
    ]


def outcome(name: str, problem: str | None) -> dg.AssetCheckResult:
    severity = dg.AssetCheckSeverity.ERROR if name in BLOCKING else dg.AssetCheckSeverity.WARN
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
        "The data has too few distinct prompts to split; add more, or change --holdout."
    )
    return outcome("both_splits_filled", None if facts["train"] and (facts["holdout"] or not holdout) else problem)


def evaluation_coverage(facts: Facts, minimum: float) -> dg.AssetCheckResult:
    cause = next(iter(facts["unscored_causes"]), "")
    problem = f"{facts['unscored']:,} of {facts['pairs']:,} pairs are unscored, mostly because of this: {cause}"
    return outcome("evaluation_coverage", None if 1 - facts["unscored"] / facts["pairs"] >= minimum else problem)
