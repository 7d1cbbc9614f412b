import json
from pathlib import Path

import pandas as pd
import pytest

from rm_pipeline.reading.places import Place
from rm_pipeline_tests.support import pairs_in, save_records

ROWS = [{"prompt": f"q{n}\nmore", "chosen": "x", "rejected": "y", "meta": {"n": [{"k": n}]}} for n in range(2)]


def places(name):
    return [str(Place.of(name, *cells)) for cells in pairs_in(name, "source_sheet", "source_line", "source_row")]


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("a.csv", 'Title\n\nprompt,chosen,rejected\n"q\nmore",x,y\n\nr,x,y\n', ["row 4", "row 6"]),
        ("a.jsonl", "\n" + "\n\n".join(map(json.dumps, ROWS)), ["line 2", "line 4"]),
        ("a.json", json.dumps(ROWS, indent=2), ["line 2", "line 14"]),
        ("a.json", json.dumps({"train": ROWS}, indent="\t"), ["line 3", "line 15"]),
        ("a.json", json.dumps(ROWS), ["index 0", "index 1"]),
        ("a.csv", "prompt,response,score\nq,x,1\nr,x,5\nq,y,2\nr,y,1\n", ["row 4", "row 3"]),
    ],
)
def test_a_place_is_what_an_editor_shows(name, text, expected):
    Path(name).write_text(text)
    assert places(name) == [f"{name}, {place}" for place in expected]


def test_sheets_and_rows_beyond_the_first_batch():
    with pd.ExcelWriter("a.xlsx") as book:
        pd.DataFrame(ROWS * 600).drop(columns="meta").to_excel(book, sheet_name="一组", index=False, startrow=2)
        pd.DataFrame(ROWS).drop(columns="meta").to_excel(book, sheet_name="二组", index=False)
    assert places("a.xlsx")[1199:1201] == ["a.xlsx, sheet 一组, row 1203", "a.xlsx, sheet 二组, row 2"]
    assert places(save_records("a.parquet", ROWS))[1] == "a.parquet, index 1"
