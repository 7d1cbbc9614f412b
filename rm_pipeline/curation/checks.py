"""Which of the audit's figures call for action. Each check gives a message, or None where all is well."""

from rm_pipeline.curation.labels.assessment import OpposedFile
from rm_pipeline.curation.labels.noise import FileNoise
from rm_pipeline.curation.summary import Audit, Bias, Drift, GroupAudit
from rm_pipeline.settings import AuditSettings
from rm_pipeline.statistics import Rate, wilson_interval
from rm_pipeline.wording import MOST_NAMED, count_of, some_of

CHECKS = {
    "drop_rate": "No file loses most of its pairs in cleaning and filtering.",
    "length_bias": "The longer reply wins about as often as it loses.",
    "style_bias": "Markdown, lists and emoji win about as often as they lose.",
    "truncation": "Few pairs exceed the trainer's maximum length.",
    "label_conflicts": "Few pairs lie on a preference cycle or contradict another once prompts are blanked.",
    "opposed_files": "No file's labels go against those of the other files.",
    "noisy_files": "No file has far more doubtful labels than the others.",
    "drift": "The newest files resemble the older ones.",
}


def run_checks(audit: Audit, limits: AuditSettings) -> dict[str, str | None]:
    overall = audit.overall
    return {
        "drop_rate": _drop_rate(audit.files, limits.max_drop_rate),
        "length_bias": _length_bias(overall.bias["longer"], limits.max_bias),
        "style_bias": _style_bias(overall.bias, limits.max_bias),
        "truncation": _truncation(overall, limits),
        "label_conflicts": _label_conflicts(overall, limits.max_conflicts),
        "opposed_files": _opposed_files(audit.opposed_files),
        "noisy_files": _noisy_files(audit.label_noise),
        "drift": _drift(audit.drift, limits.max_drift) if audit.drift else None,
    }


def is_biased(rate: Rate, limit: float) -> bool:
    """Far from even, and on enough pairs for that not to be chance."""
    if rate.share is None or abs(rate.share - 0.5) <= limit:
        return False
    low, high = wilson_interval(rate.share, rate.pairs)
    return not low <= 0.5 <= high


def files_losing_most(files: dict[str, GroupAudit], limit: float) -> list[str]:
    return [name for name, file in files.items() if not file.read or 1 - file.kept / file.read > limit]


def _drop_rate(files: dict[str, GroupAudit], limit: float) -> str | None:
    def described(name: str) -> str:
        file = files[name]
        mostly = f" (mostly {max(file.dropped, key=file.dropped.__getitem__)})" if file.dropped else ""
        return f"{name} keeps {file.kept:,} of {count_of(file.read, 'pair')}{mostly}"

    heavy = list(map(described, files_losing_most(files, limit)))
    return f"{some_of(heavy)}. See dropped_pairs.parquet." if heavy else None


def _length_bias(bias: Bias, limit: float) -> str | None:
    if not is_biased(bias.after_filter, limit):
        return None
    return (
        f"The longer reply wins {bias.before_filter.share:.1%} of the time before the length filter and "
        f"{bias.after_filter.share:.1%} after it, so a model can score by length. Try --balance-lengths."
    )


def _style_bias(biases: dict[str, Bias], limit: float) -> str | None:
    rates = {style: bias.after_filter for style, bias in biases.items() if style != "longer"}
    biased = [f"{style} wins {r.share:.0%} of {r.pairs:,} pairs" for style, r in rates.items() if is_biased(r, limit)]
    return (
        f"Where only one side has it, {', '.join(biased)}. A model can learn that instead of quality."
        if biased
        else None
    )


def _truncation(overall: GroupAudit, limits: AuditSettings) -> str | None:
    flagged = overall.flagged
    too_long, same = flagged["too_long_with_prompt"], flagged["same_when_cut_with_prompt"]
    if too_long <= limits.max_too_long * overall.kept and same <= limits.max_conflicts * overall.kept:
        return None
    return (
        f"With their prompts, {too_long:,} of {overall.kept:,} pairs exceed {limits.max_length:,} tokens "
        f"({same:,} become identical). TRL drops them and OpenRLHF cuts them. Give your real limit as --max-length."
    )


def _label_conflicts(overall: GroupAudit, limit: float) -> str | None:
    cycles, opposed = (overall.flagged[name] for name in ("in_cycle", "opposed_without_prompt"))
    if max(cycles, opposed) <= limit * overall.kept:
        return None
    return (
        f"{cycles:,} pairs lie on preference cycles, and {opposed:,} contradict another once prompts are blanked. "
        "They are in data_audit/flagged_pairs.parquet."
    )


def _opposed_files(files: list[OpposedFile]) -> str | None:
    def against(file: OpposedFile) -> str:
        return f"{file.file} goes against {some_of(file.against) or 'the other files'}"

    found = [
        f"{against(file)}, and is {'the newer' if file.blame == 'new' else file.blame}."
        for file in files
        if file.blame != "unknown"
    ][:MOST_NAMED]
    if undecided := next((file for file in files if file.blame == "unknown"), None):
        found.append(f"{against(undecided)}, and it cannot be told which is right.")
    if len(files) > MOST_NAMED:
        found.append(f"data_audit/audit.json lists all {len(files):,}.")
    return f"{' '.join(found)} Check for swapped columns." if files else None


def _noisy_files(files: dict[str, FileNoise]) -> str | None:
    noisy = sorted((name for name, file in files.items() if file.status == "noisy"), key=lambda n: -files[n].noise)
    named = some_of([f"{name} (about {files[name].noise:.0%})" for name in noisy])
    advice = "unless its pairs are much harder than usual. Look at its rows in label_review/to_review.csv."
    return f"Many labels are wrong in {named}, {advice}" if noisy else None


def drifted(drift: Drift, limit: float) -> list[str]:
    """The shares that moved far, and not by chance."""
    moved = []
    for name, new in drift.newest.items():
        old = drift.older[name]
        if new.share is not None and old.share is not None and abs(new.share - old.share) > limit:
            lows, highs = zip(*(wilson_interval(rate.share, rate.pairs) for rate in (new, old)), strict=True)
            if max(lows) > min(highs):
                moved.append(name)
    return moved


def _drift(drift: Drift, limit: float) -> str | None:
    moved = [
        f"{name} {drift.newest[name].share:.0%} against {drift.older[name].share:.0%}" for name in drifted(drift, limit)
    ]
    return (
        f"The newest data ({some_of(drift.newest_files)}) differs from the rest: {', '.join(moved)}." if moved else None
    )
