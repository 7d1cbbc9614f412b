"""The `reply_only_pairs` stage: the pairs within the cutoff, and a record of all the others."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from rm_pipeline.pairs.length_stats import LENGTH_GAP, signed_gaps
from rm_pipeline.pairs.pair_set import SIDES, PairSet
from rm_pipeline.parallel import progress_bar
from rm_pipeline.storage.files import parquet_sink
from rm_pipeline.storage.workspace import Draft, Facts, Result, Workspace

KEPT, DROPPED = "reply_only_pairs.parquet", "dropped_pairs.parquet"
KEPT_SCHEMA = pa.schema({name: pa.string() for name in ("prompt", *SIDES)})
DROPPED_SCHEMA = pa.schema(
    [("source_file", pa.string()), ("source_row", pa.int64()), ("reason", pa.string()), *KEPT_SCHEMA]
)


def filter_pairs(workspace: Workspace, lengths: Result) -> Result:
    def make(draft: Draft) -> Facts:
        pairs = PairSet.load(lengths)
        pairs = pairs.dropping(np.abs(signed_gaps(pairs)) > lengths.facts["cutoff"], LENGTH_GAP)
        pairs.save(draft)
        _write(draft, pairs)
        # Counted from the files, so that the ledger check tests what was written.
        kept, dropped = (pq.read_metadata(draft.output(name)).num_rows for name in (KEPT, DROPPED))
        return {"read": len(pairs), "kept": kept, "dropped_rows": dropped, "dropped": pairs.drop_counts()}

    return workspace.build("reply_only_pairs", [lengths], None, make)


def _write(draft: Draft, pairs: PairSet) -> None:
    ledger = pairs.ledger()
    with (
        parquet_sink(draft.output(KEPT), KEPT_SCHEMA) as kept,
        parquet_sink(draft.output(DROPPED), DROPPED_SCHEMA) as dropped,
        progress_bar("reply_only_pairs", len(pairs)) as bar,
    ):
        for positions, batch in pairs.batches(np.ones(len(pairs), bool), KEPT_SCHEMA.names):
            stays = pairs.kept[positions]
            replies = batch.select(SIDES).filter(stays)
            kept.write(replies, {"prompt": pa.repeat("", len(replies))})
            dropped.write(ledger.take(positions[~stays]), batch.filter(~stays))
            bar.update(len(batch))
