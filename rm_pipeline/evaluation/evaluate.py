"""Evaluates one server on some pairs. The pipeline and `rm-pipeline eval` both come here."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pyarrow as pa

from rm_pipeline.errors import PipelineError
from rm_pipeline.evaluation.endpoints import Endpoint
from rm_pipeline.evaluation.metrics import tally
from rm_pipeline.evaluation.rendering import render_pairs
from rm_pipeline.evaluation.scoring import score_texts
from rm_pipeline.settings import EvaluationSettings
from rm_pipeline.storage.workspace import Facts


def evaluate(
    endpoint: Endpoint,
    batches: Iterable[pa.RecordBatch],
    pairs: int,
    settings: EvaluationSettings,
    separator: str,
    cache: Path,
) -> tuple[np.ndarray, Facts]:
    scored = score_texts(endpoint, (render_pairs(batch, settings, separator) for batch in batches), 2 * pairs, cache)
    scores = scored.scores.reshape(-1, 2)
    if np.isnan(scores).any(axis=1).all():
        cause = next(iter(scored.unscored_causes))
        raise PipelineError(f"The reward server at {endpoint.shown_url} scored no pair: {cause}. Check its limits.")
    model = {"name": endpoint.name, "identity": scored.fingerprint.identity}
    return scores, tally(scores) | {"view": settings.view, "model": model, "unscored_causes": scored.unscored_causes}
