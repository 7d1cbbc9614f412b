"""What a finished command tells the terminal."""

import math
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import click

from rm_pipeline.evaluation.verdict import count_of, unmet_requirement
from rm_pipeline.settings import SAMPLE_FOLDER, Settings
from rm_pipeline.storage.workspace import Facts

REQUIREMENT_NOT_MET = 3

Line = tuple[str, str]


def run_summary(settings: Settings, facts: dict[str, Facts], warnings: Sequence[str]) -> str:
    lines = [*_data_lines(settings, facts), *_curation_lines(facts)]
    if rules := facts.get("rule_rewards"):
        shares = f"{rules['agreement']:.1%} of labels, the guarded reward with {rules['guarded']['agreement']:.1%}"
        worst = [max(kind[name] for kind in rules["junk_wins"].values()) for name in ("rules", "guarded")]
        lines.append(("Rule reward", f"the formula agrees with {shares}"))
        lines.append(("Junk", "beats up to {:.0%} of real replies by the formula, {:.0%} when guarded".format(*worst)))
    for model in facts.get("http_eval", {}).get("models", ()):
        lines += _model_lines(model)
    comparison = facts.get("model_comparison", {})
    verdict = comparison.get("sentence", "")
    lines += [("Warning", text) for text in warnings if not (verdict and (verdict in text or text in verdict))]
    lines.append(("Results", _shown(settings.out_folder)))
    if verdict:
        lines.append(("Verdict" if comparison["verdict"] else "Note", verdict))
    if "report" in facts:
        lines.append(("Report", _shown(settings.out_folder / "report.html")))
    return _aligned(lines)


def eval_summary(
    models: Sequence[Facts],
    comparison: Facts,
    doubts: Sequence[str],
    without_winner: int,
    csv: Path,
    report: Path | None,
) -> str:
    lines = [line for model in models for line in _model_lines(model, detailed=True)]
    if without_winner:
        lines.append(("Skipped", f"{without_winner:,} pairs that have no winner"))
    lines += [("Warning", doubt) for doubt in doubts]
    lines.append(("Results", f"{csv}, with a .json and a .parquet beside it"))
    if comparison["verdict"]:
        lines.append(("Verdict", comparison["sentence"]))
    return _aligned([*lines, ("Report", str(report))] if report else lines)


def enforce(comparison: Facts, settings: Settings) -> None:
    if unmet := unmet_requirement(comparison, settings):
        click.echo(unmet, err=True)
        raise click.exceptions.Exit(REQUIREMENT_NOT_MET)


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


def _data_lines(settings: Settings, facts: dict[str, Facts]) -> Iterator[Line]:
    source = f"{len(facts['raw_files']['files']):,} file(s) in {_shown(settings.raw_folder)}"
    if settings.raw == SAMPLE_FOLDER:
        source += " (the model-written sample; use --raw for your own)"
    counts = facts.get("reply_only_pairs") or facts.get("cleaned_pairs")
    yield "Read", f"{counts['read']:,} pairs from {source}" if counts else source
    if ignored := facts["raw_files"]["ignored"]:
        yield "Ignored", ", ".join(ignored[:5]) + (f" and {len(ignored) - 5:,} more" if len(ignored) > 5 else "")
    if lengths := facts.get("length_stats"):
        yield "Tokenizer", lengths["tokenizer"] + ("" if settings.tokenizer else " (the embedder's; see --tokenizer)")
        quantiles = ", ".join(f"{float(share):.0%}: {round(gap, 2):g}" for share, gap in lengths["quantiles"].items())
        yield "Token gap", f"cutoff {round(lengths['cutoff'], 2):g} (quantiles {quantiles})"
    if counts:
        yield "Kept", f"{counts['kept']:,} pairs{_counted('; dropped ', counts['dropped'])}"


def _curation_lines(facts: dict[str, Facts]) -> Iterator[Line]:
    if "data_audit" in facts and (bias := facts["data_audit"]["overall"]["bias"]["longer"])["after_filter"]["pairs"]:
        before, after = (bias[when]["share"] for when in ("before_filter", "after_filter"))
        yield "Longer wins", f"{before:.1%} before the length filter, {after:.1%} after"
    if sets := facts.get("training_sets"):
        line = f"{sets['train']:,} train and {sets['holdout']:,} holdout pairs{_counted('; removed ', sets['removed'])}"
        if "length_balance" in sets["removed"] and sets["longer_wins"] is not None:
            line += f" (longer wins {sets['longer_wins_before_balancing']:.1%} -> {sets['longer_wins']:.1%})"
        yield "Training", line


def _model_lines(model: Facts, *, detailed: bool = False) -> Iterator[Line]:
    about, headline = model["model"], model["headline"]
    label = "accuracy" if headline["on"] == "all" else f"{headline['on']} accuracy"
    line = f"{about['name']}: {label} {_estimate(headline)}"
    if headline["on"] != "train" and (train := model["splits"].get("train", {}).get("accuracy")) is not None:
        line += f", train {train:.1%}"
    counts = ", ".join(f"{headline[outcome]:,} {outcome}" for outcome in ("wins", "ties", "losses", "unscored"))
    yield "Evaluation", f"{line}; {counts}"
    if not detailed and about["built_in"]:
        return
    yield "", f"longer wins {headline['longer_wins']:.1%}; length-controlled {_estimate(headline['length_controlled'])}"
    if macro := headline["accuracy_over_subsets"]:
        covered = f"{macro['pairs']:,} of {count_of(headline['pairs'], 'pair')}"
        yield "", f"mean over {count_of(macro['subsets'], 'subset')} {macro['accuracy']:.1%}, covering {covered}"
    if best := headline["best_of_n"]:
        yield "", f"best-of-N {_estimate(best)} on {best['rows']:,} rows"
    if styles := headline["rm_bench"]:
        yield "", "RM-Bench easy {easy:.1%}, normal {normal:.1%}, hard {hard:.1%}".format(**styles)
    if ablation := model.get("prompt_ablation"):
        yield "", "; ".join(f"{kind.replace('_', ' ')} {_estimate(found)}" for kind, found in ablation.items())
    if detailed:
        means = "mean chosen {mean_chosen:.4f}, rejected {mean_rejected:.4f}, delta {mean_delta:.4f}"
        yield "", means.format(**headline)
    form = f"{model['view'].replace('_', ' ')}, {about['render']}"
    if sample := model.get("sent_sample"):
        text = sample[0] if len(sample[0]) < 70 else f"{sample[0][:30]} […] {sample[0][-30:]}"
        yield "", f"sent {form} (by {about['text_decided_by']}): {text!r}"
    elif "text_decided_by" in about:
        yield "", f"saved scores of {form} (by {about['text_decided_by']})"
    else:
        yield "Warning", f"{about['name']} was scored as {form}, unchecked. If that is not its text, serve it again."


def _estimate(found: Facts | None) -> str:
    return "unknown" if found is None else "{:.2%} ({:.1%} to {:.1%})".format(found["accuracy"], *found["interval"])


def _counted(opening: str, counts: dict[str, int]) -> str:
    return opening + ", ".join(f"{count:,} {reason}" for reason, count in counts.items()) if counts else ""


def _shown(path: Path) -> str:
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)


def _aligned(lines: Iterable[Line]) -> str:
    """File names and server messages may hold control characters, which a terminal would obey."""
    return "\n".join(f"{label:<13}{''.join(c if c.isprintable() else ' ' for c in text)}" for label, text in lines)
