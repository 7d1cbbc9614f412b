"""Evaluates the pairs of one file as they are, without cleaning or filtering."""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rm_pipeline.errors import PipelineError, brief
from rm_pipeline.evaluation import history
from rm_pipeline.evaluation.comparison import Comparison, choose_incumbent, compare
from rm_pipeline.evaluation.endpoints import Endpoint, parse_endpoints
from rm_pipeline.evaluation.evaluate import Evaluation, Evaluator
from rm_pipeline.evaluation.metrics import score_columns
from rm_pipeline.evaluation.pairs_to_score import PairsToScore, row_columns
from rm_pipeline.evaluation.result_files import HISTORY_FOLDER, REGRESSED, REVIEW, beside, companions, is_result
from rm_pipeline.evaluation.score_files import write_csv
from rm_pipeline.models.token_counter import TokenCounter
from rm_pipeline.models.tokenizer import Tokenizer
from rm_pipeline.pairs.duplicates import group_ids
from rm_pipeline.pairs.length_stats import count_batch
from rm_pipeline.pairs.pair_set import SIDES
from rm_pipeline.pairs.raw_files import find_files
from rm_pipeline.reading.columns import Column, hints_for
from rm_pipeline.reading.formats import read_rows
from rm_pipeline.reading.pairs import PAIR_SCHEMA, read_pairs
from rm_pipeline.settings import Settings
from rm_pipeline.storage.files import side_by_side, write_json, write_parquet
from rm_pipeline.storage.hashing import text_hashes
from rm_pipeline.storage.own_files import OwnFiles
from rm_pipeline.storage.workspace import CACHE_FOLDER


@dataclass(frozen=True)
class FileEvaluation:
    # The servers in the order named, then an incumbent from the history.
    models: list[Evaluation]
    served: int
    comparison: Comparison
    without_winner: int
    # The copies kept of earlier results that had been changed.
    notes: list[str]


def evaluate_file(data: Path, keys: dict[str, str], csv: Path, settings: Settings) -> FileEvaluation:
    """Writes the CSV, and the other files beside it."""
    endpoints = parse_endpoints(settings, settings.tokenizer)
    _check_paths(data, csv, endpoints)
    cache, past = csv.parent / CACHE_FOLDER, csv.parent / HISTORY_FOLDER
    files = [data / name for name in find_files(data)[0]] if data.is_dir() else [data]
    hints = {file: hints_for(file.as_posix(), settings.columns) | keys for file in files}
    # Joined to its prompt, a transcript is sent as the file has it.
    transcripts = (
        settings.view == "reply_only" or settings.prompt_ablation or any(e.render == "chat" for e in endpoints)
    )
    read = {
        file: pa.Table.from_batches(read_pairs(file, file.name, hints[file], transcripts=transcripts), PAIR_SCHEMA)
        for file in files
    }
    usable = {file: table.filter(table["reason"].is_null()) for file, table in read.items()}
    if not (usable := {file: table for file, table in usable.items() if len(table)}):
        raise PipelineError(f"{data} holds no pair that has a winner. Give --data_path another file.")
    named = {
        file.relative_to(data if data.is_dir() else data.parent).as_posix(): table for file, table in usable.items()
    }
    pairs = _pairs_to_score(named, Tokenizer(settings.tokenizer, cache) if settings.tokenizer else None)
    rows = _joined(
        [_original_rows(file, hints[file]).take(table["source_row"]) for file, table in usable.items()], data
    )

    evaluator = Evaluator(pairs, settings.separator, cache, settings)
    models = [evaluator.evaluate(endpoint, settings.view, ablation=settings.prompt_ablation) for endpoint in endpoints]
    for model in models:
        history.record(past, model, pairs, settings.separator)
    incumbent = choose_incumbent(models, settings.incumbent, past, pairs)
    comparison = compare(models, incumbent, pairs)

    notes: list[str] = []
    _write_results(OwnFiles(csv.parent, notes.append), csv, models, comparison, pairs, rows)
    without_winner = sum(map(len, read.values())) - len(pairs)
    return FileEvaluation(models + comparison.recalled, len(models), comparison, without_winner, notes)


