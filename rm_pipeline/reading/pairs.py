"""Reads a raw file as batches of pairs, whatever its format and layout."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rm_pipeline.errors import PipelineError
from rm_pipeline.reading.columns import Column, Rows, Unreadable, is_blank, tidy_name, values_of
from rm_pipeline.reading.conversations import (
    TRANSCRIPT_START,
    Turn,
    as_text,
    as_turns,
    prompt_text,
    question_text,
    split_replies,
)
from rm_pipeline.reading.formats import MAX_TEXT_BYTES, Part, read_rows
from rm_pipeline.reading.labels import tidy_label
from rm_pipeline.reading.layouts import File, as_number, find_pairs
from rm_pipeline.reading.pair_ids import identify
from rm_pipeline.rewards.arguments import split_keywords

TEXT = pa.large_string()
TURNS = pa.list_(pa.struct({"role": pa.string(), "content": TEXT}))
PAIR_SCHEMA = pa.schema(
    {
        "source_row": pa.int64(),
        "pair_key": pa.uint64(),  # Shown as pair_id.
        "raw_prompt_hash": pa.uint64(),
        "prompt": TEXT,
        "chosen": TEXT,
        "reject": TEXT,
        "turns": TURNS,  # Null where the prompt is a single message.
        "keywords": pa.list_(pa.string()),
        "min_len": pa.float64(),
        "max_len": pa.float64(),
        "subset": pa.string(),
        "chosen_rank": pa.int16(),
        "reject_rank": pa.int16(),
        "reason": pa.string(),
    }
)
SINGLE_CHATML_PROMPT = r"^<\|im_start\|>user\n(?:[^<]|<[^|])*<\|im_end\|>\s*(?:<\|im_start\|>assistant\s*)?$"


def read_pairs(
    path: Path, name: str, hints: dict[str, str], part: Part | None = None, *, transcripts: bool = True
) -> Iterator[pa.RecordBatch]:
    """With `transcripts`, a text that holds a whole dialogue is split into turns; without, it stays as it is."""
    labels = cache(
        lambda: {tidy_label(label) for rows in read_rows(path, hints, role="label") for label in rows.values("label")}
    )
    with named_errors(path):
        for rows in read_rows(path, hints, part):
            if rows.size:
                yield _pairs_of(rows, File(name, labels), transcripts)


def read_prompts(path: Path, hints: dict[str, str]) -> list[str]:
    """The prompts of a file without their system messages. The file need not hold pairs."""
    prompts: list[str] = []
    with named_errors(path):
        for rows in read_rows(path, hints):
            if rows.names_for("prompt"):
                prompts += map(question_text, _prompts(rows, transcripts=True))
            else:
                prompts += questions(_pairs_of(rows, File(path.name, set), transcripts=True)).to_pylist()
    return prompts


def questions(batch: pa.RecordBatch) -> pa.Array:
    """The prompts without their system messages."""
    if batch["turns"].null_count == len(batch):
        return batch["prompt"]
    rows = zip(batch["prompt"].to_pylist(), batch["turns"].to_pylist(), strict=True)
    return pa.array([question_text([Turn(**turn) for turn in turns]) if turns else text for text, turns in rows], TEXT)


@contextmanager
def named_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except Unreadable as error:
        raise PipelineError(f"Cannot read {path}: {error}.") from None
    except (UnicodeError, pa.ArrowInvalid):
        raise PipelineError(f"Cannot read {path}: it holds text that is not valid UTF-8. Export it again.") from None


def _pairs_of(rows: Rows, file: File, transcripts: bool) -> pa.RecordBatch:
    found = find_pairs(rows, file)
    places = np.array(found.pop("row")) if "row" in found else np.arange(rows.size)
    prompt = rows.column("prompt")
    texts: list[Any] = [pa.repeat("", rows.size) if prompt is None else prompt, found["chosen"], found["reject"]]
    if len(places) == rows.size and not _extras(rows) and _is_plain(texts, transcripts):
        found |= zip(
            ("prompt", "chosen", "reject"), (pc.fill_null(column.cast(TEXT), "") for column in texts), strict=True
        )
        found |= identify(*(found[name] for name in ("prompt", "chosen", "reject")))
    else:
        conversations = _split_conversations(rows, places, found, transcripts)
        found |= conversations | identify(*_raw_texts(rows, places, found))
    found["source_row"] = pa.array(rows.start + places)
    for role, convert in OPTIONAL.items():
        if rows.names_for(role):
            found[role] = pa.array(list(map(convert, rows.values(role))), PAIR_SCHEMA.field(role).type).take(places)

    arrays = [
        pa.array(found[f.name], f.type) if f.name in found else pa.nulls(len(places), f.type) for f in PAIR_SCHEMA
    ]
    batch = pa.record_batch(arrays, PAIR_SCHEMA)
    for name in ("prompt", "chosen", "reject"):
        if (sizes := pc.binary_length(batch[name]).to_numpy()).max() > MAX_TEXT_BYTES:
            row = rows.start + places[sizes.argmax()]
            raise Unreadable(
                f"the {name} text of row {row} (from 0) has over {MAX_TEXT_BYTES:,} bytes. Remove that row"
            )
    return batch


def _raw_texts(rows: Rows, places: np.ndarray, found: dict[str, Column]) -> list[pa.Array]:
    """The prompts, each side and the questions as the file has them, whether or not the cleaning splits transcripts."""
    by_row = _prompts(rows, transcripts=False)
    prompts = [by_row[place] for place in places.tolist()]
    chosen, reject = (
        [as_turns(cell, "assistant", transcripts=False) for cell in values_of(found[side])]
        for side in ("chosen", "reject")
    )
    texts = [pa.array(map(prompt_text, column), TEXT) for column in (prompts, chosen, reject)]
    return [*texts, pa.array(map(question_text, prompts), TEXT)]


def _is_plain(texts: list[Column], transcripts: bool) -> bool:
    """Arrow text with no dialogue in it. The markers around a single ChatML prompt are left to the cleaning."""
    arrays = [column for column in texts if not isinstance(column, list) and column.type in (pa.string(), TEXT)]
    if len(arrays) < len(texts):
        return False
    for array in arrays:
        array.validate(full=True)
    if not transcripts:
        return True
    prompt, chosen, reject = (pc.match_substring_regex(array, TRANSCRIPT_START) for array in arrays)
    dialogues = pc.and_not(prompt, pc.match_substring_regex(arrays[0], SINGLE_CHATML_PROMPT))
    return not dialogues.true_count and not pc.and_(chosen, reject).true_count


def _split_conversations(
    rows: Rows, places: np.ndarray, found: dict[str, Column], transcripts: bool
) -> dict[str, Column]:
    prompts = _prompts(rows, transcripts)
    reasons = values_of(found.get("reason", [None] * len(places)))
    pairs = []
    for place, *sides, reason in zip(
        places.tolist(), values_of(found["chosen"]), values_of(found["reject"]), reasons, strict=True
    ):
        prompt = prompts[place]
        try:
            chosen, reject = (as_turns(side, "assistant", transcripts=transcripts) for side in sides)
            lacks_prompt = (
                prompt
                and prompt[-1].role != "system"
                and not any(prompt[-1].content.strip() in turn.content for turn in chosen)
            )
            if lacks_prompt or min(len(chosen), len(reject)) < 2:  # A reply may itself be a dialogue.
                chosen, reject = (as_turns(side, "assistant", transcripts=False) for side in sides)
        except Unreadable as error:
            raise Unreadable(f"in row {rows.start + place} (from 0), {error}") from None
        if (split := split_replies(chosen, reject)) is None:
            split, reason = (prompt, prompt_text(chosen), prompt_text(reject)), reason or "different_prompts"
        turns = split[0] or prompt
        if prompt and prompt[0].role == "system" and turns[0].role != "system":
            turns = [prompt[0], *turns]
        pairs.append((prompt_text(turns), *split[1:], turns if len(turns) > 1 else None, reason))
    return dict(
        zip(("prompt", "chosen", "reject", "turns", "reason"), map(list, zip(*pairs, strict=True)), strict=True)
    )


def _extras(rows: Rows) -> dict[str, list[Any]]:
    """The columns beside the prompt that are part of it. A prompt column that the user names stands alone."""
    main = [tidy_name(name) for name in rows.names_for("prompt")[:1]]
    if "prompt" in rows.hints or main == ["chosen_prompt"]:
        return {}
    extras = {role: rows.values(role) for role in ("system", "history") if rows.names_for(role)}
    if main == ["instruction"] and (inputs := rows.named("input")):
        extras["input"] = values_of(rows.columns[inputs[0]])
    if main in (["question"], ["instruction"], ["query"]) and (contexts := rows.named("context")):
        extras["context"] = values_of(rows.columns[contexts[0]])
    return extras


def _prompts(rows: Rows, transcripts: bool) -> list[list[Turn]]:
    extras = _extras(rows)
    prompts = []
    for place, value in enumerate(rows.values("prompt")):
        system, history, details = (
            extras[name][place] if name in extras else None for name in ("system", "history", "input")
        )
        if not is_blank(details) and details != value:
            value = f"{as_text(value)}\n{as_text(details)}".lstrip("\n")
        if isinstance(context := extras["context"][place] if "context" in extras else None, str) and context != value:
            value = f"{context}\n{as_text(value)}".lstrip("\n")
        turns = [] if value is None or value == "" else as_turns(value, "user", transcripts=transcripts)
        if not isinstance(value, list | dict) and turns and turns[-1].role == "assistant" and turns[-1].content:
            turns = [Turn("user", as_text(value))]  # It quotes a dialogue, and leaves no turn open for the reply.
        while turns and turns[-1].role == "assistant":
            turns.pop()
        opening = [] if is_blank(system) or (turns and turns[0].role == "system") else [Turn("system", as_text(system))]
        prompts.append(opening + _history(history) + turns)
    return prompts


def _history(history: Any) -> list[Turn]:
    if isinstance(history, list) and all(isinstance(exchange, list) and len(exchange) == 2 for exchange in history):
        return [
            Turn(role, as_text(text))
            for exchange in history
            for role, text in zip(("user", "assistant"), exchange, strict=True)
        ]
    return [] if is_blank(history) else as_turns(history, "user", transcripts=True)


def _keywords(value: Any) -> list[str]:
    words = value if isinstance(value, list) else split_keywords(as_text(value))
    return [as_text(word) for word in words if not is_blank(word)]


OPTIONAL: dict[str, Any] = {
    "keywords": _keywords,
    "min_len": lambda value: as_number(value, "min_len"),
    "max_len": lambda value: as_number(value, "max_len"),
    "subset": lambda value: None if is_blank(value) else str(value).strip(),
}
