"""Evaluates the pairs of one file as they are, without cleaning or filtering."""

import json
from pathlib import Path

import numpy as np
import pyarrow as pa

from rm_pipeline.errors import PipelineError
from rm_pipeline.evaluation.endpoints import Endpoint, checked_url
from rm_pipeline.evaluation.evaluate import evaluate
from rm_pipeline.evaluation.metrics import score_columns
from rm_pipeline.evaluation.score_files import write_csv
from rm_pipeline.reading.columns import Column, hints_for
from rm_pipeline.reading.formats import read_rows
from rm_pipeline.reading.pairs import read_pairs
from rm_pipeline.settings import EndpointSettings, Settings
from rm_pipeline.storage.files import side_by_side, write_json, write_parquet
from rm_pipeline.storage.workspace import CACHE_FOLDER, Facts


def evaluate_file(data: Path, keys: dict[str, str], csv: Path, settings: Settings) -> tuple[np.ndarray, Facts]:
    """Writes the CSV, and the .parquet and .json beside it."""
    parquet, summary_file = csv.with_suffix(".parquet"), csv.with_suffix(".json")
    if data.resolve() in [path.resolve() for path in (csv, parquet, summary_file)]:
        raise PipelineError(f"The results would overwrite {data}. Give --save_csv another name.")
    hints = hints_for(data.as_posix(), settings.columns) | keys
    # Joined to its prompt, a transcript is sent as the file has it.
    batches = list(read_pairs(data, data.name, hints, transcripts=settings.view == "reply_only"))
    batches = [batch.filter(batch["reason"].is_null()) for batch in batches]
    if not (pairs := sum(map(len, batches))):
        raise PipelineError(f"{data} holds no pairs. Give --data_path another file.")

    servers = settings.model_dump(include=set(EndpointSettings.model_fields))
    endpoint = Endpoint(name="model", url=checked_url(settings.server_url or ""), **servers)
    scores, summary = evaluate(endpoint, batches, pairs, settings, settings.separator, csv.parent / CACHE_FOLDER)
    table = side_by_side(
        _original_rows(data, hints).take(pa.Table.from_batches(batches)["source_row"]), score_columns(scores)
    )
    write_csv(csv, table)
    write_parquet(parquet, table)
    write_json(summary_file, summary)
    return scores, summary


def _original_rows(data: Path, hints: dict[str, str]) -> pa.Table:
    """Parquet keeps its types. Other formats have none that hold for a whole column, so they become text."""

    def as_array(column: Column) -> pa.Array:
        if not isinstance(column, list):
            return column
        texts = [
            v if v is None or isinstance(v, str) else json.dumps(v, ensure_ascii=False, default=str) for v in column
        ]
        return pa.array(texts, pa.large_string())

    tables = [
        pa.table({name: as_array(column) for name, column in rows.columns.items()}) for rows in read_rows(data, hints)
    ]
    return pa.concat_tables(tables, promote_options="default")
