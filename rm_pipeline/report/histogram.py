"""The histogram of token gaps."""

import io
from dataclasses import dataclass

import numpy as np

from rm_pipeline.report.figures import BLUE, INK, ORANGE, new_axes, png_of

BINS = 48
THUMBNAIL_STEPS = 24


@dataclass(frozen=True)
class Histogram:
    """The far tail shares the last bar, so that it cannot squeeze the rest into a corner."""

    kept: np.ndarray
    dropped: np.ndarray
    width: int
    largest: int
    cutoff: float

    @classmethod
    def of(cls, gaps: np.ndarray, cutoff: float) -> "Histogram":
        reach = max(min(1.5 * cutoff, gaps.max()), np.quantile(gaps, 0.95), 1)
        width = int(np.ceil((reach + 1) / BINS))
        bars = int(reach // width) + 1
        bar_of = np.minimum(gaps // width, bars)
        kept, dropped = (np.bincount(bar_of[mask], minlength=bars + 1) for mask in (gaps <= cutoff, gaps > cutoff))
        return cls(kept, dropped, width, int(gaps.max()), cutoff)

    def plot(self, quantile: float | None) -> bytes:
        kept, dropped, width = self.kept, self.dropped, self.width
        centres = np.arange(len(kept)) * width + (width - 1) / 2
        centres[-1] += width

        axes = new_axes("Token gap between chosen and rejected reply", "Absolute gap (tokens)", "Pairs")
        axes.bar(centres, kept, width * 0.92, color=BLUE, label=f"kept: {kept.sum():,}")
        axes.bar(centres, dropped, width * 0.92, bottom=kept, color=ORANGE, label=f"dropped: {dropped.sum():,}")
        label = f"cutoff: {round(self.cutoff, 2):,g} ({'fixed' if quantile is None else f'quantile {quantile:g}'})"
        axes.axvline(min(self.cutoff, centres[-1] + width), color=INK, linestyle="--", linewidth=1.2, label=label)
        if tail := kept[-1] + dropped[-1]:
            note = f"{(len(kept) - 1) * width:,} to\n{self.largest:,}"
            axes.annotate(note, (centres[-1], tail), (0, 4), textcoords="offset points", ha="center", fontsize=9)
        axes.set_ylim(0, 1.25 * (kept + dropped).max())
        axes.locator_params(integer=True)
        axes.legend(loc="upper right", framealpha=1, edgecolor="white")
        return png_of(axes)

    def thumbnail(self) -> bytes:
        """The bars alone, in a few hundred bytes: Dagster shows markdown inline only below 1,000 characters."""
        from PIL import Image, ImageColor

        totals = self.kept + self.dropped
        heights = np.ceil(totals / totals.max() * THUMBNAIL_STEPS)
        cells = (np.arange(THUMBNAIL_STEPS, 0, -1)[:, None] <= heights) * np.where(self.dropped > self.kept, 2, 1)
        pixels = np.kron(cells, np.tile([1] * 7 + [0], (4, 1))).astype(np.uint8)
        picture = Image.fromarray(pixels)
        picture.putpalette([channel for colour in ("white", BLUE, ORANGE) for channel in ImageColor.getrgb(colour)])
        buffer = io.BytesIO()
        picture.save(buffer, "png", optimize=True)
        return buffer.getvalue()
