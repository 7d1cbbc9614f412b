from pathlib import Path

import pytest

from rm_pipeline.errors import PipelineError
from rm_pipeline.settings_sources import as_environment, load_settings


def test_flags_beat_the_environment_which_beats_the_file(monkeypatch):
    Path("rm-pipeline.toml").write_text("quantile = 0.1\nmin-len = 1\nmax_len = 1\n", encoding="utf-8-sig")
    monkeypatch.setenv("RM_PIPELINE_MIN_LEN", "2")
    monkeypatch.setenv("RM_PIPELINE_MAX_LEN", "2")
    settings = load_settings(max_len="3", weights="1,0,0,.5")
    assert (settings.quantile, settings.min_len, settings.max_len, settings.weights) == (0.1, 2, 3, [1, 0, 0, 0.5])


def test_a_mistyped_variable_is_named(monkeypatch):
    monkeypatch.setenv("RM_PIPELINE_HOLDOUTT", "0.5")
    with pytest.raises(PipelineError, match="Did you mean holdout"):
        load_settings()


def test_settings_reach_a_child_process_unchanged(monkeypatch):
    settings = load_settings(weights=[1, 2, 3, 4], cutoff=0, delimiter="</think>\n", sep="")
    for name, value in as_environment(settings, settings.model_fields_set).items():
        monkeypatch.setenv(name, value)
    assert load_settings() == settings


@pytest.mark.parametrize(("text", "message"), [("quantil = 0.9", "Did you mean quantile"), ("raw = data", "line 1")])
def test_a_mistake_in_the_file_is_named(text, message):
    Path("mine.toml").write_text(text)
    with pytest.raises(PipelineError, match=rf"mine\.toml.*{message}"):
        load_settings("mine.toml")
