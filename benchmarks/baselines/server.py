"""Takes one request at a time, and pads batches of 16 in arrival order: server.py PORT model|sleep NAME

`model` runs a sequence classifier. `sleep` only waits as long as a GPU would, given a tokenizer's counts.
"""

import sys
import time
import zlib
from collections.abc import Callable

import uvicorn
from fastapi import FastAPI
from transformers import AutoModelForSequenceClassification, AutoTokenizer

BATCH, LONGEST, TOKENS_PER_SECOND = 16, 2048, 400_000

Score = Callable[[list[str]], list[float]]


def with_model(name: str, device: str = "cpu", dtype: str = "auto") -> Score:
    tokenizer = AutoTokenizer.from_pretrained(name)
    model = AutoModelForSequenceClassification.from_pretrained(name, dtype=dtype).to(device).requires_grad_(False)

    def score(texts: list[str]) -> list[float]:
        batches = (texts[start : start + BATCH] for start in range(0, len(texts), BATCH))
        inputs = (tokenizer(batch, padding=True, truncation=True, return_tensors="pt") for batch in batches)
        return [value for batch in inputs for value in model(**batch.to(device)).logits[:, 0].tolist()]

    return score


def with_sleep(name: str) -> Score:
    tokenizer = AutoTokenizer.from_pretrained(name).backend_tokenizer

    def score(texts: list[str]) -> list[float]:
        done_at = time.monotonic()
        sizes = [min(LONGEST, len(found)) for found in tokenizer.encode_batch_fast(texts, add_special_tokens=False)]
        for start in range(0, len(sizes), BATCH):
            done_at += max(batch := sizes[start : start + BATCH]) * len(batch) / TOKENS_PER_SECOND
        time.sleep(max(0, done_at - time.monotonic()))
        return [zlib.adler32(text.encode()) / 2**32 for text in texts]

    return score


def build_app(score: Score) -> FastAPI:
    app = FastAPI()

    @app.post("/get_reward")
    async def get_reward(request: dict) -> dict:
        return {"rewards": score(request["query"])}

    return app


def main(port: str, kind: str, name: str) -> None:
    score = with_model(name) if kind == "model" else with_sleep(name)
    uvicorn.run(build_app(score), host="127.0.0.1", port=int(port), log_level="error")


if __name__ == "__main__":
    main(*sys.argv[1:])
