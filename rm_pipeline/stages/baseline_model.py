"""The n-gram reward model that any real one must beat."""

from rm_pipeline.curation.summary import TrainingSets
from rm_pipeline.models.baseline import Baseline, BaselineSummary
from rm_pipeline.pairs.pair_set import SIDES, PairSet
from rm_pipeline.statistics import mask_of, sample_by_hash
from rm_pipeline.storage.artifacts import Artifact, Draft
from rm_pipeline.storage.stage import stage

FOLDER = "baseline_model"
# Bounds time and memory, whatever the size of the train split.
MOST_PAIRS = 20_000


@stage("baseline_model", version="1")
def baseline_model(draft: Draft, sets: Artifact[TrainingSets]) -> BaselineSummary:
    pairs = PairSet.load(sets)
    rows = sample_by_hash(pairs.column("chosen_hash") ^ pairs.column("reject_hash"), pairs.is_train, MOST_PAIRS)
    summary = BaselineSummary(train_pairs=int(pairs.is_train.sum()), trained_on=len(rows))
    if len(rows):
        batches = pairs.batches(mask_of(rows, len(pairs)), SIDES)
        model = Baseline.fit((batch["chosen"].to_pylist(), batch["reject"].to_pylist()) for _, batch in batches)
        model.save(draft.output(FOLDER), summary)
    return summary
