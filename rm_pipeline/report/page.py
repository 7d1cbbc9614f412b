"""The report: one HTML file that needs no knowledge of Dagster."""

import os
from datetime import date
from pathlib import Path

from rm_pipeline.evaluation.single_file import FileEvaluation
from rm_pipeline.report import findings
from rm_pipeline.report.contents import Data, Models, Training
from rm_pipeline.report.examples import Listing
from rm_pipeline.report.rendering import render
from rm_pipeline.report.shipping import answer
from rm_pipeline.report.troubled_files import ranked_files
from rm_pipeline.settings import EvaluationSettings
from rm_pipeline.storage.eval_files import REGRESSED, REVIEW, SHEETS, beside
from rm_pipeline.storage.files import atomic_path
from rm_pipeline.storage.own_files import OwnFiles


def write_page(
    path: Path, title: str, models: Models, data: Data | None = None, training: Training | None = None
) -> None:
    cautions = findings.on_models(models)
    page = render(
        "report",
        title=title,
        today=date.today(),
        models=models,
        data=data,
        training=training,
        answer=answer(models, data, training, cautions),
        cautions=cautions,
        findings=findings.on_data(models, data),
        files=ranked_files(models, data) if data else [],
    )
    with atomic_path(path) as scratch:
        scratch.write_text(page, encoding="utf-8")


def write_evaluation_page(
    path: Path, title: str, found: FileEvaluation, csv: Path, settings: EvaluationSettings
) -> None:
    """For `rm-pipeline eval`, whose spreadsheets lie beside its `csv`."""
    compared = found.compared
    regressed, opposed = (
        Listing.of(pairs, Path(os.path.relpath(beside(csv, SHEETS[name]), path.parent)).as_posix())
        for name, pairs in ((REGRESSED, compared.regressed), (REVIEW, compared.review))
    )
    scored = [*(model.summary for model in found.models.all), *filter(None, [compared.recalled])]
    with OwnFiles(path.parent, found.notes.append).replacing(path.name) as scratch:
        write_page(
            scratch, title, Models(scored, compared.comparison, settings, regressed, opposed, found.without_winner)
        )
