"""Turns a user's own replies into junk, and counts how often each reward prefers the junk."""

import re
from collections.abc import Callable, Sequence

from rm_pipeline.rewards.formula import THINK_CLOSE, THINK_OPEN, Sample
from rm_pipeline.rewards.summary import JunkWins

LOOP_CHARACTERS = 150
OPENING = re.compile(f"(?s).*?{THINK_CLOSE}[:：]?")

Reward = Callable[[Sequence[Sample]], list[float]]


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


def junk_trial(samples: Sequence[Sample], rules: Reward, guarded: Reward) -> dict[str, JunkWins]:
    """For each kind of junk, the replies tried and the share that it beats under each reward."""
    made = [junk_from(sample) for sample in samples]
    originals = {reward: reward(samples) for reward in (rules, guarded)}

    def share_beaten(reward: Reward, spoiled: dict[int, Sample]) -> float:
        scores = reward(list(spoiled.values()))
        return sum(score > originals[reward][row] for row, score in zip(spoiled, scores, strict=True)) / len(spoiled)

    trial = {}
    for kind in dict.fromkeys(kind for junk in made for kind in junk):
        spoiled = {row: samples[row]._replace(text=junk[kind]) for row, junk in enumerate(made) if kind in junk}
        shares = share_beaten(rules, spoiled), share_beaten(guarded, spoiled)
        trial[kind] = JunkWins(replies=len(spoiled), rules=shares[0], guarded=shares[1])
    return trial