def _write_results(
    own: OwnFiles, csv: Path, models: list[Evaluation], comparison: Comparison, pairs: PairsToScore, rows: pa.Table
) -> None:
    def write(path: Path, writer: Callable[[Path, Any], None], content: Any) -> None:
        with own.replacing(path.name) as scratch:
            writer(scratch, content)

    for model in models:
        path = csv if model is models[0] else beside(csv, f"{model.name}.csv")
        scored = side_by_side(rows, score_columns(model.scores))
        summary = model.summary | ({"comparison": comparison.facts} if path is csv else {})
        write(beside(path, "json"), write_json, summary)
        write(path, write_csv, scored)
        write(beside(path, "parquet"), write_parquet, side_by_side(pairs.origins(), scored))
    write(beside(csv, REGRESSED), write_parquet, comparison.regressed)
    write(beside(csv, REVIEW), write_parquet, comparison.review)


def _check_paths(data: Path, csv: Path, endpoints: Sequence[Endpoint]) -> None:
    """Before any score is paid for."""
    if csv.is_dir() or csv.suffix in (".json", ".parquet"):
        raise PipelineError(f"--save_csv {csv} is not a name for a CSV file. Give one that ends in .csv.")
    if data.is_dir() and csv.resolve().is_relative_to(data.resolve()):
        raise PipelineError(f"The results would be written among the files in {data}. Give --save_csv another folder.")
    own = OwnFiles(csv.parent)
    for table in (csv, *(beside(csv, f"{endpoint.name}.csv") for endpoint in endpoints[1:])):
        for path in (table, *companions(table)):
            is_foreign = path.exists() and not own.wrote(path.name) and not is_result(table)
            if is_foreign or path.resolve() == data.resolve():
                raise PipelineError(
                    f"The results would overwrite {path}, which is not an earlier result. "
                    "Give --save_csv another name, or move that file."
                )


def _pairs_to_score(files: dict[str, pa.Table], tokenizer: Tokenizer | None) -> PairsToScore:
    table = pa.concat_tables(files.values())
    file_numbers = np.arange(len(files)).repeat(list(map(len, files.values())))
    chunks = table.to_batches()

    def batches(mask: np.ndarray) -> Iterator[pa.RecordBatch]:
        masks = np.split(mask, np.cumsum(list(map(len, chunks))))
        return (chunk.filter(some) for chunk, some in zip(chunks, masks, strict=False) if some.any())

    hashes = {f"{text}_hash": text_hashes(table[text]) for text in ("prompt", *SIDES)}
    if tokenizer:
        counter = TokenCounter(tokenizer.file.path, fast=False)
        hashed = side_by_side(table, hashes).to_batches()
        lengths = pa.Table.from_batches([count_batch(batch, counter) for batch in hashed if len(batch)]).columns
    else:
        lengths = [pc.utf8_length(table[side]) for side in SIDES]
    index = side_by_side(
        table.select(["source_row", "subset", "chosen_rank", "reject_rank"]),
        {"source_file": pa.array(list(files)).take(file_numbers), "split": pa.nulls(len(table), pa.string())},
        hashes,
        {f"{side}_length": length for side, length in zip(SIDES, lengths, strict=True)},
        row_columns(group_ids(file_numbers, table["source_row"].to_numpy())),
    )
    return PairsToScore(index, batches, "tokens" if tokenizer else "characters")


def _original_rows(data: Path, hints: dict[str, str]) -> pa.Table:
    """Parquet keeps its types. Other formats have none that hold for a whole column, so they become text."""

    def as_array(column: Column) -> pa.Array:
        if not isinstance(column, list):
            return column
        texts = [
            v if v is None or isinstance(v, str) else json.dumps(v, ensure_ascii=False, default=str) for v in column
        ]
        return pa.array(texts, pa.large_string())

    tables = [pa.table({name: as_array(c) for name, c in rows.columns.items()}) for rows in read_rows(data, hints)]
    return _joined(tables, data)


def _joined(tables: list[pa.Table], data: Path) -> pa.Table:
    try:
        return pa.concat_tables(tables, promote_options="permissive")
    except pa.ArrowException as error:
        raise PipelineError(
            f"The files in {data} have clashing columns ({brief(error)}). Evaluate them one by one."
        ) from None
