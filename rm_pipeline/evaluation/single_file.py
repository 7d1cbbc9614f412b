"""Evaluates the pairs of one file as they are, without cleaning or filtering."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from rm_pipeline.errors import PipelineError
from rm_pipeline.evaluation.endpoints import Endpoint, checked_url
from rm_pipeline.evaluation.evaluate import evaluate
from rm_pipeline.evaluation.metrics import score_columns
from rm_pipeline.evaluation.score_files import write_csv
from rm_pipeline.pairs.reading import read_pairs
from rm_pipeline.settings import EndpointSettings, Settings
from rm_pipeline.storage.files import write_json, write_parquet
from rm_pipeline.storage.workspace import CACHE_FOLDER, Facts


def evaluate_file(data: Path, keys: dict[str, str], csv: Path, settings: Settings) -> tuple[np.ndarray, Facts]:
    """Writes the CSV, and the .parquet and .json beside it."""
    parquet, summary_file = csv.with_suffix(".parquet"), csv.with_suffix(".json")
    if data.resolve() in [path.resolve() for path in (csv, parquet, summary_file)]:
        raise PipelineError(f"The results would overwrite {data}. Give --save_csv another name.")
    batches = list(read_pairs(data, keys))
    if not (pairs := sum(map(len, batches))):
        raise PipelineError(f"{data} holds no pairs. Give --data_path another file.")

    servers = settings.model_dump(include=set(EndpointSettings.model_fields))
    endpoint = Endpoint(name="model", url=checked_url(settings.server_url or ""), **servers)
    scores, summary = evaluate(endpoint, batches, pairs, settings, csv.parent / CACHE_FOLDER)
    rows = pq.read_table(data)
    table = pa.table({name: rows[name] for name in rows.column_names} | score_columns(scores))
    write_csv(csv, table)
    write_parquet(parquet, table)
    write_json(summary_file, summary)
    return scores, summary
