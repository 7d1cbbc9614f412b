"""Served scores, against each text scored alone by transformers."""

import numpy as np
import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from benchmarks.gpu.bench import Bench, largest_difference
from benchmarks.gpu.client import get_scores
from benchmarks.gpu.servers import product_server

FLOAT32_TOLERANCE = 1e-4
# Two roundings of one score can err in opposite directions, and neither need be the worst that was seen.
ROUNDING_MARGIN = 3


def parity(bench: Bench) -> None:
    """In half precision, batching may cost about as much as the precision itself costs a text that is alone."""
    texts = bench.texts.take(bench.size.compared_texts)
    alone = {dtype: _scored_alone(bench, texts, dtype) for dtype in bench.size.dtypes}
    print(f"       standard deviation of {len(texts)} scores: {np.std(alone['float32']):.2g}")
    for dtype, expected in alone.items():
        with product_server(bench, dtype) as url:
            scores = get_scores(url, texts)
        found = largest_difference(scores, expected)
        rounding = largest_difference(expected, alone["float32"])
        bench.check(
            f"{dtype} scores equal those alone",
            found <= max(FLOAT32_TOLERANCE, ROUNDING_MARGIN * rounding),
            f"to {found:.2g}; from float32 alone, served {largest_difference(scores, alone['float32']):.2g} "
            f"and alone {rounding:.2g}",
        )


@torch.inference_mode()
def _scored_alone(bench: Bench, texts: list[str], dtype: str) -> list[float]:
    tokenizer = AutoTokenizer.from_pretrained(bench.reward_model)
    model = AutoModelForSequenceClassification.from_pretrained(bench.reward_model, dtype=dtype).to(bench.device)
    inputs = (tokenizer(text, truncation=True, return_tensors="pt").to(bench.device) for text in texts)
    return [model(**one).logits.item() for one in inputs]
