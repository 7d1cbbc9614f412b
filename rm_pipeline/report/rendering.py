"""Fills a page's template. A page needs no network, and runs no script but its own."""

from base64 import b64encode
from hashlib import sha256
from typing import Any

from rm_pipeline.report import words
from rm_pipeline.storage.hashing import digest, file_digest
from rm_pipeline.wording import count_of, some_of

SHARED = ("base.html", "style.css", "language.js", "explanations.toml")


def templates_digest(*patterns: str) -> str:
    """Of the files that all pages share, and of these."""
    paths = {path for pattern in (*SHARED, *patterns) for path in words.TEMPLATES.glob(pattern)}
    return digest(list(map(file_digest, sorted(paths))))[:8]


def render(name: str, **values: Any) -> str:
    """Of the template and the script of this name."""
    from jinja2 import Environment, FileSystemLoader, StrictUndefined

    templates = Environment(
        loader=FileSystemLoader(words.TEMPLATES),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.policies["json.dumps_kwargs"] = {"ensure_ascii": False}
    templates.globals |= {"t": words.Words, "explanation": words.explanation}
    templates.filters |= {
        "percent": lambda share: "–" if share is None else f"{share:.1%}",
        "number": lambda value: f"{round(value, 1):,g}",
        "count": "{:,}".format,
        "counted": count_of,
        "some_of": some_of,
        "points": words.points,
        "pairs": words.pairs_in_words,
        "place": words.place_in_words,
        "term": words.term,
    }
    script = "".join((words.TEMPLATES / f"{part}.js").read_text(encoding="utf-8") for part in ("language", name))
    script_hash = b64encode(sha256(script.encode()).digest()).decode()
    return templates.get_template(f"{name}.html").render(script=script, script_hash=script_hash, **values)
