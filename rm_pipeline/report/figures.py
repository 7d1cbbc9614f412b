"""What all plots share."""

import io
import unicodedata
import warnings
from itertools import accumulate
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from matplotlib.axes import Axes

BLUE, ORANGE, GREY, INK = "#3b78b8", "#e08a2e", "#9aa4af", "#22272e"
LABEL_WIDTH = 30


def new_axes(
    title: str, x_label: str, y_label: str = "", size: tuple[float, float] = (8, 4.5), left: float = 0.1
) -> "Axes":
    from matplotlib.figure import Figure

    bottom, top = 0.55 / size[1], 0.4 / size[1]
    axes = Figure(figsize=size, dpi=110).add_axes((left, bottom, 0.97 - left, 1 - bottom - top))
    axes.set(title=title, xlabel=x_label, ylabel=y_label)
    axes.spines[["top", "right"]].set_visible(False)
    return axes


def bar_axes(title: str, x_label: str, names: list[str], row_height: float = 0.34) -> "Axes":
    """One row per name, from the top down."""
    labels = list(map(_label, names))
    widest = max(_width(line) for label in labels for line in label.split("\n"))
    axes = new_axes(title, x_label, size=(8, 1.3 + row_height * len(names)), left=0.04 + 0.011 * widest)
    axes.set_yticks(range(len(names)), labels, parse_math=False)
    axes.invert_yaxis()
    return axes


def png_of(axes: "Axes") -> bytes:
    return _saved(axes, format="png")


def svg_of(axes: "Axes") -> bytes:
    """Its text stays text, which the reader's own fonts draw. So a name can be in any script."""
    from matplotlib import rc_context

    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "rm_pipeline"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        return _saved(axes, format="svg", metadata=dict.fromkeys(["Date", "Creator", "Format", "Type"]))


def _saved(axes: "Axes", **options: Any) -> bytes:
    buffer = io.BytesIO()
    axes.get_figure(root=True).savefig(buffer, **options)  # type: ignore[union-attr]
    return buffer.getvalue()


def _label(name: str) -> str:
    """On two lines at most. A longer name keeps both of its ends."""
    name = "".join(letter if letter.isprintable() else " " for letter in name)
    fitting = sum(width <= LABEL_WIDTH for width in accumulate(map(_width, name)))
    first, second = name[:fitting], name[fitting:]
    if _width(second) > LABEL_WIDTH:
        second = "…" + second[-sum(width < LABEL_WIDTH - 1 for width in accumulate(map(_width, second[::-1]))) :]
    return f"{first}\n{second}" if second else first


def _width(text: str) -> int:
    return sum(2 if unicodedata.east_asian_width(letter) in "WF" else 1 for letter in text)
