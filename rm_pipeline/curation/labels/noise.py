"""How many of a file's labels are wrong, by the judge's word where it is surest."""

from typing import Literal

import numpy as np

from rm_pipeline.records import Record
from rm_pipeline.statistics import ClusteredMean

FEWEST_PAIRS = 20
# A noisy file surely has this much more than the usual one. A file that stands alone needs twice as much.
STANDS_OUT = 0.1
# For the judge to count as better or worse than chance in a file, of which there may be a thousand.
SURE = 0.999
NEAR_CHANCE = 0.45

# Where the judge does no better than chance, hard pairs cannot be told from random labels: that is `unclear`.
Status = Literal["sound", "unclear", "noisy", "opposed"]


class FileNoise(Record):
    # The share of labels that the judge opposes in the quarter where it is surest. Its own errors count too.
    noise: float
    interval: list[float]
    # The share that it agrees with among all `pairs`.
    agreement: float
    pairs: int
    status: Status


def noise_by_file(margins: np.ndarray, files: dict[str, np.ndarray], prompts: np.ndarray) -> dict[str, FileNoise]:
    """`files` gives the positions of each one's pairs. A margin of NaN or 0 is no judgement."""
    judged = {name: rows[np.abs(margins[rows]) > 0] for name, rows in files.items()}
    found = {
        name: _measured(margins[rows], prompts[rows]) for name, rows in judged.items() if len(rows) >= FEWEST_PAIRS
    }
    measurable = {name: file.noise for name, file in found.items() if file.status == "sound"}
    levels = np.array(list(measurable.values()))
    for number, name in enumerate(measurable):
        usual = np.median(np.delete(levels, number)) if len(levels) > 1 else STANDS_OUT
        if found[name].interval[0] > usual + STANDS_OUT:
            found[name] = found[name].model_copy(update={"status": "noisy"})
    return found


def _measured(margins: np.ndarray, prompts: np.ndarray) -> FileNoise:
    surest = np.argsort(-np.abs(margins), kind="stable")[: max(FEWEST_PAIRS, len(margins) // 4)]
    noise, agreement = ClusteredMean.of(margins[surest] < 0, prompts[surest]), ClusteredMean.of(margins > 0, prompts)
    (low, high), interval = agreement.share_interval(SURE), noise.share_interval()
    status: Status = "unclear"
    if high < 0.5 < interval[0]:
        status = "opposed"
    elif interval[1] < NEAR_CHANCE and (low > 0.5 or interval[1] < NEAR_CHANCE / 2):
        status = "sound"
    return FileNoise(noise=noise.mean, interval=interval, agreement=agreement.mean, pairs=len(margins), status=status)
