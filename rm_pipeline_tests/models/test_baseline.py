from pathlib import Path

import numpy as np
import pytest

from rm_pipeline.errors import PipelineError
from rm_pipeline.models.baseline import Baseline, BaselineSummary
from rm_pipeline_tests.support import sample_rows


def test_it_learns_and_scores_alike_alone_in_a_batch_and_from_disk():
    chosen, reject = zip(*((row["chosen"], row["reject"]) for row in sample_rows()[:129]), strict=True)
    model = Baseline.fit([(chosen[::2], reject[::2])])
    unseen = model.score(chosen[1::2])
    assert np.greater(unseen, model.score(reject[1::2])).mean() > 0.75

    model.save(Path("model"), BaselineSummary(train_pairs=1, trained_on=1))
    assert [Baseline.load(Path("model")).score([text])[0] for text in chosen[1::2]] == unseen
    assert np.isfinite(model.score(["", "长" * 100_000])).all()


def test_a_pickle_is_refused():
    Baseline(np.array([{}], object)).save(Path("model"), BaselineSummary(train_pairs=1, trained_on=1))
    with pytest.raises(PipelineError, match=r"weights\.npy"):
        Baseline.load(Path("model"))
