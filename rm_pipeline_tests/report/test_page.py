import csv
import re
import shutil
from pathlib import Path
from typing import get_args
from urllib.parse import unquote, urlsplit

import pytest
from playwright.sync_api import expect

from rm_pipeline.curation.checks import CHECKS as AUDIT_CHECKS
from rm_pipeline.evaluation.checks import CHECKS as MODEL_CHECKS
from rm_pipeline.releases.timeline import Cause
from rm_pipeline.report.figures import bar_axes, svg_of
from rm_pipeline.report.words import explanation, term
from rm_pipeline.settings import Render
from rm_pipeline_tests.support import (
    ROOT,
    FakeServer,
    flipped,
    hash_score,
    invoke,
    learnable_pairs,
    rows_of,
    save_records,
    write_pairs,
)

HTML = '<img src=x onerror="document.title=1"></script><script>document.title=1</script><td></p>{{ 7 * 7 }}'
HOSTILE, SWAPPED = "<i><td>a #1.parquet", "第二周.csv"
CHINESE = re.compile("[\u4e00-\u9fff]")


@pytest.fixture(scope="module")
def folder(tmp_path_factory, tokenizer):
    """One run, and one evaluation, of a candidate that is worse."""
    folder = tmp_path_factory.mktemp("pages")
    pairs = [
        (f"{HTML}\n{'filler ' * 500}\nLast: {p}", f"{c}\n    {HTML}", f"{r} {HTML}{'w' * 200}")
        for p, c, r in learnable_pairs(150)
    ]
    write_pairs(folder / "raw" / HOSTILE, [*pairs, pairs[0], ("same", "x", "x")], subset=[HTML, "b"] * 76)
    for seed in (3, 4):
        write_pairs(folder / f"raw/{seed}.parquet", learnable_pairs(100, seed))
    swapped = flipped(learnable_pairs(80, 2), range(80))
    save_records(
        folder / "raw" / SWAPPED, [dict(zip(("prompt", "chosen", "reject"), row, strict=True)) for row in swapped]
    )
    with pytest.MonkeyPatch.context() as patch, FakeServer(hash_score) as new, FakeServer(knows) as old:
        patch.chdir(folder)
        servers = [f"--server-url=new={new.url}", f"--server-url=old={old.url}", "--view=reply_only", "--render=plain"]
        flags = ["--tokenizer", tokenizer, "--quantile", 1, "--prompt-ablation", "--judge-on", "all"]
        invoke("run", "--raw", "raw", "--out", "out", *flags, *servers, "--require", "not_worse", expect=3)
        invoke("eval", "--data_path", "raw", "--save_csv", "scores/a #1.csv", "--report", "eval/report.html", *servers)
    return folder


def knows(text):
    return text.count("clear") - text.count("vague") + hash_score(text) / 10


def visit(page, path):
    problems = []
    page.on("pageerror", problems.append)
    page.on("console", problems.append)
    page.on("request", lambda request: request.url == path.as_uri() or problems.append(request.url))
    page.goto(path.as_uri())
    assert problems == []
    assert page.locator("img, i").count() == 0


def unfold(page):
    page.evaluate("document.querySelectorAll('details').forEach(section => section.open = true)")


def test_the_first_screen_answers_three_questions(page, folder):
    page.set_viewport_size({"width": 1280, "height": 720})
    visit(page, folder / "out/report.html")
    ship, wrong, steps = page.locator(".answers section").all_inner_texts()
    assert "No: new is worse" in ship
    assert "Gate failed" in ship
    assert f"Labels look swapped: {SWAPPED} goes against" in wrong
    assert "Keep the present model" in steps
    expect(page.locator(".answers")).to_be_in_viewport(ratio=1)
    assert page.evaluate("document.documentElement.scrollHeight") < 4500
    assert re.search(r"\d{4}-\d\d-\d\d · snapshot s\w{11}", page.locator("header").inner_text())
    assert page.locator("#files + table td").first.inner_text() == SWAPPED

    page.get_by_role("link", name="Labels look swapped").click()
    example = page.locator("details[open] .example").first
    row = int(re.match(rf"{SWAPPED}, row (\d+)", example.inner_text())[1])
    with (folder / "raw" / SWAPPED).open(encoding="utf-8") as file:
        assert example.locator(".text").all_inner_texts() == list(csv.reader(file))[row - 1]
    page.locator("#reason-identical summary").click()
    assert f"{HOSTILE}, index 151" in page.locator("#reason-identical").inner_text()


