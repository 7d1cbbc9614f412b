"""OpenRLHF and verl pass a completion inside its prompt, and its keywords in a label."""

import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from rm_pipeline.rewards.api import rewards_named
from rm_pipeline.rewards.arguments import length_bounds, split_keywords

if TYPE_CHECKING:
    from rm_pipeline.settings import RewardSettings

SPECIAL_TOKEN = re.compile(r"<[|｜][^<>\s]{1,40}[|｜]>|</?s>|<(?:bos|eos|pad|end_of_turn)>")
LONGEST_SPECIAL_TOKEN = 44


def score_queries(
    name: str, queries: Sequence[str], prompts: Sequence[Any], labels: Sequence[Any], settings: "RewardSettings"
) -> dict[str, list[float]]:
    fields = [label_fields(label) for label in labels]
    shortest = length_bounds((row.get("min_len") for row in fields), settings.min_len)
    longest = length_bounds((row.get("max_len") for row in fields), settings.max_len)
    texts = list(map(completion_of, queries, prompts))
    return rewards_named(
        name, texts, shortest, longest, settings.weights, [row.get("keywords") for row in fields], settings, prompts
    )


def completion_of(query: str, prompt: Any) -> str:
    """The query without its prompt, and without the end and pad tokens after it."""
    text = _after_prompt(query, prompt) if isinstance(prompt, str) and prompt.strip() else query
    end = len(text.rstrip())
    while True:
        start = text.rfind("<", max(0, end - LONGEST_SPECIAL_TOKEN), end)
        if start < 0 or not SPECIAL_TOKEN.fullmatch(text, start, end):
            break
        end = start
        while end and text[end - 1].isspace():
            end -= 1
    return text[:end] if text[end:].strip() else text


def label_fields(label: Any) -> Mapping[str, Any]:
    """A label is keywords, as a list, JSON or separated text, or an object with keywords, min_len and max_len."""
    if isinstance(label, str) and label.lstrip().startswith(("[", "{")):
        with suppress(ValueError, RecursionError):
            label = json.loads(label)
    fields = dict(label) if isinstance(label, Mapping) else {"keywords": label}
    keywords = fields.get("keywords")
    if isinstance(keywords, str | int | float):
        fields["keywords"] = split_keywords(str(keywords))
    return fields


def _after_prompt(query: str, prompt: str) -> str:
    before, found, after = query.partition(prompt)
    if found and not SPECIAL_TOKEN.sub("", before).strip():
        return after
    # The query was decoded from tokens, which can change spaces and add special tokens.
    wanted, matched = "".join(SPECIAL_TOKEN.sub("", prompt).split()), 0
    masked = SPECIAL_TOKEN.sub(lambda token: " " * len(token[0]), query)
    for position, character in enumerate(masked):
        if not character.isspace():
            if matched == len(wanted):
                return query[position:]
            if character != wanted[matched]:
                return query
            matched += 1
    return "" if matched == len(wanted) else query
