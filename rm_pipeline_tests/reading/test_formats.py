import csv
import gzip
import io
import json
import re
from pathlib import Path

import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rm_pipeline.errors import PipelineError
from rm_pipeline.pairs.raw_files import find_files
from rm_pipeline.reading import text_files
from rm_pipeline_tests.support import json_of, pairs_in, prepare, rows_of, some_pairs, write_pairs

HEADER = ["prompt", "chosen", "rejected"]
PAIRS = [("中国的首都是哪里？", "北京，一座\n古城。", 'He said "no"; twice'), ("代号", "007", "NA"), ("空", "null", "")]
RECORDS = [dict(zip(HEADER, pair, strict=True)) for pair in PAIRS]
LINES = "\n".join(json.dumps(record, ensure_ascii=False) for record in RECORDS)


def delimited(rows, separator=","):
    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerows(rows)
    return text.getvalue()


FILES = {
    "a.csv": delimited([HEADER, *PAIRS]).encode(),
    "bom.CSV": delimited([HEADER, *PAIRS]).encode("utf-8-sig"),
    "gbk.csv": delimited([HEADER, *PAIRS]).encode("gbk"),
    "late-gbk.csv": delimited([["x" * 9000]] * 15 + [HEADER, *PAIRS]).encode("gbk"),
    "utf16.tsv": delimited([HEADER, *PAIRS], "\t").encode("utf-16"),
    "semicolons.csv": delimited([["sep=;"], HEADER, *PAIRS], ";").encode(),
    "untidy.csv": delimited(
        [["Week 3, final"], [], [" Prompt", "CHOSEN ", "Rejected", ""], PAIRS[0], ["", ""], *PAIRS[1:]]
    ).encode(),
    "a.csv.gz": gzip.compress(delimited([HEADER, *PAIRS]).encode()),
    "a.jsonl": LINES.encode(),
    "lines.json": f"\n{LINES}\n\n".replace("\n", "\r\n").encode("utf-8-sig"),
    "gbk.jsonl": LINES.encode("gbk"),
    "a.jsonl.gz": gzip.compress(LINES.encode()),
    "array.json": json.dumps(RECORDS, indent=2).encode(),
    "wrapped.json": json.dumps({"version": 1, "data": RECORDS}, indent=2).encode(),
}


@pytest.mark.parametrize("name", FILES)
def test_every_way_to_save_a_file_gives_the_same_pairs(name):
    Path(name).write_bytes(FILES[name])
    assert pairs_in(name) == PAIRS


@pytest.mark.parametrize("encoding", ["big5", "gbk", "utf-8"])
def test_short_chinese_tables_are_read_in_their_own_encoding(encoding):
    pairs = [("臺灣最高的山是哪一座？", "玉山，海拔將近四千公尺。", "我不知道這個問題的答案。")]
    Path("a.csv").write_bytes(delimited([HEADER, *pairs]).encode(encoding))
    assert pairs_in("a.csv") == pairs


def test_utf8_that_starts_past_the_sample_is_still_utf8(monkeypatch):
    for size in range(20, 120):
        monkeypatch.setattr(text_files, "ENCODING_SAMPLE_BYTES", size)
        Path("a.csv").write_bytes(FILES["a.csv"])
        assert pairs_in("a.csv") == PAIRS, size


def test_saved_datasets_and_arrow_files(tokenizer):
    import datasets

    sets = {"train": datasets.Dataset.from_list(RECORDS[:1]), "test": datasets.Dataset.from_list(RECORDS[1:2])}
    datasets.DatasetDict(sets).save_to_disk("raw/saved")
    pd.DataFrame(RECORDS).to_feather("a.arrow")
    assert pairs_in("a.arrow") == PAIRS
    files = prepare(tokenizer).cleaned.summary.files
    assert [(file.file.split("/")[1], file.read, file.test_pairs) for file in files] == [
        ("test", 1, 1),
        ("train", 1, 0),
    ]


