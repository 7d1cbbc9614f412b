import subprocess
import sys
from pathlib import Path

import pandas as pd
import pyarrow.parquet as pq
import pytest

from rm_pipeline.pairs.raw_files import find_files
from rm_pipeline_tests.support import invoke, json_of, rows_of, write_pairs


def evaluate(server, *flags, **options):
    return invoke("eval", "--server_url", server.url, "--data_path", "pairs.parquet", *flags, **options)


def test_ties_and_unscored_pairs_are_not_losses(serve):
    write_pairs("pairs.parquet", [("", "1", "0"), ("", "1", "1.0"), ("", "nan", "0")])
    evaluate(serve(lambda text: float(text) if len(text) < 4 else len(text)))
    summary = json_of("rm_http_eval.json")
    assert [summary[name] for name in ("accuracy", "wins", "ties", "losses", "unscored")] == [0.5, 1, 1, 0, 1]
    assert [row["acc"] for row in rows_of("rm_http_eval.parquet")] == [1, 0, None]


@pytest.mark.parametrize(
    ("typed", "sent"), [("回答：", "回答："), ("\\n", "\n"), ("答\\t\\\\", "答\t\\"), ("\\", "\\")]
)
def test_the_separator_is_sent_as_typed(serve, typed, sent):
    write_pairs("pairs.parquet", [(" 问", "好", "坏 ")])
    evaluate(server := serve(), "--sep", typed)
    assert server.data_texts() == [f"问{sent}好", f"问{sent}坏"]


def test_formulas_stay_text_in_the_csv(serve):
    write_pairs("pairs.parquet", [("p", "=1+1", "fine")])
    evaluate(serve(lambda text: -len(text)), "--save-csv", "new/scores.csv")
    [row] = pd.read_csv("new/scores.csv").to_dict("records")
    assert (row["chosen"], row["chosen_score"]) == ("'=1+1", -5)
    assert rows_of("new/scores.parquet")[0]["chosen"] == "=1+1"


def test_a_folder_of_parts_is_read_like_one_file(serve):
    for part in "01":
        write_pairs(f"pairs.parquet/part-{part}.parquet", [("p", f"a{part}", "b")])
    evaluate(serve())
    rows = rows_of("rm_http_eval.parquet")
    assert [(row["source_file"], row["chosen"]) for row in rows] == [("part-0.parquet", "a0"), ("part-1.parquet", "a1")]


def test_the_input_is_never_overwritten(serve):
    write_pairs("pairs.parquet", [("p", "a", "b")])
    assert "would overwrite" in evaluate(serve(), "--save_csv", "pairs.csv", expect=1)


def test_other_files_are_neither_overwritten_nor_mixed_with_results(serve):
    for name in ("pairs", "mine"):
        write_pairs(f"{name}.parquet", [("p", "a", "b")])
    assert "would overwrite mine.parquet" in evaluate(serve(), "--save_csv", "mine.csv", expect=1)
    for _ in range(2):
        evaluate(serve(), "--server_url", serve(len).url)
    assert find_files(Path()) == (["mine.parquet", "pairs.parquet"], [])


def test_a_missing_column_is_named(serve):
    write_pairs("pairs.parquet", [("p", "a", "b")])
    output = evaluate(serve(), "--prompt_key", "question", expect=1)
    assert "pairs.parquet" in output
    assert "prompt, chosen, reject" in output


def test_equals_the_reference_script_on_real_pairs(serve, material):
    pq.write_table(pq.read_table(material / "data/writing-zh/pairs.parquet")[:600], "pairs.parquet")
    server, flags = serve(), ["--sep", "\\n", "--batch_size", "32", "--print_each", "--prompt_key", "chosen_prompt"]
    script = [
        sys.executable,
        material / "reference/http_rm.py",
        "--server_url",
        server.url,
        "--data_path",
        "pairs.parquet",
    ]
    printed = subprocess.run(
        [*script, *flags, "--save_csv", "expected.csv"], check=True, capture_output=True, text=True
    )

    output = evaluate(server, *flags)
    expected, ours = pd.read_csv("expected.csv"), pd.read_csv("rm_http_eval.csv")
    pd.testing.assert_frame_equal(ours.replace(r"^'([-=+@])", r"\1", regex=True)[expected.columns], expected)
    assert json_of("rm_http_eval.json")["accuracy"] == expected["acc"].mean()
    per_pair = [line for line in printed.stdout.splitlines() if line.startswith("[")]
    assert [line for line in output.splitlines() if line.startswith("[")] == per_pair
