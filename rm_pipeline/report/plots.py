"""Plots as PNG bytes. All their text is English: matplotlib ships no Chinese font."""

import io
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from matplotlib.axes import Axes

BLUE, ORANGE, INK = "#3b78b8", "#e08a2e", "#22272e"
BINS = 50


def plot_token_gaps(gaps: np.ndarray, cutoff: float, quantile: float | None) -> bytes:
    """The far tail shares one last bar, so that it cannot squeeze the rest into a corner."""
    reach = max(min(1.5 * cutoff, gaps.max()), np.quantile(gaps, 0.95), 1)
    width = int(np.ceil((reach + 1) / BINS))
    bars = int(reach // width) + 1
    tail_start = bars * width
    bar_of = np.minimum(gaps // width, bars)
    kept, dropped = (np.bincount(bar_of[mask], minlength=bars + 1) for mask in (gaps <= cutoff, gaps > cutoff))
    centres = np.arange(bars + 1) * width + (width - 1) / 2
    centres[-1] += width

    axes = _new_axes("Token gap between chosen and rejected reply", "Absolute gap (tokens)", "Pairs")
    axes.bar(centres, kept, width * 0.92, color=BLUE, label=f"kept: {kept.sum():,}")
    axes.bar(centres, dropped, width * 0.92, bottom=kept, color=ORANGE, label=f"dropped: {dropped.sum():,}")
    label = f"cutoff: {round(cutoff, 2):,g} ({'fixed' if quantile is None else f'quantile {quantile:g}'})"
    axes.axvline(min(cutoff, centres[-1] + width), color=INK, linestyle="--", linewidth=1.2, label=label)
    if tail := kept[-1] + dropped[-1]:
        note = f"{tail_start:,} to\n{gaps.max():,}"
        axes.annotate(note, (centres[-1], tail), (0, 4), textcoords="offset points", ha="center", fontsize=9)
    axes.legend(loc="upper right", framealpha=1, edgecolor="white")
    return _png(axes)


def _new_axes(title: str, x_label: str, y_label: str) -> "Axes":
    from matplotlib.figure import Figure

    axes = Figure(figsize=(8, 4.5), dpi=110).add_axes((0.1, 0.12, 0.87, 0.79))
    axes.set(title=title, xlabel=x_label, ylabel=y_label)
    axes.spines[["top", "right"]].set_visible(False)
    axes.locator_params(integer=True)
    return axes


def _png(axes: "Axes") -> bytes:
    buffer = io.BytesIO()
    axes.get_figure(root=True).savefig(buffer, format="png")  # type: ignore[union-attr]
    return buffer.getvalue()
