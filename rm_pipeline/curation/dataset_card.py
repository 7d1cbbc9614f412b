"""The README.md beside the training sets. Its header lets `datasets.load_dataset` find them."""

import json
import re
from collections.abc import Iterable
from pathlib import Path

from rm_pipeline.curation.exports import FOLDER, SPLITS, export_path
from rm_pipeline.pairs.pair_set import PairSet
from rm_pipeline.settings import TrainingSetSettings
from rm_pipeline.storage.workspace import Facts, Workspace


def dataset_card(
    workspace: Workspace,
    pairs: PairSet,
    facts: Facts,
    settings: TrainingSetSettings,
    separator: str,
    benchmarks: dict[Path, str],
) -> str:
    listing, cleaned, lengths = map(workspace.latest, ("raw_files", "cleaned_pairs", "length_stats"))
    configs = [
        {
            "config_name": export,
            "data_files": [
                {"split": split, "path": export_path(export, split).removeprefix(f"{FOLDER}/")}
                for split in SPLITS
                if facts[split]
            ],
        }
        for export in dict.fromkeys(settings.export)
    ]
    files = zip(pairs.sources, listing.facts["files"], strict=True)
    sources = [(s.name, file["hash"], s.pairs, int(pairs.kept[s.positions].sum())) for s, file in files]
    counts = [("read", len(pairs)), *((f"less {reason}", count) for reason, count in pairs.drop_counts().items())]
    used = {name: cleaned.facts[name] for name in ("cleaning", "columns")} | settings.model_dump(exclude={"benchmark"})
    used |= {name: lengths.facts[name] for name in ("tokenizer", "cutoff", "cutoff_quantile")} | {"sep": separator}
    sections = [
        f"---\nconfigs: {json.dumps(configs)}\n---",
        "# Preference pairs",
        "Made by rm_pipeline. No prompt, or near-copy of one, is in both train and holdout. "
        "The labels and the licences are those of the source files.",
        "## Counts",
        _table(["Pairs", "Count"], counts + [(split, facts[split]) for split in SPLITS]),
        _length_note(facts),
        "## Sources",
        _table(["File", "XXH128", "Pairs read", "Pairs exported"], sources),
        "## Settings",
        _table(["Setting", "Value"], ((name, json.dumps(value, ensure_ascii=False)) for name, value in used.items())),
    ]
    if benchmarks:
        sections += ["## Benchmarks kept out", _table(["File", "XXH128"], ((p.name, h) for p, h in benchmarks.items()))]
    return "\n\n".join(sections) + "\n"


def _length_note(facts: Facts) -> str:
    if facts["longer_wins"] is None:
        return "No pair's replies differ in length."
    note = f"Where the replies differ in length, the longer one wins {facts['longer_wins']:.1%} of the time."
    if cost := facts["removed"].get("length_balance"):
        note += f" Before balancing, which cost {cost:,} pairs, it was {facts['longer_wins_before_balancing']:.1%}."
    return note


def _table(header: list[str], rows: Iterable[tuple]) -> str:
    lines = [header, ["---"] * len(header), *([_cell(value) for value in row] for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _cell(value: object) -> str:
    """File names stay text, whatever they hold."""
    if isinstance(value, int):
        return f"{value:,}"
    return re.sub(r"[\\`*\[\]<>|&~$:@]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", " ".join(str(value).splitlines()))
