"""The pairs under evaluation, whether they come from the pipeline or from one file."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rm_pipeline.pairs.cleaned_batches import HASHES
from rm_pipeline.pairs.duplicates import group_ids
from rm_pipeline.pairs.pair_set import ORIGIN_SCHEMA, SIDES, PairSet, clusters_of, groups_of, has_prompt
from rm_pipeline.reading.batches import PAIR_SCHEMA, TEXT_COLUMNS, TEXTS
from rm_pipeline.reading.places import PLACE_COLUMNS
from rm_pipeline.statistics import mask_of
from rm_pipeline.storage.files import side_by_side

TEXT_SCHEMA = pa.schema(PAIR_SCHEMA.field(name) for name in TEXT_COLUMNS)
GROUPINGS = {"subsets": "subset", "files": "source_file", "splits": "split"}


@dataclass(frozen=True)
class PairsToScore:
    # Per pair: its origin, subset, split, hashes, ranks, lengths, and how many pairs its raw row gave.
    index: pa.Table
    batches: Callable[[np.ndarray], Iterator[pa.RecordBatch]]
    length_unit: str

    @classmethod
    def kept_in(cls, pairs: PairSet) -> "PairsToScore":
        def batches(mask: np.ndarray) -> Iterator[pa.RecordBatch]:
            among_all = pairs.kept.copy()
            among_all[pairs.kept] = mask
            return (batch for _, batch in pairs.batches(among_all, TEXT_COLUMNS))

        rows = group_ids(pairs.file_numbers, pairs.column("source_row"))
        lengths = {f"{side}_length": pairs.index[f"{side}_tokens"] for side in SIDES}
        index = side_by_side(pairs.origins(), pairs.index, lengths, row_columns(rows))
        return cls(index.filter(pairs.kept), batches, "tokens")

    def __len__(self) -> int:
        return len(self.index)

    def column(self, name: str) -> np.ndarray:
        return self.index[name].to_numpy()

    @cached_property
    def clusters(self) -> np.ndarray:
        return clusters_of(self.index)

    @cached_property
    def has_prompt(self) -> np.ndarray:
        return has_prompt(self.index)

    def judged(self, judge_on: str) -> np.ndarray:
        """A mask of the pairs behind a verdict. A pair of no known split is taken to be unseen."""
        split = self.index["split"].fill_null("holdout")
        return np.ones(len(self), bool) if judge_on == "all" else pc.equal(split, "holdout").to_numpy()

    def label_of(self, mask: np.ndarray) -> str:
        """The split that all of these pairs are in, or else "all"."""
        splits = self.index["split"].filter(mask).unique().to_pylist()
        return splits[0] if len(splits) == 1 and splits[0] else "all"

    @cached_property
    def gaps(self) -> np.ndarray:
        return self.column("chosen_length") - self.column("reject_length")

    @cached_property
    def groups(self) -> dict[str, dict[str, np.ndarray]]:
        return {kind: groups_of(self.index[column]) for kind, column in GROUPINGS.items()}

    @cached_property
    def keys(self) -> np.ndarray:
        """Names a pair by its texts, so that it is found again in a later run. Stored in the history."""
        return history_keys(*map(self.column, HASHES))

    def origins(self) -> pa.Table:
        return self.index.select(ORIGIN_SCHEMA.names)

    def places(self) -> pa.Table:
        return self.index.select([*ORIGIN_SCHEMA.names, *PLACE_COLUMNS])

    def batch_of(self, rows: np.ndarray) -> pa.RecordBatch:
        """The texts of these pairs, in the order given."""
        mask = mask_of(rows, len(self))
        batches = [batch.select(TEXT_COLUMNS) for batch in self.batches(mask)]
        found = pa.concat_batches(batches or [pa.RecordBatch.from_pylist([], TEXT_SCHEMA)])
        return found.take(np.searchsorted(np.flatnonzero(mask), rows))

    def texts(self, rows: np.ndarray) -> pa.Table:
        """The origins and texts of these pairs, in the order given."""
        return side_by_side(self.places().take(rows), self.batch_of(rows).select(TEXTS))


def history_keys(prompt: np.ndarray, chosen: np.ndarray, reject: np.ndarray) -> np.ndarray:
    return prompt + chosen * np.uint64(0x9E3779B97F4A7C15) + reject * np.uint64(0xC2B2AE3D27D4EB4F)


def row_columns(rows: np.ndarray) -> dict[str, np.ndarray]:
    return {"row_id": rows, "row_pairs": np.bincount(rows)[rows]}
