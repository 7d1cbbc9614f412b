"""The text that a server is sent for each side of a pair."""

import pyarrow as pa

from rm_pipeline.pairs.pair_set import SIDES
from rm_pipeline.settings import EvaluationSettings


def render_pairs(batch: pa.RecordBatch, settings: EvaluationSettings, separator: str) -> list[str]:
    """Chosen and rejected texts, alternating."""
    replies = zip(*(batch[side].to_pylist() for side in SIDES), strict=True)
    if settings.view == "reply_only":
        return [reply for pair in replies for reply in pair]
    prompts = batch["prompt"].to_pylist()
    return [
        (prompt + separator + reply).strip() for prompt, pair in zip(prompts, replies, strict=True) for reply in pair
    ]
