"""What every job is given, and how it measures and reports."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from statistics import median
from typing import Any, NamedTuple

import numpy as np

from benchmarks.gpu.sizes import Size
from benchmarks.gpu.texts import Texts

REPEATS = 3


class Timing(NamedTuple):
    seconds: list[float]
    results: list[float]


@dataclass
class Bench:
    size: Size
    device: str
    reward_model: str
    embedder: str
    texts: Texts
    failed: list[str] = field(default_factory=list)

    def check(self, what: str, holds: bool, found: str) -> None:
        """A failure does not stop the run, so that one run shows them all."""
        print(f"{'ok    ' if holds else 'FAILED'} {what}: {found}", flush=True)
        if not holds:
            self.failed.append(what)


def race(make_input: Callable[[], Any], *runners: Callable[[Any], list[float]]) -> list[Timing]:
    """Each round gives all runners the same new input. They return Python numbers, so the GPU has finished."""
    timings = [Timing([], []) for _ in runners]
    warm_up = make_input()
    for run in runners:
        run(warm_up)
    for _ in range(REPEATS):
        given = make_input()
        for run, timing in zip(runners, timings, strict=True):
            started = time.perf_counter()
            timing.results.extend(run(given))
            timing.seconds.append(time.perf_counter() - started)
    return timings


def show_times(job: str, theirs: Timing, ours: Timing) -> None:
    def cell(timing: Timing) -> str:
        return f"{median(timing.seconds):.3g} s ({min(timing.seconds):.3g} to {max(timing.seconds):.3g})"

    ratio = median(theirs.seconds) / median(ours.seconds)
    print(f"time   {job}: baseline {cell(theirs)}, rm_pipeline {cell(ours)}, {ratio:.1f}x", flush=True)


def largest_difference(first: Sequence[float], second: Sequence[float]) -> float:
    """NaN if any score is missing or NaN, which then fails every comparison."""
    return float(np.abs(np.array(first, float) - np.array(second, float)).max())
