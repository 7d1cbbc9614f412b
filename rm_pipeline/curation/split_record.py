"""The side of every pair that an output folder has published. This is the user's data: it only ever grows.

Each run that publishes new pairs adds a segment. It holds keys and signatures, and no text.
"""

import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from rm_pipeline.curation.signatures import KEY_SCHEMA, NO_TEXT, SIGNATURE, as_column, as_matrix, keys_in
from rm_pipeline.curation.splitting import HOLDOUT, TRAIN, Published
from rm_pipeline.errors import PipelineError, brief
from rm_pipeline.pairs.pair_set import PairSet
from rm_pipeline.statistics import mask_of
from rm_pipeline.storage.files import atomic_path
from rm_pipeline.storage.hashing import mixed
from rm_pipeline.storage.own_files import OwnFiles

FOLDER = "split_record"
FORMAT = 1
METADATA_KEY = b"rm_pipeline"
# A prompt's signature stands only in the first row that has the prompt.
SCHEMA = pa.schema([*KEY_SCHEMA, ("is_holdout", pa.bool_()), ("prompt_signature", SIGNATURE)])


@dataclass(frozen=True)
class SplitRecord:
    segments: tuple[Path, ...]

    @classmethod
    def of(cls, out: Path) -> "SplitRecord":
        segments = tuple(sorted((out / FOLDER).glob("[0-9]*-*.parquet")))
        written = {name for name in OwnFiles(out).names() if name.startswith(f"{FOLDER}/")}
        if segments and (gone := sorted(name for name in written if not (out / name).exists())):
            raise PipelineError(_damaged(out / gone[0], "it is gone"))
        return cls(segments)

    @property
    def fingerprint(self) -> list[str]:
        return [path.name for path in self.segments]

    def next_name(self, basis: str) -> str:
        """`basis` stands for the pairs and settings that the segment comes from."""
        return f"{FOLDER}/{len(self.segments):06}-{basis[:16]}.parquet"

    def before(self, basis: str) -> "SplitRecord":
        """As it was when these pairs and settings were last split, if nothing has been added since."""
        is_last = bool(self.segments) and self.segments[-1].stem.endswith(basis[:16])
        return SplitRecord(self.segments[:-1]) if is_last else self

    @cached_property
    def new_splits(self) -> list[str | None]:
        """For each segment, the name of the new split that it starts, if it does."""
        return [_metadata(path)["new_split"] for path in self.segments]

    def arrivals(self, pairs: PairSet) -> dict[str, int]:
        """For each file, the segment that most of its pairs came with. That is the next one for those not in any."""
        keys, numbers = pairs.column("pair_key"), np.full(len(pairs), len(self.segments))
        for number, path in reversed(list(enumerate(self.segments))):
            numbers[np.isin(keys, _read(path, ["pair"])["pair"])] = number

        def commonest(rows: slice) -> int:
            telling = numbers[rows][pairs.kept[rows]] if pairs.kept[rows].any() else numbers[rows]
            return int(np.bincount(telling, minlength=1).argmax())

        return {source.name: commonest(source.positions) for source in pairs.sources}

    def published(self, *, release_holdout: bool) -> Published:
        """A new split releases all that was held out before it. What was trained on stays so for ever."""
        starts = [number for number, name in enumerate(self.new_splits) if name]
        first_binding = len(self.segments) if release_holdout else max(starts, default=0)
        parts = [Published.nothing()]
        for number, path in enumerate(self.segments):
            table = _read(path)
            if number < first_binding:
                table = table.filter(~table["is_holdout"].to_numpy())
            keys, signatures = keys_in(table), table["prompt_signature"].combine_chunks()
            sides = np.where(table["is_holdout"].to_numpy(), HOLDOUT, TRAIN).astype(np.int8)
            prompts = keys["prompt"][np.asarray(signatures.is_valid())]
            parts.append(Published(keys, sides, prompts, as_matrix(signatures.drop_null())))
        return Published(
            *(np.concatenate(column) for column in zip(*(vars(part).values() for part in parts), strict=True))
        )


def additions(keys: np.ndarray, signatures: np.ndarray, sides: np.ndarray, published: Published) -> pa.Table:
    """The rows that these train and holdout pairs add to the record."""

    def row_keys(some: np.ndarray, their_sides: np.ndarray) -> np.ndarray:
        return mixed(some["pair"], some["prompt"], some["chosen"], some["reject"], their_sides.astype(np.uint64))

    def side_keys(some: np.ndarray, their_sides: np.ndarray) -> np.ndarray:
        return mixed(some["prompt"], their_sides.astype(np.uint64))

    is_known = np.isin(row_keys(keys, sides), row_keys(published.keys, published.sides))
    rows = np.flatnonzero(((sides == TRAIN) | (sides == HOLDOUT)) & ~is_known)
    # Once per side, so that releasing the holdout never takes a train prompt's signature with it.
    prompts = side_keys(keys[rows], sides[rows])
    is_signed = mask_of(np.unique(prompts, return_index=True)[1], len(rows)) & (keys["prompt"][rows] != NO_TEXT)
    is_signed &= ~np.isin(prompts, side_keys(published.keys, published.sides))
    columns = {name: keys[name][rows] for name in KEY_SCHEMA.names} | {"is_holdout": sides[rows] == HOLDOUT}
    signature_column = as_column(signatures).take(pa.array(rows, mask=~is_signed))
    return pa.table(columns | {"prompt_signature": signature_column}, schema=SCHEMA)


def write_segment(path: Path, rows: pa.Table, new_split: str | None = None) -> None:
    metadata = {METADATA_KEY: json.dumps({"format": FORMAT, "new_split": new_split})}
    options = {"compression": "none", "use_dictionary": False, "write_statistics": False, "write_page_checksum": True}
    with atomic_path(path) as scratch:
        pq.write_table(rows.replace_schema_metadata(metadata), scratch, **options)


def _metadata(path: Path) -> dict:
    try:
        metadata = json.loads(pq.read_schema(path).metadata[METADATA_KEY])
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise PipelineError(_damaged(path, brief(error, 80))) from None
    if metadata["format"] != FORMAT:
        raise PipelineError(f"{path} was written by a newer rm_pipeline. Upgrade to read it.")
    return metadata


def _read(path: Path, columns: list[str] | None = None) -> pa.Table:
    try:
        with pq.ParquetFile(path, page_checksum_verification=True) as file:
            return file.read(columns)
    except (OSError, ValueError) as error:
        raise PipelineError(_damaged(path, brief(error, 80))) from None


def _damaged(path: Path, cause: str) -> str:
    return (
        f"Cannot read {path} ({cause}), which says what earlier runs trained on. Restore it from a backup, or delete "
        f"all of {path.parent} to start again from the published training sets."
    )
