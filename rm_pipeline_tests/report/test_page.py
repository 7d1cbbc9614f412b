from pathlib import Path

import pytest

from rm_pipeline_tests.support import hash_score, invoke, some_pairs, write_pairs

HTML = '<img src=x onerror="document.title=1"><script>document.title=1</script></p>{{ 7 * 7 }}'


@pytest.mark.parametrize("command", ["run", "eval"])
def test_the_report_is_self_contained_safe_and_fits_a_phone(page, serve, tokenizer, command):
    pairs = [
        (prompt + HTML, f"{chosen} 中文回答 {HTML}{'w' * 300}", reject) for prompt, chosen, reject in some_pairs(120)
    ]
    write_pairs("raw/<i>a.parquet", pairs, subset=[HTML, "写作"] * 60)
    servers = [
        f"--server-url={serve(lambda text: -len(text) + hash_score(text)).url}",
        f"--server-url={serve(len).url}",
    ]
    flags = {
        "run": ["--raw", "raw", "--out", ".", "--tokenizer", tokenizer, "--prompt-ablation", "--judge-on", "all"],
        "eval": ["--data_path", "raw/<i>a.parquet", "--report", "report.html"],
    }
    invoke(command, *flags[command], *servers)

    requested = []
    page.on("request", lambda request: requested.append(request.url))
    page.goto(url := Path("report.html").resolve().as_uri())
    assert [other for other in requested if other != url and not other.startswith("data:")] == []
    assert page.locator("section").first.inner_text().startswith("Worse")
    assert page.locator("script, img[src=x]").count() == 0
    assert f"中文回答 {HTML}" in page.locator(".example .text").first.inner_text()

    page.evaluate("document.querySelectorAll('details').forEach(section => section.open = true)")
    for width in (1280, 360):
        page.set_viewport_size({"width": width, "height": 700})
        assert page.evaluate("document.documentElement.scrollWidth") <= width
