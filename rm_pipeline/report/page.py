"""The `report` stage: one HTML file that needs no network, no script and no knowledge of Dagster."""

from base64 import b64encode
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from rm_pipeline.evaluation.doubts import find_doubts
from rm_pipeline.evaluation.result_files import REGRESSED, REVIEW
from rm_pipeline.evaluation.verdict import count_of
from rm_pipeline.pairs.length_stats import HISTOGRAM
from rm_pipeline.storage.files import atomic_path, read_json
from rm_pipeline.storage.workspace import Draft, Facts, Result, Workspace

OUTPUT = "report.html"
EXAMPLES = 5


def build_report(workspace: Workspace, title: str, min_coverage: float) -> Result:
    compared, audited, rewarded = inputs = list(
        map(workspace.latest, ("model_comparison", "data_audit", "rule_rewards"))
    )

    def make(draft: Draft) -> Facts:
        models, lengths = workspace.latest("http_eval").facts["models"], workspace.latest("length_stats")
        data = {
            "audit": read_json(audited.output("data_audit/audit.json")),
            "lengths": lengths.facts,
            "histogram": b64encode(lengths.output(HISTOGRAM).read_bytes()).decode(),
            "sets": workspace.latest("training_sets").facts,
            "rewards": rewarded.facts,
        }
        write_page(
            draft.output(OUTPUT),
            title,
            models + compared.facts["recalled"],
            compared.facts,
            pq.read_table(compared.output(REGRESSED)),
            pq.read_table(compared.output(REVIEW)),
            list(filter(None, find_doubts(models, min_coverage).values())),
            **data,
        )
        return {"verdict": compared.facts["sentence"]}

    return workspace.build("report", inputs, [title, min_coverage], make)


def write_page(
    path: Path,
    title: str,
    models: Sequence[Facts],
    comparison: Facts,
    regressed: pa.Table,
    review: pa.Table,
    doubts: Sequence[str],
    /,
    **data: Any,
) -> None:
    """`data` holds the sections that only the whole pipeline can fill."""
    from jinja2 import Environment, PackageLoader, StrictUndefined

    templates = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {
        "percent": lambda share: "–" if share is None else f"{share:.1%}",
        "points": lambda share: f"{100 * share:+.1f}",
        "count": "{:,}".format,
        "counted": count_of,
        "words": lambda name: name.replace("_", " "),
    }
    examples = {"regressed": regressed[:EXAMPLES].to_pylist(), "review": review[:EXAMPLES].to_pylist()}
    page = templates.get_template("page.html").render(
        title=title, models=models, comparison=comparison, doubts=doubts, **examples, **data
    )
    with atomic_path(path) as scratch:
        scratch.write_text(page, encoding="utf-8")
