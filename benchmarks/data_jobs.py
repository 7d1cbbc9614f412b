"""Preparation, file formats, and the whole chain."""

import os
import shutil
import sys
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks import corpus
from benchmarks.measuring import PRODUCT, Cost, baseline, measure, require, show
from rm_pipeline.settings import DEFAULT_EMBEDDER

OUT = Path("out")


def _run(raw: Path, tokenizer: str, *flags: str, cold: bool = True, until: str = "reply_only_pairs") -> Cost:
    if cold:
        shutil.rmtree(OUT, ignore_errors=True)
    return measure(*PRODUCT, "run", "--raw", raw, "--out", OUT, "--tokenizer", tokenizer, "--until", until, *flags)


def _against_baseline(job: str, raw: Path, tokenizer: str) -> Cost:
    caches = {"HF_DATASETS_CACHE": str(Path("datasets").resolve()), "HF_DATASETS_OFFLINE": "1"}
    theirs = measure(*baseline("prepare"), raw, tokenizer, "expected", **caches)
    shutil.rmtree("datasets")
    ours = _run(raw, tokenizer, "--cleaning", "plain")
    found, expected = (pq.read_table(Path(folder, "reply_only_pairs.parquet")) for folder in (OUT, "expected"))
    show(f"{job}, plain cleaning", theirs, ours, require(found.equals(expected.select(found.column_names)), "rows"))
    show(f"{job}, default settings", theirs, _run(raw, tokenizer))
    return theirs


def prepare(table: pa.Table, tokenizer: str) -> None:
    """Other layouts are held against the baseline's time on files of 20,000 pairs; many small ones slow it greatly."""
    raw = corpus.save(table, Path("raw"))
    theirs = _against_baseline(f"Prepare {len(table):,} pairs", raw, tokenizer)
    expected = pq.read_table(OUT / "reply_only_pairs.parquet")
    start_up = measure(
        sys.executable, "-c", "import dagster; dagster.materialize([], instance=dagster.DagsterInstance.get())"
    )
    show("Nothing changed, against an empty Dagster run", start_up, _run(raw, tokenizer, cold=False))
    corpus.save(corpus.Remixer(table).pairs(2000), raw)
    show("One new file of 2,000 pairs", theirs, _run(raw, tokenizer, cold=False))
    for job, files in (("One large file", 1), ("1,000 small files", 1000)):
        shutil.rmtree(raw)
        ours = _run(corpus.save(table, raw, files), tokenizer)
        show(job, theirs, ours, require(pq.read_table(OUT / "reply_only_pairs.parquet").equals(expected), "rows"))


def unigram(table: pa.Table, tokenizer: str) -> None:
    _against_baseline(f"Prepare {len(table):,} pairs, Unigram", corpus.save(table, Path("raw")), DEFAULT_EMBEDDER)


def formats(table: pa.Table, tokenizer: str) -> None:
    # A spreadsheet cell holds 32,767 characters, and no control characters.
    frame = (
        table.to_pandas().replace("[\x00-\x08\x0b-\x1f]", "", regex=True).map(lambda text: text[:32_000].lstrip("="))
    )
    writers = {
        "parquet": lambda rows, path: rows.to_parquet(path),
        "jsonl": lambda rows, path: rows.to_json(path, orient="records", lines=True, force_ascii=False),
        "json": lambda rows, path: rows.to_json(path, orient="records", force_ascii=False),
        "csv": lambda rows, path: rows.to_csv(path, index=False),
        "xlsx": lambda rows, path: rows.to_excel(path, index=False),
    }
    for rows in (frame[:1000], frame):
        for suffix, write in writers.items():
            (raw := Path("raw")).mkdir()
            write(rows, raw / f"pairs.{suffix}")
            show(f"Read and clean {len(rows):,} pairs, {suffix}", None, _run(raw, tokenizer, until="cleaned_pairs"))
            shutil.rmtree(raw)


def chain(table: pa.Table, tokenizer: str) -> None:
    for some in (table[:1000], table):
        _whole_chain(corpus.save(some, Path(f"raw-{len(some)}")), len(some), tokenizer)


def scale(table: pa.Table, tokenizer: str) -> None:
    remixer, raw = corpus.Remixer(table), Path("raw")
    for _ in range(0, 10 * len(table), corpus.PAIRS_PER_FILE):
        corpus.save(remixer.pairs(min(corpus.PAIRS_PER_FILE, 10 * len(table))), raw)
    _whole_chain(raw, sum(pq.read_metadata(path).num_rows for path in raw.iterdir()), tokenizer)


def _whole_chain(raw: Path, pairs: int, tokenizer: str) -> None:
    import dagster

    cost = _run(raw, tokenizer, until="report")
    with dagster.DagsterInstance.from_config(os.environ["DAGSTER_HOME"]) as instance:
        steps = instance.get_run_step_stats(instance.get_runs(limit=1)[0].run_id)
    seconds = ", ".join(f"{step.step_key} {step.end_time - step.start_time:.1f}" for step in steps)
    show(f"Whole chain, {pairs:,} pairs", None, cost, seconds)
