"""The rule reward: a weighted sum of a length, a format, a keyword and a language part."""

import re
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from rm_pipeline.settings import RuleSettings

PARTS = ("length", "format", "keyword", "language")
THINK_OPEN, THINK_CLOSE = "<think>", "</think>"
BEST, WORST = 2.0, -2.0
NO_KEYWORDS = 0.8

Similarities = Callable[[Sequence[str], Sequence[Sequence[str]]], Sequence[float]]

# In UTF-8, U+4E00..U+9FFF are the characters that start with E4..E9, less those that start with E4 80..B7.
_NOT_HAN_LEAD = bytes(set(range(256)) - set(range(0xE4, 0xEA)))
_BELOW_HAN = re.compile(rb"\xe4[\x80-\xb7]")


class Sample(NamedTuple):
    text: str
    keywords: Sequence[str]
    min_len: float
    max_len: float
    weights: Sequence[float]
    # Whether the prompt ends with the opening tag, which the text then lacks.
    is_prefilled: bool = False


def formula_rewards(
    samples: Sequence[Sample], rules: "RuleSettings", similarities: Similarities
) -> dict[str, list[float]]:
    answers = [answer_of(sample.text, rules.delimiter) for sample in samples]
    return weighted(
        samples,
        [length_reward(len(answer), s.min_len, s.max_len) for answer, s in zip(answers, samples, strict=True)],
        [format_reward(sample.text, rules.delimiter) for sample in samples],
        keyword_rewards(answers, [sample.keywords for sample in samples], rules, similarities),
        [language_reward(count_han(sample.text) / max(1, len(sample.text)), rules) for sample in samples],
    )


def weighted(samples: Sequence[Sample], *parts: list[float]) -> dict[str, list[float]]:
    totals = [
        w[0] * length + w[1] * form + w[2] * keyword + w[3] * language
        for w, length, form, keyword, language in zip((sample.weights for sample in samples), *parts, strict=True)
    ]
    return {"rewards": totals} | {f"{name}_rewards": part for name, part in zip(PARTS, parts, strict=True)}


def answer_of(text: str, delimiter: str) -> str:
    _, found, answer = text.partition(delimiter)
    return (answer if found else text).strip()


def length_reward(length: float, min_len: float, max_len: float) -> float:
    if length < min_len:
        return length / min_len + 1
    if length > max_len:
        return max_len / length + 1
    return BEST


def format_reward(text: str, delimiter: str) -> float:
    if THINK_OPEN not in text or delimiter not in text:
        return WORST
    thinking = text.split(THINK_OPEN, 2)[1].partition(THINK_CLOSE)[0]
    return BEST if thinking.strip() else WORST


def keyword_rewards(
    answers: Sequence[str], keywords: Sequence[Sequence[str]], rules: "RuleSettings", similarities: Similarities
) -> list[float]:
    rewards = [WORST if words else NO_KEYWORDS for words in keywords]
    if rows := [row for row, answer in enumerate(answers) if answer and keywords[row]]:
        found = similarities([answers[row] for row in rows], [keywords[row] for row in rows])
        for row, similarity in zip(rows, found, strict=True):
            rewards[row] = (
                BEST if similarity >= rules.keyword_good else 1.2 if similarity >= rules.keyword_fair else 0.8
            )
    return rewards


def language_reward(share: float, rules: "RuleSettings") -> float:
    return BEST if share >= rules.language_good else 1.4 if share >= rules.language_fair else 0.7


def count_han(text: str) -> int:
    """Characters in U+4E00..U+9FFF. Counting bytes is many times faster than matching each character."""
    if text.isascii():
        return 0
    encoded = text.encode(errors="surrogatepass")
    return len(encoded.translate(None, _NOT_HAN_LEAD)) - len(_BELOW_HAN.findall(encoded))
