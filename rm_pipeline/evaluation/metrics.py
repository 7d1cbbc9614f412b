"""What a pair's two scores say."""

import numpy as np
import pyarrow as pa

from rm_pipeline.storage.workspace import Facts


def score_columns(scores: np.ndarray) -> dict[str, pa.Array]:
    """From one row of chosen and rejected score per pair. An unscored pair has null for `delta` and `acc`."""
    delta = scores[:, 0] - scores[:, 1]
    columns = {"chosen_score": scores[:, 0], "rejected_score": scores[:, 1], "delta": delta}
    arrays = {name: pa.array(values, mask=np.isnan(values)) for name, values in columns.items()}
    return arrays | {"acc": pa.array((delta > 0).astype(np.int64), mask=np.isnan(delta))}


def tally(scores: np.ndarray) -> Facts:
    chosen, rejected = scores[~np.isnan(scores).any(axis=1)].T
    return {
        "accuracy": float((chosen > rejected).mean()),
        "pairs": len(scores),
        "wins": int((chosen > rejected).sum()),
        "ties": int((chosen == rejected).sum()),
        "losses": int((chosen < rejected).sum()),
        "unscored": len(scores) - len(chosen),
        "mean_chosen": float(chosen.mean()),
        "mean_rejected": float(rejected.mean()),
        "mean_delta": float((chosen - rejected).mean()),
    }
