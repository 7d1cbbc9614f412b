"""The text that a server is sent for each side of a pair."""

import re

import pyarrow as pa

from rm_pipeline.pairs.pair_set import SIDES
from rm_pipeline.settings import EvaluationSettings

ESCAPE = re.compile(r"\\(?:[\\'\"abfnrtv]|[0-7]{1,3}|x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|U000[0-9a-fA-F]{5})")


def unescape(separator: str) -> str:
    """Decodes each escape by itself: decoding the whole text would garble Chinese."""
    return ESCAPE.sub(lambda match: match[0].encode().decode("unicode_escape"), separator)


def render_pairs(batch: pa.RecordBatch, settings: EvaluationSettings) -> list[str]:
    """Chosen and rejected texts, alternating."""
    replies = zip(*(batch[side].to_pylist() for side in SIDES), strict=True)
    if settings.view == "reply_only":
        return [reply for pair in replies for reply in pair]
    separator = unescape(settings.sep)
    prompts = batch["prompt"].to_pylist()
    return [
        (prompt + separator + reply).strip() for prompt, pair in zip(prompts, replies, strict=True) for reply in pair
    ]
