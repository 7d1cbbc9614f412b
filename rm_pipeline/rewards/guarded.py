"""The formula's four parts, made hard to game."""

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from rm_pipeline.rewards import formula
from rm_pipeline.rewards.formula import BEST, THINK_CLOSE, THINK_OPEN, WORST, Sample, Similarities
from rm_pipeline.rewards.junk import Words, has_layout, is_looping, is_padded, keyword_shares

if TYPE_CHECKING:
    from rm_pipeline.settings import RuleSettings

# Keywords are stuffed if they make up this share of the answer, and recur at least this often.
STUFFED_SHARE, STUFFED_REPEATS = 0.5, 4
ONLY_KEYWORDS_SHARE = 0.9
# A tag in inline code is only being talked about.
QUOTED_TAG = re.compile(r"(?<!`)`<(/?think)>`(?!`)")


class Reading(NamedTuple):
    """Junk reads as a blank, unformatted answer in no language, which is the lowest value of every part."""

    answer: str = ""
    length: int = 0
    is_well_formed: bool = False
    language_share: float = 0.0
    # Without keywords an answer gets the plain 0.8. A blank answer that has some gets -2.
    keywords: Sequence[str] = ("",)


def guarded_parts(
    samples: Sequence[Sample], rules: "RuleSettings", similarities: Similarities
) -> dict[str, list[float]]:
    readings = [_read(sample, rules) for sample in samples]
    lengths = [
        formula.length_reward(reading.length, sample.min_len, sample.max_len) if reading.answer else 1.0
        for reading, sample in zip(readings, samples, strict=True)
    ]
    return formula.weighted(
        samples,
        lengths,
        [BEST if reading.is_well_formed else WORST for reading in readings],
        formula.keyword_rewards([r.answer for r in readings], [r.keywords for r in readings], rules, similarities),
        [formula.language_reward(reading.language_share, rules) for reading in readings],
    )


def _read(sample: Sample, rules: "RuleSettings") -> Reading:
    text = QUOTED_TAG.sub(r"`[\1]`", sample.text) if "`<" in sample.text else sample.text
    if (rules.think_prefilled or sample.is_prefilled) and not text.lstrip().startswith(THINK_OPEN):
        text = THINK_OPEN + text
    thinking, closed, answer = text.rpartition(THINK_CLOSE)
    if THINK_OPEN in answer or THINK_CLOSE in thinking or thinking.count(THINK_OPEN) > 1:
        return Reading()
    if closed:
        answer = _after_delimiter(answer, rules.delimiter)
    answer = answer.strip()

    words, thoughts = Words.of(answer), Words.of(thinking.replace(THINK_OPEN, ""))
    share, repeats = keyword_shares(words, sample.keywords)
    if (
        is_padded(answer, words)
        or is_looping(answer, words)
        or is_looping(thinking, thoughts)
        or (share >= STUFFED_SHARE and repeats >= STUFFED_REPEATS)
        or (share >= ONLY_KEYWORDS_SHARE and repeats)
    ):
        return Reading()
    # Reciting several keywords and nothing else may be a right answer, but it earns no bonus.
    is_recital = share >= ONLY_KEYWORDS_SHARE and len(sample.keywords) > 1
    language_share = words.share_in(rules.language)
    return Reading(
        answer,
        _credited_length(answer, words, sample.min_len),
        any(map(str.isalnum, thinking.partition(THINK_OPEN)[2])),
        rules.language_fair if language_share is None else language_share,
        () if is_recital else sample.keywords,
    )


def _credited_length(answer: str, words: Words, min_len: float) -> int:
    """Punctuation and spaces can make an answer too long, but only so much of them helps it to be long enough."""
    most = (4 if has_layout(answer) else 2) * len(words.text) + 4
    return most if most < min(len(answer), min_len) else len(answer)


def _after_delimiter(rest: str, delimiter: str) -> str:
    custom = delimiter.removeprefix(THINK_CLOSE).strip()
    rest = rest.lstrip()
    return next((rest.removeprefix(mark) for mark in (custom, ":", "：") if mark and rest.startswith(mark)), rest)