def test_a_workbook_with_notes_a_title_and_two_sheets():
    workbook = openpyxl.Workbook()
    workbook.active.append(["Exported on Monday"])
    for sheet, rows in (("one", [["Title"], [], HEADER, *PAIRS]), ("two", [HEADER[::-1], [5, 4, "2+2"], [3, 4]])):
        list(map(workbook.create_sheet(sheet).append, rows))
    workbook["two"].merge_cells("C2:C3")
    workbook.save("a.xlsx")
    assert pairs_in("a.xlsx") == [*PAIRS, ("2+2", "4", "5"), ("2+2", "4", "3")]


def test_messages_and_keywords_survive_a_trip_through_pandas():
    sides = {name: [[{"role": "user", "content": "q"}, {"role": "assistant", "content": name}]] for name in HEADER[1:]}
    (frame := pd.DataFrame(sides | {"keywords": [["甲", "乙"]]})).to_parquet("a.parquet")
    for written in (frame, pd.read_parquet("a.parquet")):
        written.to_csv("a.csv")
        assert pairs_in("a.csv", "prompt", "chosen", "reject", "keywords") == [
            ("q", "chosen", "rejected", ["甲", "乙"])
        ]


def test_joined_files_may_use_two_names_for_one_side():
    frame = pd.DataFrame([{"chosen": "a", "reject": "b"}, {"chosen": "c", "rejected": "d"}])
    frame.to_csv("a.csv")
    frame.to_parquet("a.parquet")
    assert pairs_in("a.csv") == pairs_in("a.parquet") == [("", "a", "b"), ("", "c", "d")]


TEXTS = st.text(st.characters(codec="utf-8", exclude_categories=["Cc"]) | st.sampled_from(',;"\n\t好')).map(
    "<{}>".format
)


@given(st.lists(st.tuples(TEXTS, TEXTS, TEXTS), min_size=1, max_size=4), st.sampled_from(",;\t"))
def test_any_text_survives_csv(pairs, separator):
    Path("a.csv").write_bytes(delimited([HEADER, *pairs], separator).encode())
    assert pairs_in("a.csv") == pairs


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.jsonl", f'{LINES}\n{{"prompt": "cut'.encode(), "line 4"),
        ("a.json", b"[" * 100_000, "200 levels of nesting"),
        ("a.json", b"[1, 2]", "JSON object"),
        ("a.json", b'{"chosen": {"0": "a"}, "rejected": {"0": "b"}}', "chat message"),
        ("a.jsonl.gz", FILES["a.jsonl.gz"][:-20], "cut short"),
        ("a.csv", b"chosen,rejected\nyes, sure,no\n", "row 2 has more cells"),
        ("a.csv", b'chosen,rejected\n"open,no\n', "not valid CSV"),
        ("a.csv", b"chosen,Chosen,rejected\na,b,c\n", "two columns named chosen"),
        ("a.csv", b"yours;mine\na;b\n", "Its columns are yours, mine"),
        ("a.xlsx", b"not a workbook", "not a zip file"),
        ("a.parquet", b"PAR1", "cut short"),
        ("a.json", json.dumps([{"chosen": "x" * 10_000_001, "rejected": "y"}]).encode(), "over 10,000,000 bytes"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_named_with_its_cause(name, content, cause):
    Path(name).write_bytes(content)
    with pytest.raises(PipelineError, match=f"Cannot read {re.escape(name)}: .*{cause}"):
        pairs_in(name)


def test_nested_mixed_folders_with_the_results_inside(tokenizer):
    write_pairs("raw/b/pk.parquet", some_pairs(2))
    for name in ("a.csv", "notes.txt", ".hidden.csv", "~$open.xlsx"):
        Path("raw", name).write_bytes(FILES["a.csv"])
    Path("raw/b/loop").symlink_to("..")
    prepare(tokenizer, out="raw/results", quantile=1)
    assert find_files(Path("raw")) == (["a.csv", "b/pk.parquet"], ["notes.txt"])
    assert find_files(Path("raw"), ["b/*"])[0] == ["a.csv"]
    assert (
        len(rows_of("raw/results/reply_only_pairs.parquet")) == json_of("raw/results/length_stats.json")["pairs"] == 4
    )
