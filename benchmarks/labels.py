"""Finding flipped labels, against cleanlab."""

import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from benchmarks import corpus
from benchmarks.measuring import PRODUCT, Cost, baseline, measure, show

SHARES, SEEDS, TOP = (0.1, 0.2), (0, 1, 2), 0.05
PAIRS = Path("flipped/pairs.parquet")


def labels(table: pa.Table, tokenizer: str) -> None:
    """Both rank the same cleaned pairs, pooled in one file, and are scored on the same number of them."""
    flags = ["--out", "out", "--tokenizer", tokenizer]
    measure(
        *PRODUCT, "run", "--raw", corpus.save(table, Path("raw")), *flags, "--holdout", 0, "--until", "training_sets"
    )
    clean = pq.read_table("out/training_sets/with_prompt/train.parquet")
    PAIRS.parent.mkdir()
    is_shorter = pc.less(*map(pc.utf8_length, (clean["chosen"], clean["rejected"]))).to_numpy()

    def most_doubted(flipped: np.ndarray) -> tuple[list[Cost], list[np.ndarray]]:
        sides = (pc.if_else(flipped, clean[a], clean[b]) for a, b in (("rejected", "chosen"), ("chosen", "rejected")))
        pq.write_table(pa.table([clean["prompt"], *sides], corpus.COLUMNS), PAIRS)
        shutil.rmtree("out")
        theirs = measure(*baseline("labels"), PAIRS, "ranked.parquet")
        ours = measure(*PRODUCT, "run", "--raw", PAIRS.parent, *flags, "--quantile", 1, "--until", "label_review")
        rankings = (pq.read_table(path)["source_row"] for path in ("ranked.parquet", "out/label_review/doubts.parquet"))
        return [theirs, ours], [ranking[: int(TOP * len(clean))].to_numpy() for ranking in rankings]

    costs, tops = most_doubted(np.zeros(len(clean), bool))
    shares = "{:.0%} and {:.0%}".format(*(is_shorter[top].mean() for top in tops))
    show(f"{len(clean):,} pairs as they are", *costs, f"shorter reply chosen: {shares}; {is_shorter.mean():.0%} of all")
    for share in SHARES:
        found = []
        for seed in SEEDS:
            flipped = np.random.default_rng(seed).random(len(clean)) < share
            costs, tops = most_doubted(flipped)
            found.append([flipped[top].mean() for top in tops])
        show(
            f"{share:.0%} flipped",
            *costs,
            "flips in the most doubted 5%: {:.0%} and {:.0%}".format(*np.mean(found, axis=0)),
        )
