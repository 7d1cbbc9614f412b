"""Texts of uneven length, made of the sample's sentences."""

import json
import random
import re
from pathlib import Path

from benchmarks.corpus import SENTENCE_END
from rm_pipeline import sample

# Of the logarithm of the length: one text in twenty is over four times as long as the median.
SPREAD = 0.9


def sample_replies() -> list[str]:
    files = sorted(Path(sample.__file__).parent.glob("*.jsonl"))
    rows = [json.loads(line) for file in files for line in file.read_bytes().splitlines()]
    replies = [row[side] for row in rows for side in ("chosen", "reject", "rejected") if row.get(side)]
    return [re.sub(r"<\|\w+\|>|</?think>:?", "", reply) for reply in replies]


class Texts:
    """Never gives a text twice, because the server would answer it from memory."""

    def __init__(self, median_sentences: int) -> None:
        self._median = median_sentences
        self._random = random.Random(0)
        self._given = 0
        sentences = [part for reply in sample_replies() for part in SENTENCE_END.split(reply) if part.strip()]
        self._by_language = [
            [sentence for sentence in sentences if sentence.isascii()],
            [sentence for sentence in sentences if not sentence.isascii()],
        ]

    def take(self, count: int) -> list[str]:
        return [self._next() for _ in range(count)]

    def keywords(self, text: str) -> list[str]:
        return self._random.choices(re.findall(r"\w{1,8}", text), k=2)

    def _next(self) -> str:
        self._given += 1
        size = max(1, round(self._median * self._random.lognormvariate(0, SPREAD)))
        sentences = self._random.choices(self._random.choice(self._by_language), k=size)
        return f"{self._given}. {''.join(sentences)}".strip()
