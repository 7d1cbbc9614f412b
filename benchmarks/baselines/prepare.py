"""Clean, count and filter with `datasets`: prepare.py RAW TOKENIZER OUT"""

import re
import sys
from pathlib import Path

import datasets
import matplotlib.pyplot as plt
import numpy as np
from transformers import AutoTokenizer

from rm_pipeline.pairs.cleaning import MARKERS

MARKER, SPACES = re.compile("|".join(map(re.escape, MARKERS))), re.compile(r"\s+")
SIDES, PROCESSES = ["chosen", "reject"], 4


# At module level, so that forked workers inherit the tokenizer instead of unpickling it.
raw, tokenizer_name, out = sys.argv[1:]
tokenizer = AutoTokenizer.from_pretrained(tokenizer_name)


def tidy(row: dict) -> dict:
    return {side: SPACES.sub(" ", MARKER.sub("", row[side] or "")).strip() for side in SIDES} | {"prompt": ""}


def measure(rows: dict) -> dict:
    chosen, reject = (list(map(len, tokenizer(rows[side], add_special_tokens=False).input_ids)) for side in SIDES)
    return {"gap": np.abs(np.subtract(chosen, reject))}


files = (datasets.Dataset.from_parquet(str(path)) for path in sorted(Path(raw).glob("*.parquet")))
measured = (
    file.select_columns(SIDES).map(tidy, num_proc=PROCESSES).map(measure, batched=True, num_proc=PROCESSES)
    for file in files
)
pairs = datasets.concatenate_datasets([file.select_columns(["prompt", *SIDES, "gap"]) for file in measured])
gaps = pairs.data["gap"].to_numpy()
cutoff = np.quantile(gaps, 0.95)

Path(out).mkdir(parents=True, exist_ok=True)
plt.hist(gaps, 50)
plt.axvline(cutoff)
plt.savefig(Path(out, "gaps.png"), dpi=300)
kept = pairs.filter(lambda gap: gap <= cutoff, input_columns="gap", num_proc=PROCESSES)
kept.remove_columns("gap").to_parquet(Path(out, "reply_only_pairs.parquet"))
