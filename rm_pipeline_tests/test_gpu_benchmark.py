import pytest
from click.testing import CliRunner


@pytest.mark.slow
def test_the_small_size_passes_on_a_cpu_and_fails_on_wrong_scores(monkeypatch):
    from benchmarks.gpu.__main__ import main

    result = CliRunner().invoke(main, ["--small"], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    for check in ("bfloat16 scores equal those alone", "equal rewards", "both servers agree"):
        assert f"ok     {check}" in result.output

    monkeypatch.setattr("benchmarks.gpu.parity.get_scores", lambda url, texts: [0.0] * len(texts))
    result = CliRunner().invoke(main, ["--small", "parity"], catch_exceptions=False)
    assert result.exit_code == 1
    assert "Failed: float32 scores equal those alone" in result.output
