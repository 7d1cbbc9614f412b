"""An output folder of format version 1 opens whole.

version_1.tar.xz is what commit a351625 wrote for `old_pairs()`, with a server that gives `hash_score`:

    rm-pipeline run --raw raw --out out --tokenizer bytes --holdout 0.4 --sep 答： --server-url old=URL,render=plain
    rm-pipeline eval --server_url URL --data_path raw/week2.parquet --save_csv scores/old.csv
"""

import os
import random
import shutil
import tarfile
from pathlib import Path

import pytest

from rm_pipeline.serving.scorers import Query, loaded_scorer
from rm_pipeline.settings import ServerSettings
from rm_pipeline.storage.own_files import COPIES_FOLDER
from rm_pipeline_tests.support import byte_tokenizer, export, invoke, json_of, rows_of, write_pairs


def old_pairs():
    def text(seed):
        return "".join(map(chr, random.Random(seed).choices(range(0x4E00, 0x4F00), k=24)))

    def prompt(n):
        return f"System: 请简短回答。\n\nUser: {text(n)}\n\nAssistant:" if n % 3 == 0 else text(n)

    return [
        (prompt(n), f"good {n}" + "\n  1. yes" * (n % 4 == 0) + "\nok" * (n % 5 == 0), f"bad {n}") for n in range(120)
    ]


def number_of(row):
    return int(row["rejected"].split()[1])


def sides(export="with_prompt"):
    return [
        set(map(number_of, rows_of(f"out/training_sets/{export}/{split}.parquet"))) for split in ("train", "holdout")
    ]


@pytest.fixture(autouse=True)
def old_folder(isolated):
    with tarfile.open(Path(__file__).with_name("version_1.tar.xz")) as archive:
        archive.extractall(filter="data")
    # An archive rounds the files' times, by which version 1 knew them.
    for record in map(json_of, Path("out/.rm-cache/results").glob("*.json")):
        for name, (_, time) in record["files"].items():
            os.utime(f"out/.rm-cache/results/{record['name']}-{record['version']}/{name}", ns=(time, time))
    write_pairs("raw/week2.parquet", old_pairs())
    byte_tokenizer("bytes")


def run(*flags, **options):
    return invoke("run", "--raw", "raw", "--out", "out", "--tokenizer", "bytes", *flags, **options)


@pytest.mark.parametrize("left", ["with_prompt", "reply_only"])
def test_the_published_split_seeds_the_record(left):
    before = sides()
    if left == "reply_only":
        shutil.rmtree("out/training_sets/with_prompt")
    else:
        Path("raw/week2.parquet").unlink()
        write_pairs("raw/week1.parquet", [(prompt, f"other {good}", bad) for prompt, good, bad in old_pairs()])
    export("bytes", holdout=0.05, quantile=1)
    train, holdout = sides()
    assert before[0] <= train and before[1] <= holdout


def test_an_evaluation_into_the_folder_does_not_hide_its_split(serve):
    before = sides()
    invoke("eval", "--server_url", serve().url, "--data_path", "raw/week2.parquet", "--save_csv", "out/mine.csv")
    export("bytes", holdout=0.9)
    assert not before[0] & sides()[1]


@pytest.mark.slow
def test_history_and_scores_are_reused_and_only_an_edited_file_is_kept_as_a_copy(serve):
    _, holdout = sides()
    with Path("out/training_sets/README.md").open("a") as card:
        card.write("Licence: ours")
    assert "old@" in run("--server-url", f"new={serve(len).url}", "--incumbent", "old", "--quantile", "1")
    assert json_of("out/model_comparison.json")["pairs"] == len(holdout)
    assert [path.name for path in Path("out", COPIES_FOLDER).rglob("*.*")] == ["README.md"]

    server = serve()
    run("--server-url", f"old={server.url},render=plain,view=reply_only", "--spot-checks", "3", "--probe-pairs", 0)
    # Only the replies that version 1 had flattened are new texts.
    assert len([text for text in server.data_texts() if "\n" not in text]) <= 4


def test_its_baseline_is_served():
    with loaded_scorer("out/baseline_model", ServerSettings()) as scorer:
        good, bad = scorer.score([Query("good 500"), Query("bad 500")])["rewards"]
    assert good > bad


def test_eval_goes_on_in_its_folder(serve):
    flags = ["--data_path", "raw/week2.parquet", "--save_csv", "scores/old.csv", "--incumbent", "previous"]
    invoke("eval", "--server_url", serve(len).url, *flags)
    assert json_of("scores/old.json")["comparison"]["pairs"] == 120
