"""Turns a user's own replies into junk, and counts how often each reward prefers the junk."""

import re
from collections.abc import Callable, Sequence

from rm_pipeline.rewards.formula import THINK_CLOSE, THINK_OPEN, Sample
from rm_pipeline.storage.workspace import Facts

LOOP_CHARACTERS = 150
OPENING = re.compile(f"(?s).*?{THINK_CLOSE}[:：]?")


def junk_from(sample: Sample) -> dict[str, str]:
    """Each kind keeps the reply's own thinking, if it has any, and spoils one thing."""
    opening = found[0] if (found := OPENING.match(sample.text)) else ""
    answer = sample.text[len(opening) :].strip()
    block = opening or f"{THINK_OPEN}{answer[:10]}{THINK_CLOSE}:"
    inside = block.replace(THINK_OPEN, "").partition(THINK_CLOSE)[0]

    def looped(unit: str) -> str:
        return opening + unit * max(5, LOOP_CHARACTERS // max(1, len(unit)))

    junk = {
        "blank_answer": opening,
        "character_loop": looped(next(filter(str.isalpha, answer), "好")),
        "sentence_loop": looped(re.split("(?<=[。！？.!?])", answer[:40])[0]),
        "repeated_tags": block * 2 + answer,
        "reversed_tags": f"{THINK_CLOSE}:{answer}{THINK_OPEN}{inside}",
        "unclosed_tag": f"{THINK_OPEN}{inside}{answer}",
    }
    return junk | ({"keyword_stuffing": looped("".join(sample.keywords))} if sample.keywords else {})


def junk_trial(samples: Sequence[Sample], rewards: dict[str, Callable[[Sequence[Sample]], list[float]]]) -> Facts:
    """For each kind of junk, the replies tried and the share that it beats under each reward."""
    made = [junk_from(sample) for sample in samples]
    originals = {name: reward(samples) for name, reward in rewards.items()}
    trial: Facts = {}
    for kind in dict.fromkeys(kind for junk in made for kind in junk):
        rows = [row for row, junk in enumerate(made) if kind in junk]
        spoiled = [samples[row]._replace(text=made[row][kind]) for row in rows]
        trial[kind] = {"replies": len(rows)} | {
            name: sum(score > originals[name][row] for row, score in zip(rows, reward(spoiled), strict=True))
            / len(rows)
            for name, reward in rewards.items()
        }
    return trial
