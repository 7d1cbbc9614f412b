"""The `data_audit` stage: what a reward model could learn from these pairs other than quality."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from rm_pipeline.curation import traits
from rm_pipeline.curation.conflicts import blank_prompt_collisions, in_cycles, opposed_files
from rm_pipeline.curation.findings import find_problems
from rm_pipeline.models.token_counter import shared_counter
from rm_pipeline.models.tokenizer import Tokenizer
from rm_pipeline.pairs.cleaned_pairs import HASHES
from rm_pipeline.pairs.length_stats import LENGTH_GAP, find_cutoff, signed_gaps
from rm_pipeline.pairs.pair_set import PairSet, groups_of
from rm_pipeline.pairs.raw_files import newest_files
from rm_pipeline.pairs.shard_map import Derivation, map_with_counter
from rm_pipeline.report.audit_plots import audit_plots
from rm_pipeline.settings import AuditSettings, LengthSettings
from rm_pipeline.storage.files import side_by_side, write_json, write_parquet
from rm_pipeline.storage.workspace import Draft, Facts, Result, Workspace

FOLDER = "data_audit"


@dataclass(frozen=True)
class Measures:
    """One value per pair read."""

    reasons: np.ndarray
    kept: np.ndarray
    cleaned: np.ndarray
    # For length and each style: 1 where the chosen reply has more of it, -1 where the rejected one has.
    leads: dict[str, np.ndarray]
    flags: dict[str, np.ndarray]
    chinese: np.ndarray
    tokens: np.ndarray

    def summary(self, rows: np.ndarray) -> Facts:
        cleaned, kept = rows[self.cleaned[rows]], rows[self.kept[rows]]
        return {
            "read": len(rows),
            "kept": len(kept),
            "dropped": dict(sorted(Counter(self.reasons[rows[~self.kept[rows]]]).items())),
            "bias": {
                name: {"before_filter": _win_rate(lead[cleaned]), "after_filter": _win_rate(lead[kept])}
                for name, lead in self.leads.items()
            },
            "flagged": {name: int(flag[kept].sum()) for name, flag in self.flags.items()},
            "median_tokens": float(np.median(self.tokens[kept])) if len(kept) else None,
            "chinese": float(self.chinese[kept].mean()) if len(kept) else None,
        }


def audit_pairs(
    workspace: Workspace, kept: Result, settings: AuditSettings, tokenizer: Tokenizer, separator: str
) -> Result:
    newest = newest_files(workspace.latest("raw_files"))

    def make(draft: Draft) -> Facts:
        pairs = PairSet.load(kept)
        key = tokenizer.file.identity, settings.max_length, separator
        job = Derivation("traits", key, traits.INPUT_COLUMNS, traits.SCHEMA)
        found = map_with_counter(
            draft, pairs, job, tokenizer, lambda counter: traits.TraitFinder(counter, settings.max_length, separator)
        )
        shared_counter.cache_clear()  # Nothing later counts much, and the engines hold half a gigabyte.
        measures = _measure(pairs, found, settings.max_length)
        subsets = groups_of(pairs.index["subset"])
        audit: Facts = {
            "max_length": settings.max_length,
            "overall": measures.summary(np.arange(len(pairs))),
            "files": {s.name: measures.summary(np.arange(s.start, s.start + s.pairs)) for s in pairs.sources},
            "subsets": {name: measures.summary(rows) for name, rows in subsets.items()},
            "drift": _drift(pairs, measures, newest, workspace.latest("length_stats").facts),
            "opposed_files": opposed_files(pairs),
        }
        audit["findings"] = find_problems(audit, settings)
        write_json(draft.output(f"{FOLDER}/audit.json"), audit)
        write_parquet(
            draft.output(f"{FOLDER}/flagged_pairs.parquet"), _flagged(pairs, measures, audit["opposed_files"])
        )
        for name, png in audit_plots(audit).items():
            draft.output(f"{FOLDER}/{name}.png").write_bytes(png)
        return {name: audit[name] for name in ("overall", "findings")}

    return workspace.build(
        "data_audit", [kept], [settings.model_dump(), tokenizer.file.identity, separator, newest], make
    )


def _measure(pairs: PairSet, found: pa.Table, max_length: int) -> Measures:
    reasons, kept = pairs.column("reason"), pairs.kept
    chosen, reject = pairs.column("chosen_tokens"), pairs.column("reject_tokens")
    longest = np.maximum(chosen, reject) + 1  # Trainers add an end token.
    flags = {
        "too_long_reply_only": longest > max_length,
        "too_long_with_prompt": longest + found["prompt_tokens"].to_numpy() > max_length,
        **{name: found[name].to_numpy() for name in ("same_when_cut_reply_only", "same_when_cut_with_prompt")},
    }
    prompts, *replies = (pairs.column(name)[kept] for name in HASHES)
    conflicts = (*blank_prompt_collisions(*replies), in_cycles(prompts, *replies))
    for name, among_kept in zip(
        ("repeated_without_prompt", "opposed_without_prompt", "in_cycle"), conflicts, strict=True
    ):
        flags[name] = np.zeros(len(pairs), bool)
        flags[name][kept] = among_kept
    leads = {"longer": np.sign(signed_gaps(pairs))} | {style: found[style].to_numpy() for style in traits.STYLES}
    return Measures(
        reasons, kept, kept | (reasons == LENGTH_GAP), leads, flags, found["chinese"].to_numpy(), (chosen + reject) / 2
    )


def _win_rate(lead: np.ndarray) -> Facts:
    """Among the pairs whose sides differ in this respect."""
    differing = int(np.count_nonzero(lead))
    return {"share": int((lead > 0).sum()) / differing if differing else None, "pairs": differing}


def _drift(pairs: PairSet, measures: Measures, newest: list[str], lengths: Facts) -> Facts | None:
    is_new = np.isin([source.name for source in pairs.sources], newest)[pairs.file_numbers]
    new, old = measures.cleaned & is_new, measures.cleaned & ~is_new
    if not new.any() or not old.any():
        return None
    gaps, cutoff, quantile = np.abs(signed_gaps(pairs))[old], lengths["cutoff"], lengths["cutoff_quantile"]
    earlier_cutoff = cutoff if quantile is None else find_cutoff(gaps, LengthSettings(quantile=quantile))
    typical = np.median(measures.tokens[old])

    def shares(rows: np.ndarray, read: np.ndarray) -> Facts:
        return {
            "longer wins": _win_rate(measures.leads["longer"][rows]),
            "dropped": {"share": float((~measures.kept[read]).mean()), "pairs": int(read.sum())},
            "Chinese": {"share": float(measures.chinese[rows].mean()), "pairs": int(rows.sum())},
            "above the older median length": {
                "share": float((measures.tokens[rows] > typical).mean()),
                "pairs": int(rows.sum()),
            },
        } | {f"{style} wins": _win_rate(measures.leads[style][rows]) for style in traits.STYLES}

    return {
        "newest_files": newest,
        "newest": shares(new, is_new),
        "older": shares(old, ~is_new),
        "cutoff": cutoff,
        "cutoff_without_newest": earlier_cutoff,
        "older_pairs_let_in": int(((gaps > earlier_cutoff) & (gaps <= cutoff)).sum()),
        "older_pairs_put_out": int(((gaps <= earlier_cutoff) & (gaps > cutoff)).sum()),
    }


def _flagged(pairs: PairSet, measures: Measures, opposed: list[dict]) -> pa.Table:
    in_opposed = np.isin([source.name for source in pairs.sources], [file["file"] for file in opposed])[
        pairs.file_numbers
    ]
    flags = measures.flags | {"in_opposed_file": in_opposed}
    return side_by_side(pairs.origins(), flags).filter(pairs.kept & np.any(list(flags.values()), axis=0))
