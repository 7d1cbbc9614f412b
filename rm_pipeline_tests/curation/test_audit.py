import os

import pytest

from rm_pipeline.models.tokenizer import Tokenizer
from rm_pipeline.settings import AuditSettings
from rm_pipeline.stages.data_audit import audit_data
from rm_pipeline_tests.support import json_of, prepare, rows_of, sample_rows, write_pairs


@pytest.fixture
def audit(tokenizer):
    def run(quantile=1, **chosen):
        workspace, listing, _, lengths, kept = prepare(tokenizer, quantile=quantile)
        inputs = listing, lengths, kept
        result = audit_data(workspace, *inputs, AuditSettings(**chosen), Tokenizer(tokenizer, workspace.cache), "\n")
        flagged = rows_of(result.output("data_audit/flagged_pairs.parquet"))
        return json_of(result.output("data_audit/audit.json")) | {"flagged_pairs": flagged}

    return run


def gapped(gaps, tag="a"):
    """Each digit is one token."""
    return [(f"{tag}{n}", f"{tag}{n} x" + " 7" * gap, f"{tag}{n} y") for n, gap in enumerate(gaps)]


def test_the_filter_does_not_hide_that_longer_wins(audit):
    write_pairs("raw/a.parquet", gapped([10] * 30), subset=["甲", "b", None] * 10)
    found = audit(quantile=0.95)
    everywhere = {"share": 1, "pairs": 30}
    assert found["overall"]["bias"]["longer"] == {"before_filter": everywhere, "after_filter": everywhere}
    assert {name: subset["kept"] for name, subset in found["subsets"].items()} == {"b": 10, "甲": 10}
    assert "100.0%" in found["findings"]["length_bias"]
    assert audit(max_bias=0.5)["findings"]["length_bias"] is None


def test_styles_count_where_one_side_has_them(audit):
    pairs = [
        ("a", "**Yes**", "Yes"),
        ("b", "No", "No 🎉"),
        ("c", "Do:\n- this\n- that", "1. x\n2. y"),
        ("d", "步骤：\n1.洗\n2.切", "3.1 - 2.5"),
    ]
    write_pairs("raw/a.parquet", pairs)
    bias = audit()["overall"]["bias"]
    assert [tuple(bias[style]["after_filter"].values()) for style in ("markdown", "emoji", "list")] == [
        (1, 1),
        (0, 1),
        (1, 1),
    ]


@pytest.mark.parametrize(
    ("chosen", "reject", "style"),
    [
        ("1. Boil\n2. Wait", "1. Boil 2. Wait", "list"),
        ("步骤：\n\u3000\u30001、洗\n\u3000\u30002、切", "先洗再切", "list"),
        ("Take:\n  - a tent\n  - a stove", "Score: - 3 or so - maybe", "list"),
        ("Intro\n## Packing", "Press the # key", "markdown"),
        ("Do: - this - that", "Do it", "list"),
        ("Intro ## Packing", "Intro", "markdown"),
    ],
)
def test_lists_and_headings_start_a_line_unless_the_pair_has_no_lines(audit, chosen, reject, style):
    write_pairs("raw/a.parquet", [("q", chosen, reject)])
    assert audit()["overall"]["bias"][style]["after_filter"] == {"share": 1, "pairs": 1}


def test_truncation(audit):
    long = "7 " * 10
    write_pairs(
        "raw/a.parquet",
        [(long, "yes", "no"), ("q", long + "yes", long + "no"), ("q", "a " + long, "b"), ("q", "a", "b")],
    )
    found = audit(max_length=8)
    rows = {
        name: [row["source_row"] for row in found["flagged_pairs"] if row[name]] for name in found["overall"]["flagged"]
    }
    assert (rows["too_long_with_prompt"], rows["same_when_cut_with_prompt"]) == ([0, 1, 2], [0, 1])
    assert (rows["too_long_reply_only"], rows["same_when_cut_reply_only"]) == ([1, 2], [1])
    assert "2 become identical" in found["findings"]["truncation"]


def test_collisions_and_cycles(audit):
    cycle = [("p", "A", "B"), ("p", "B", "C"), ("p", "C", "A"), ("p", "A", "D"), ("other", "D", "C")]
    write_pairs(
        "raw/a.parquet", [("2+2?", "4", "5"), ("2+3?", "5", "4"), ("x", "yes", "no"), ("y", "yes", "no"), *cycle]
    )
    found = audit()
    counts = found["overall"]["flagged"]
    assert (counts["opposed_without_prompt"], counts["repeated_without_prompt"], counts["in_cycle"]) == (2, 2, 3)
    assert found["findings"]["label_conflicts"]


def test_drift_and_a_moved_cutoff(audit):
    write_pairs("raw/old.parquet", gapped(range(1, 41)))
    write_pairs("raw/new.parquet", [(p, b, a) for p, a, b in gapped([100] * 20, "b")])
    os.utime("raw/old.parquet", (0, 0))
    found = audit(quantile=0.5)
    drift = found["drift"]
    assert (drift["newest_files"], drift["older_pairs_let_in"], drift["older_pairs_put_out"]) == (
        ["new.parquet"],
        10,
        0,
    )
    assert "longer wins 0% against 100%" in found["findings"]["drift"]
    assert "new.parquet keeps 0 of 20" in found["findings"]["drop_rate"]


def test_a_file_with_swapped_labels_is_flagged_and_left_as_it_is(audit):
    pairs = [
        (str(n), row["chosen"], row.get("reject") or row.get("rejected")) for n, row in enumerate(sample_rows()[:129])
    ]
    for number in range(3):
        write_pairs(f"raw/{number}.parquet", pairs[number::3])
    assert audit()["opposed_files"] == []

    write_pairs("raw/1.parquet", [(prompt, reject, chosen) for prompt, chosen, reject in pairs[1::3]])
    found = audit()
    assert [file["file"] for file in found["opposed_files"]] == ["1.parquet"]
    assert {row["source_file"] for row in found["flagged_pairs"] if row["in_opposed_file"]} == {"1.parquet"}
    assert rows_of("out/reply_only_pairs.parquet")[43]["chosen"] == pairs[1][2].strip()
