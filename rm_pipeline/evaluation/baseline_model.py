"""The `baseline_model` stage."""

import numpy as np

from rm_pipeline.models.baseline import Baseline
from rm_pipeline.pairs.pair_set import SIDES, PairSet
from rm_pipeline.storage.workspace import Draft, Facts, Result, Workspace

FOLDER = "baseline_model"
# Bounds time and memory, whatever the size of the train split.
MOST_PAIRS = 20_000


def train_baseline(workspace: Workspace, training_sets: Result) -> Result:
    def make(draft: Draft) -> Facts:
        pairs = PairSet.load(training_sets)
        train = np.flatnonzero(pairs.column("split") == "train")
        luck = (pairs.column("chosen_hash") ^ pairs.column("reject_hash"))[train]
        sample = np.zeros(len(pairs), bool)
        sample[train[np.argsort(luck, kind="stable")[:MOST_PAIRS]]] = True
        facts = {"train_pairs": len(train), "trained_on": int(sample.sum()), "view": "reply_only"}
        if len(train):
            batches = (
                (batch["chosen"].to_pylist(), batch["reject"].to_pylist()) for _, batch in pairs.batches(sample, SIDES)
            )
            Baseline.fit(batches).save(draft.output(FOLDER), facts)
        return facts

    return workspace.build("baseline_model", [training_sets], None, make)
