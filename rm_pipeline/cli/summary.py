"""What a finished run tells the terminal."""

import math
from collections.abc import Iterator
from pathlib import Path

from rm_pipeline.settings import SAMPLE_FOLDER, Settings
from rm_pipeline.storage.workspace import Facts, Workspace

Line = tuple[str, str]


def run_summary(settings: Settings, assets: list[str], warnings: list[str]) -> str:
    facts = {result.name: result.facts for result in Workspace(settings.out_folder).results() if result.name in assets}
    lines = [*_data_lines(settings, facts)]
    if "data_audit" in facts and (bias := facts["data_audit"]["overall"]["bias"]["longer"])["after_filter"]["pairs"]:
        before, after = (bias[when]["share"] for when in ("before_filter", "after_filter"))
        lines.append(("Longer wins", f"{before:.1%} before the length filter, {after:.1%} after"))
    if sets := facts.get("training_sets"):
        lines.append(("Training", _training_line(sets)))
    if rules := facts.get("rule_rewards"):
        lines.append(("Rule reward", f"agrees with {rules['agreement']:.1%} of labels ({rules['ties']:,} ties)"))
    if "http_eval" in facts:
        lines.append(("Evaluation", evaluation_line(facts["http_eval"])))
    lines += [("Warning", warning) for warning in warnings]
    lines.append(("Results", shown_path(settings.out_folder)))
    return "\n".join(f"{label:<13}{text}" for label, text in lines)


def _training_line(sets: Facts) -> str:
    line = f"{sets['train']:,} train and {sets['holdout']:,} holdout pairs"
    if sets["removed"]:
        line += "; removed " + ", ".join(f"{count:,} {reason}" for reason, count in sets["removed"].items())
    if "length_balance" in sets["removed"]:
        line += f" (longer wins {sets['longer_wins_before_balancing']:.1%} -> {sets['longer_wins']:.1%})"
    return line


def evaluation_line(facts: Facts) -> str:
    counts = ", ".join(f"{facts[name]:,} {name}" for name in ("wins", "ties", "losses", "unscored"))
    return f"{facts['model']['name']}, {facts['view']} view: accuracy {facts['accuracy']:.1%} ({counts})"


def per_pair_lines(scores: list[list[float]]) -> Iterator[str]:
    wins = scored = 0
    for number, (chosen, rejected) in enumerate(scores):
        if math.isnan(delta := chosen - rejected):
            yield f"[{number}] unscored"
            continue
        wins, scored = wins + (delta > 0), scored + 1
        yield (
            f"[{number}] acc={delta > 0:d}, chosen={chosen:.3f}, rejected={rejected:.3f}, Δ={delta:.3f}"
            f" | avg acc={wins / scored:.3f}"
        )


def shown_path(path: Path) -> str:
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)


def _data_lines(settings: Settings, facts: dict[str, Facts]) -> Iterator[Line]:
    source = f"{len(facts['raw_files']['files']):,} file(s) in {shown_path(settings.raw_folder)}"
    if settings.raw == SAMPLE_FOLDER:
        source += " (the model-written sample; use --raw for your own)"
    counts = facts.get("reply_only_pairs") or facts.get("cleaned_pairs")
    yield "Read", f"{counts['read']:,} pairs from {source}" if counts else source
    if ignored := facts["raw_files"]["ignored"]:
        yield "Ignored", ", ".join(ignored[:5]) + (f" and {len(ignored) - 5:,} more" if len(ignored) > 5 else "")
    if lengths := facts.get("length_stats"):
        yield (
            "Tokenizer",
            lengths["tokenizer"] + ("" if settings.tokenizer else " (the embedder's; name yours with --tokenizer)"),
        )
        quantiles = ", ".join(f"{float(share):.0%}: {round(gap, 2):g}" for share, gap in lengths["quantiles"].items())
        yield "Token gap", f"cutoff {round(lengths['cutoff'], 2):g} (quantiles {quantiles})"
    if counts:
        dropped = ", ".join(f"{count:,} {reason}" for reason, count in counts["dropped"].items())
        yield "Kept", f"{counts['kept']:,} pairs" + (f"; dropped {dropped}" if dropped else "")
