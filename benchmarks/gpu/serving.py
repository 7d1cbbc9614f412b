"""The reward server, against the plain one."""

import multiprocessing
from concurrent.futures import Executor, ProcessPoolExecutor
from functools import partial

import numpy as np
from transformers import AutoTokenizer

from benchmarks.gpu.bench import Bench, largest_difference, race, show_times
from benchmarks.gpu.client import get_scores
from benchmarks.gpu.parity import FLOAT32_TOLERANCE
from benchmarks.gpu.servers import plain_server, product_server

# In standard deviations of the scores. It catches a score given to the wrong text; `parity` is the close check.
HALF_TOLERANCE = 0.25


def serving(bench: Bench) -> None:
    size, dtype = bench.size, bench.size.dtypes[0]
    _show_lengths(bench)
    # Texts in all, texts per request and clients. Single texts are slow, so there are fewer.
    cases = [
        (size.served_texts, size.texts_per_request, 1),
        (size.served_texts // 8, 1, 1),
        (size.served_texts // 2, 1, size.clients),
    ]
    with (
        plain_server(bench, dtype) as plain,
        product_server(bench, dtype) as product,
        # The clients have a process of their own, so that they do not take the servers' GIL.
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process,
    ):
        for count, per_request, clients in cases:
            runners = [partial(_ask_from, process, url, per_request, clients) for url in (plain, product)]
            theirs, ours = race(partial(bench.texts.take, count), *runners)
            show_times(f"{dtype}, {count} texts, {per_request} a request, {clients} client(s)", theirs, ours)
            allowed = FLOAT32_TOLERANCE if dtype == "float32" else HALF_TOLERANCE * float(np.std(theirs.results))
            found = largest_difference(theirs.results, ours.results)
            bench.check("both servers agree", found <= allowed, f"to {found:.2g}, of {allowed:.2g} allowed")


def _ask_from(process: Executor, url: str, per_request: int, clients: int, texts: list[str]) -> list[float]:
    return process.submit(get_scores, url, texts, per_request, clients).result()


def _show_lengths(bench: Bench) -> None:
    tokenizer = AutoTokenizer.from_pretrained(bench.reward_model)
    encoded = tokenizer(bench.texts.take(4 * bench.size.served_texts), truncation=True)["input_ids"]
    low, middle, high, most = np.percentile(list(map(len, encoded)), [5, 50, 95, 100])
    print(f"       tokens per text: median {middle:.0f}, 90% from {low:.0f} to {high:.0f}, at most {most:.0f}")
