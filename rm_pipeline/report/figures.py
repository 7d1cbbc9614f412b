"""What all plots share. They come back as PNG bytes, and their text is English: matplotlib ships no Chinese font."""

import io
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from matplotlib.axes import Axes

BLUE, ORANGE, GREY, INK = "#3b78b8", "#e08a2e", "#9aa4af", "#22272e"


def new_axes(
    title: str, x_label: str, y_label: str = "", size: tuple[float, float] = (8, 4.5), left: float = 0.1
) -> "Axes":
    from matplotlib.figure import Figure

    bottom, top = 0.55 / size[1], 0.4 / size[1]
    axes = Figure(figsize=size, dpi=110).add_axes((left, bottom, 0.97 - left, 1 - bottom - top))
    axes.set(title=title, xlabel=x_label, ylabel=y_label)
    axes.spines[["top", "right"]].set_visible(False)
    return axes


def png_of(axes: "Axes") -> bytes:
    buffer = io.BytesIO()
    axes.get_figure(root=True).savefig(buffer, format="png")  # type: ignore[union-attr]
    return buffer.getvalue()
