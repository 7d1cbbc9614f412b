"""What all plots share. They come back as PNG bytes, with English text: matplotlib ships no Chinese font."""

import io
import re
from functools import cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from matplotlib.axes import Axes

BLUE, ORANGE, GREY, INK = "#3b78b8", "#e08a2e", "#9aa4af", "#22272e"
CHINESE_FONTS = ("Noto Sans CJK SC", "Noto Sans CJK JP", "PingFang SC", "Microsoft YaHei", "WenQuanYi Micro Hei")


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
    axes = new_axes(
        title,
        x_label,
        size=(8, 1.3 + row_height * len(names)),
        left=0.04 + 0.011 * max(len(name.encode("gb18030")) for name in names),
    )
    axes.set_yticks(range(len(names)), names, parse_math=False, fontfamily=["DejaVu Sans", *_chinese_font()])
    axes.invert_yaxis()
    return axes


def plot_label(name: str, number: int) -> str:
    """A name that no font here can draw goes by its number in the table that the plot comes with."""
    drawn = "[^ -~\u3001-\u3011\u4e00-\u9fa5\uff01-\uff5e]+" if _chinese_font() else "[^ -~]+"
    label = re.sub(drawn, "…", name)
    most = 28 if label.isascii() else 14
    return name if name == label and len(name) <= most else f"#{number} {'…' * (len(label) > most)}{label[4 - most :]}"


@cache
def _chinese_font() -> list[str]:
    from matplotlib.font_manager import get_font_names

    installed = get_font_names()
    return [name for name in CHINESE_FONTS if name in installed][:1]


def png_of(axes: "Axes") -> bytes:
    buffer = io.BytesIO()
    axes.get_figure(root=True).savefig(buffer, format="png")  # type: ignore[union-attr]
    return buffer.getvalue()
