"""`rm_pipeline.json`: the text that a model is trained on. Each export has one, to be copied into the checkpoint."""

from pathlib import Path

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from rm_pipeline.errors import PipelineError
from rm_pipeline.settings import Render, View

FILE = "rm_pipeline.json"
FORMAT = 1


class TrainingText(BaseModel):
    model_config = ConfigDict(frozen=True)

    format: int = Field(FORMAT, le=FORMAT)
    snapshot: str | None = None
    view: View
    render: Render
    separator: str = "\n"
    max_length: int | None = Field(None, ge=1)


def read_training_text(folder: Path) -> TrainingText | None:
    path = folder / FILE
    if not path.is_file():
        return None
    try:
        return TrainingText.model_validate_json(path.read_text(encoding="utf-8-sig", errors="replace"))
    except ValidationError as error:
        problem = error.errors()[0]
        cause = ": ".join([*map(str, problem["loc"]), problem["msg"]])
        raise PipelineError(
            f"Cannot use {path} ({cause}). Copy it again from the export that the model was trained on, or delete it."
        ) from None