@pytest.mark.parametrize("name", ["out/report.html", "eval/report.html"])
def test_regressions_can_be_browsed_and_lead_to_their_spreadsheet(page, folder, name):
    visit(page, folder / name)
    link = page.get_by_role("link", name="in a spreadsheet").first
    with Path(unquote(urlsplit(link.evaluate("link => link.href")).path)).open(encoding="utf-8-sig") as file:
        total = len(list(csv.DictReader(file)))
    assert total > 100
    assert page.locator("#regressions").inner_text() == f"Regressions ({total})"

    browser = page.locator(".browser").first
    shown = browser.locator(".example:visible")
    browser.locator("select").select_option(HOSTILE)
    first = shown.all_inner_texts()
    assert [text.startswith(HOSTILE) and f"\n    {HTML}" in text and "\nLast: " in text for text in first] == [True] * 2
    browser.get_by_label("Later").click()
    assert not set(first) & set(shown.all_inner_texts())
    browser.get_by_role("searchbox").fill(re.search(r"p[0-9a-f]{16}", first[1])[0])
    assert shown.all_inner_texts() == first[1:]


def test_phone_dark_mode_print_and_chinese(page, folder):
    visit(page, folder / "out/report.html")
    page.emulate_media(media="print")
    expect(page.locator("#reason-identical .example")).to_be_visible()
    assert page.locator(".fill").first.evaluate("bar => getComputedStyle(bar).printColorAdjust") == "exact"
    page.emulate_media(media="screen", color_scheme="dark")
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(21, 25, 30)"

    unfold(page)
    page.set_viewport_size({"width": 360, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    assert not CHINESE.search(page.locator("body").inner_text().replace(SWAPPED, "").replace("中文", ""))
    page.get_by_role("button", name="中文").click()
    assert "不要发布：new 更差" in page.locator(".verdict").inner_text()
    assert all(CHINESE.search(heading) for heading in page.locator("h2").all_inner_texts())


def test_a_review_in_the_browser_comes_back(page, folder, tokenizer):
    visit(page, folder / "out/label_review/review.html")
    with (folder / "out/label_review/to_review.csv").open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    assert [page.locator(f"#reply_{side}").inner_text() for side in "ab"] == [rows[0]["reply_a"], rows[0]["reply_b"]]
    expect(page.locator("#label")).to_be_hidden()
    page.keyboard.press("l")
    expect(page.locator("#labelled")).to_have_text(rows[0]["labelled"].upper())

    for key in ["b" if rows[0]["labelled"] == "a" else "a", "d", "ArrowLeft", "t", "a", "u", "Control+a"]:
        page.keyboard.press(key)
    expect(page.locator("#label")).to_be_hidden()
    page.reload()
    expect(page.locator("#pair_id")).to_have_text(rows[2]["pair_id"])
    page.get_by_role("button", name="Drop").click()
    with page.expect_download() as saved:
        page.get_by_role("button", name="Save the decisions").click()
    saved.value.save_as(Path(shutil.copytree(folder / "raw", "raw"), saved.value.suggested_filename))

    invoke("run", "--raw", "raw", "--out", "out", "--tokenizer", tokenizer, "--until", "reply_only_pairs")
    assert {row["pair_id"]: row["decision"] for row in rows_of("out/decided_pairs.parquet")} == dict(
        zip((row["pair_id"] for row in rows), ["flipped", "tie", "drop"], strict=False)
    )


def test_every_documented_reason_check_and_cause_is_explained_in_both_languages():
    docs = "".join(
        (ROOT / "docs" / name).read_text(encoding="utf-8") for name in ("preparation.md", "training-sets.md")
    )
    tables = "".join(re.findall(r"\| `reason` \|.*?\n\n", docs, re.DOTALL))
    reasons = {name for cell in re.findall(r"(?m)^\| (.*?) \|", tables) for name in re.findall(r"`(\w+)`", cell)}
    keys = {"reasons": reasons - {"reason"}, "findings": [*AUDIT_CHECKS, *MODEL_CHECKS], "causes": get_args(Cause)}
    assert len(reasons) > 15
    texts = [text for section in keys for key in keys[section] for text in vars(explanation(section, key)).values()]
    assert all(text.en and CHINESE.search(text.zh) for text in [*texts, *map(term, get_args(Render))])


def test_a_plot_keeps_chinese_names_without_a_font():
    assert ">第二周-外包团队标注.xlsx<" in svg_of(bar_axes("title", "x", ["第二周-外包团队标注.xlsx", "$x<"])).decode()
