import re
from pathlib import Path

from rm_pipeline.settings import Settings
from rm_pipeline.settings_docs import settings_reference
from rm_pipeline.settings_sources import load_settings
from rm_pipeline_tests.support import ROOT, invoke


def test_init_writes_a_project_and_overwrites_nothing():
    invoke("init")
    assert Path("data/raw").is_dir()
    for name in ("workspace.yaml", "dagster.yaml"):
        assert Path(name).read_text() == (ROOT / name).read_text()

    file = Path("rm-pipeline.toml")
    file.write_text(uncommented := re.sub(r"(?m)^# (\w+ = .+)", r"\1", file.read_text()))
    assert load_settings().model_dump() == Settings(raw="data/raw").model_dump()
    assert all(re.search(f"(?m)^(# )?{name} =", uncommented) for name in Settings.model_fields)
    invoke("init")
    assert file.read_text() == uncommented


def test_the_settings_reference_is_current():
    assert (ROOT / "docs/settings.md").read_text(encoding="utf-8") == settings_reference()
