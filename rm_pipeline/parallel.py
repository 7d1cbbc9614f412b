"""Threads and progress bars. Arrow and the tokenizers release the GIL, so threads fill every core."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from tqdm import tqdm

Item = TypeVar("Item")
Value = TypeVar("Value")

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
# Each file in flight maps its own batches over the cores; a few files are enough to hide their serial parts.
FILES_AT_ONCE = min(CORES, 4)


def ordered_map(function: Callable[[Item], Value], items: Iterable[Item], threads: int = CORES) -> Iterator[Value]:
    """Like `Executor.map`, but it reads only a few items ahead, which keeps memory flat on a stream."""
    pending: deque[Future[Value]] = deque()
    pool = ThreadPoolExecutor(threads)
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def progress_bar(title: str, total: int | None, unit: str = "pairs") -> tqdm:
    """Drawn only on a terminal."""
    return tqdm(desc=f"{title:<18}", total=total, unit=f" {unit}", disable=None, dynamic_ncols=True)
