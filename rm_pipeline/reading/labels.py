"""What the values of a winner column mean. Where they could mean two things, the user is asked."""

from typing import Any

from rm_pipeline.reading.columns import Rows, Unreadable, is_blank, tidy_name

FIRST, SECOND, TIE = 1, -1, 0
WORDS = {
    **dict.fromkeys(("a", "model_a", "first", "left"), FIRST),
    **dict.fromkeys(("b", "model_b", "second", "right"), SECOND),
    **dict.fromkeys(
        ("tie", "tie_(bothbad)", "draw", "equal", "same", "both", "neither", "both_bad", "平局", "持平"), TIE
    ),
}


def tidy_label(value: Any) -> str:
    if is_blank(value):
        return ""
    try:
        return f"{float(str(value).replace(',', '.')):g}"
    except ValueError:
        return tidy_name(str(value))


def label_meanings(labels: set[str], replies: list[str], column: str, rows: Rows, file_name: str) -> dict[str, int]:
    labels = labels - {""}
    first, second = map(tidy_name, replies)
    meanings = WORDS | {first: FIRST, second: SECOND}
    if stated := rows.hints.get("labels"):
        values = list(map(tidy_label, stated.split("/")))
        meanings |= dict.fromkeys(values[2:], TIE) | dict(zip(values, (FIRST, SECOND), strict=False))
    elif (first[-1], second[-1]) == ("0", "1"):
        if tidy_name(column).endswith(("_id", "choice")):
            meanings |= {"0": FIRST, "1": SECOND}
    elif "2" in labels and "0" not in labels:
        meanings |= {"1": FIRST, "2": SECOND}

    if not labels <= meanings.keys():
        shown = ", ".join(label[:20] for label in sorted(labels)[:8])
        raise Unreadable(
            f"its column {column} holds {shown}, and it is unclear which means {replies[0]} and which {replies[1]}. "
            f"Its columns are {rows.listing()}. Settle it with --columns '{file_name}:labels=FIRST/SECOND/TIE': "
            f"for example, labels=1/0 says that 1 means {replies[0]} won and 0 means {replies[1]} won"
        )
    return meanings
