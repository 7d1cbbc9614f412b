from pathlib import Path

import click

from rm_pipeline.settings_docs import settings_file
from rm_pipeline.settings_sources import DEFAULT_FILE

RAW_FOLDER = "data/raw"
WORKSPACE = """load_from:
  - python_module:
      module_name: rm_pipeline.definitions
"""
SHARED_HISTORY = """# Read by a plain `dagster dev`, which then shares its run history with `rm-pipeline`.
storage:
  sqlite:
    base_dir: .dagster

local_artifact_storage:
  module: dagster._core.storage.root
  class: LocalArtifactStorage
  config:
    base_dir: .dagster

"""


@click.command("init")
def command() -> None:
    instance = Path(__file__).parents[1] / "orchestration" / "dagster.yaml"
    files = {
        DEFAULT_FILE: settings_file({"raw": RAW_FOLDER}),
        Path("workspace.yaml"): WORKSPACE,
        Path("dagster.yaml"): SHARED_HISTORY + instance.read_text(encoding="utf-8"),
    }
    for path, text in files.items():
        if is_new := not path.exists():
            path.write_text(text, encoding="utf-8")
        click.echo(f"{'Wrote' if is_new else 'Kept '} {path}")
    for folder in (RAW_FOLDER, "data/out"):
        Path(folder).mkdir(parents=True, exist_ok=True)
    click.echo(
        f"Put your files in {RAW_FOLDER}, then: rm-pipeline run. To try the sample: rm-pipeline run --raw data/sample"
    )
