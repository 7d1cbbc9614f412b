"""The audit's plots."""

from typing import Any

import numpy as np

from rm_pipeline.curation.summary import Audit, Bias, GroupAudit
from rm_pipeline.report.figures import BLUE, GREY, INK, ORANGE, bar_axes, png_of, svg_of
from rm_pipeline.statistics import Rate

MOST_GROUPS = 12


def audit_plots(audit: Audit) -> dict[str, bytes]:
    overall = audit.overall
    plots = {
        "drops.png": _drops(overall),
        "bias.png": png_of(_biases("How often the side with the feature wins", overall.bias)),
    }
    for kind, groups in (("files", audit.files), ("subsets", audit.subsets)):
        if len(groups) > 1:
            largest = sorted(groups, key=lambda name: -groups[name].read)[:MOST_GROUPS]
            biases = {name: groups[name].bias["longer"] for name in groups if name in largest}
            scope = f"largest {kind}" if len(groups) > MOST_GROUPS else kind
            plots[f"bias_by_{kind[:-1]}.svg"] = svg_of(_biases(f"How often the longer reply wins: {scope}", biases))
    if drift := audit.drift:
        series = {"older files": drift.older, "newest files": drift.newest}
        plots["drift.png"] = png_of(_paired_bars("The newest files against the rest", series))
    return plots


def _drops(overall: GroupAudit) -> bytes:
    counts = {"kept": overall.kept} | dict(sorted(overall.dropped.items(), key=lambda item: -item[1]))
    axes = bar_axes(f"What became of {overall.read:,} pairs", "Pairs", list(counts))
    bars = axes.barh(range(len(counts)), list(counts.values()), color=[BLUE] + [ORANGE] * len(counts))
    axes.bar_label(bars, [f"{count:,}" for count in counts.values()], padding=3)
    axes.set_xlim(0, 1.15 * max(counts.values()))
    return png_of(axes)


def _biases(title: str, biases: dict[str, Bias]) -> Any:
    series = {
        "before the filter": {name: bias.before_filter for name, bias in biases.items()},
        "after the filter": {name: bias.after_filter for name, bias in biases.items()},
    }
    axes = _paired_bars(title, series)
    axes.axvline(50, color=INK, linestyle="--", linewidth=1, zorder=0)
    return axes


def _paired_bars(title: str, series: dict[str, dict[str, Rate]]) -> Any:
    names = list(next(iter(series.values())))
    axes = bar_axes(title, "Percent (number of pairs)", names, row_height=0.5)
    for (label, rates), offset, colour in zip(series.items(), (-0.2, 0.2), (GREY, BLUE), strict=True):
        shares = [100 * (rate.share or 0) for rate in rates.values()]
        bars = axes.barh(np.arange(len(names)) + offset, shares, 0.38, color=colour, label=label)
        notes = [f"{r.share:.1%} ({r.pairs:,})" if r.pairs else "no such pairs" for r in rates.values()]
        axes.bar_label(bars, notes, padding=3, fontsize=8, bbox={"color": "white", "pad": 0})
    axes.set(xlim=(0, 125), xticks=range(0, 101, 25), ylim=(len(names) - 0.5, -1.1))
    axes.legend(loc="upper right", ncols=2, frameon=False, fontsize=9, borderaxespad=0)
    return axes
