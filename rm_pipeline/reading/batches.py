"""Pairs as Arrow batches."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rm_pipeline.reading.cells import MAX_TEXT_BYTES, Unreadable, as_number, as_text, decoded, is_blank
from rm_pipeline.reading.conversations import (
    Conversation,
    as_dialogues,
    prompt_of,
    split_conversation,
    without_last_reply,
)
from rm_pipeline.reading.messages import MESSAGES_START, TRANSCRIPT_START, as_turns, is_mere_text, may_be_transcript
from rm_pipeline.reading.pair_ids import identify
from rm_pipeline.reading.picking import Pick
from rm_pipeline.reading.rows import BATCH_BYTES, BATCH_ROWS, Cells, Column
from rm_pipeline.reading.turns import (
    SETUP_ROLES,
    TEXT,
    TURNS,
    Turn,
    dialogues_of,
    prompt_text,
    question_text,
    reply_text,
)
from rm_pipeline.rewards.arguments import split_keywords

TEXTS = ("prompt", "chosen", "reject")
# Each is null where its text is one plain message.
TURNS_OF = {"prompt": "turns", "chosen": "chosen_turns", "reject": "reject_turns"}
TEXT_COLUMNS = (*TEXTS, *TURNS_OF.values())
PAIR_SCHEMA = pa.schema(
    {
        "source_row": pa.int64(),
        "source_sheet": pa.string(),
        "source_line": pa.int32(),
        "pair_key": pa.uint64(),  # Shown as pair_id.
        "chosen_is_a": pa.bool_(),
        "raw_prompt_hash": pa.uint64(),
        **dict.fromkeys(TEXTS, TEXT),
        **dict.fromkeys(TURNS_OF.values(), TURNS),
        "keywords": pa.list_(pa.string()),
        "min_len": pa.float64(),
        "max_len": pa.float64(),
        "subset": pa.string(),
        "is_test": pa.bool_(),
        "reason": pa.string(),
        "margin": pa.float64(),
        "votes_for": pa.float32(),
        "other_votes": pa.float32(),
        "chosen_rank": pa.int16(),
        "reject_rank": pa.int16(),
    }
)
SINGLE_CHATML_PROMPT = r"^<\|im_start\|>user\n(?:[^<]|<[^|])*<\|im_end\|>\s*(?:<\|im_start\|>assistant\s*)?$"


def _keywords(value: Any) -> list[str]:
    words = found if isinstance(found := decoded(value), list) else split_keywords(as_text(value))
    return [as_text(word) for word in words if not is_blank(word)]


# For each role: its column, and how to convert a cell.
OPTIONAL: dict[str, tuple[str, Callable[[Any], Any]]] = {
    "keywords": ("keywords", _keywords),
    "min_len": ("min_len", lambda value: as_number(value, "min_len")),
    "max_len": ("max_len", lambda value: as_number(value, "max_len")),
    "subset": ("subset", lambda value: None if is_blank(value) else str(value).strip()),
    "split": ("is_test", bool),
}


def questions(batch: pa.RecordBatch) -> pa.Array:
    """The prompts without their system messages and tools."""
    if batch["turns"].null_count == len(batch):
        return batch["prompt"]
    return pa.array(map(question_text, dialogues(batch, "prompt")), TEXT)


def dialogues(batch: pa.RecordBatch | pa.Table, text: str) -> list[list[Turn]]:
    return dialogues_of(batch[TURNS_OF[text]], batch[text], "user" if text == "prompt" else "assistant")


def plain_texts(columns: list[Column], *, transcripts: bool) -> list[pa.Array] | None:
    """The prompt and the replies, if they are texts with no dialogue in them, which need not pass through Python."""
    if not all(
        set(map(type, c)) <= {str, type(None)} if isinstance(c, list) else c.type in (pa.string(), TEXT)
        for c in columns
    ):
        return None
    arrays = [pc.fill_null(pa.array(c, TEXT) if isinstance(c, list) else c.cast(TEXT), "") for c in columns]
    for array in arrays:
        array.validate(full=True)
    is_arrow = not isinstance(columns[1], list)
    if is_arrow and not transcripts:
        return arrays
    if any(pc.match_substring_regex(array, MESSAGES_START).true_count for array in arrays):
        return None
    prompt, chosen, reject = (pc.match_substring_regex(array, TRANSCRIPT_START) for array in arrays)
    if is_arrow:  # The markers around a single ChatML prompt are left to the cleaning.
        prompt = pc.and_not(prompt, pc.match_substring_regex(arrays[0], SINGLE_CHATML_PROMPT))
    return None if transcripts and (prompt.true_count or pc.and_(chosen, reject).true_count) else arrays


def plain_batch(texts: list[pa.Array], start: int, by_role: dict[str, list[Any]], margins: list[Any]) -> pa.RecordBatch:
    columns = dict(zip(TEXTS, texts, strict=True)) | identify(*texts)
    columns |= {OPTIONAL[role][0]: list(map(OPTIONAL[role][1], by_role[role])) for role in by_role.keys() & OPTIONAL}
    return _batch(columns | {"source_row": start + np.arange(len(texts[0]))} | ({"margin": margins} if margins else {}))


def batches_of(picks: Iterable[tuple[Cells, Pick]], *, transcripts: bool) -> Iterator[pa.RecordBatch]:
    """Bounded in pairs and in size, however many pairs a row gives."""
    pairs: list[tuple[_Row, Pick, _Texts]] = []
    size, row = 0, None
    for cells, pick in picks:
        try:
            if row is None or cells is not row.cells:
                row = _row_of(cells, transcripts)
            texts = _texts_of(row.prompt, pick, transcripts)
        except Unreadable as error:
            raise in_row(cells, error) from None
        pairs.append((row, pick, texts))
        size += len(texts.prompt) + len(texts.chosen) + len(texts.reject)
        if len(pairs) == BATCH_ROWS or size >= BATCH_BYTES // 2:
            yield _batch_of_pairs(pairs)
            pairs, size = [], 0
    if pairs:
        yield _batch_of_pairs(pairs)


def in_row(cells: Cells, error: Unreadable) -> Unreadable:
    return Unreadable(f"in row {cells['row']} (from 0), {error}")


class _Row(NamedTuple):
    """An id comes from the raw texts: as the file has them, whether or not the cleaning splits transcripts."""

    cells: Cells
    prompt: list[Turn]
    raw_prompt: str
    raw_question: str


class _Texts(NamedTuple):
    prompt: str
    chosen: str
    reject: str
    turns: list[Turn] | None
    chosen_turns: list[Turn] | None
    reject_turns: list[Turn] | None
    reason: str | None
    raw_chosen: str
    raw_reject: str


def _row_of(cells: Cells, transcripts: bool) -> _Row:
    raw = prompt_of(cells, transcripts=False)
    asked = without_last_reply(raw)
    is_split = transcripts and may_be_transcript(cells.get("prompt"))
    text = prompt_text(asked)
    question = question_text(asked) if asked and asked[0].role in SETUP_ROLES else text
    return _Row(cells, prompt_of(cells, transcripts=True) if is_split else raw, text, question)


def _texts_of(prompt: list[Turn], pick: Pick, transcripts: bool) -> _Texts:
    chosen, reject = pick.chosen, pick.reject
    if (
        len(prompt) == 1
        and prompt[0].role == "user"
        and prompt[0].is_plain
        and is_mere_text(chosen)
        and is_mere_text(reject)
    ):
        return _Texts(prompt[0].content, chosen, reject, None, None, None, pick.reason, chosen, reject)
    raw = as_turns(pick.chosen, "assistant", transcripts=False), as_turns(pick.reject, "assistant", transcripts=False)
    sides = (as_dialogues(prompt, pick.chosen, pick.reject) if transcripts else None) or raw
    found, reason = split_conversation(prompt, *sides), pick.reason
    if found is None:
        whole = ([Turn("assistant", prompt_text(side))] for side in sides)
        found, reason = Conversation(prompt, *whole), reason or "different_prompts"
    texts = prompt_text(found.prompt), reply_text(found.chosen), reply_text(found.reject)
    turns = _unless_plain(found.prompt), _unless_plain(found.chosen), _unless_plain(found.reject)
    return _Texts(*texts, *turns, reason, prompt_text(raw[0]), prompt_text(raw[1]))


def _unless_plain(turns: list[Turn]) -> list[Turn] | None:
    return None if not turns or (len(turns) == 1 and turns[0].is_plain) else turns


def _batch_of_pairs(pairs: list[tuple[_Row, Pick, _Texts]]) -> pa.RecordBatch:
    columns: dict[str, Any] = {}
    for records in zip(*pairs, strict=True):
        columns |= zip(records[0]._fields, zip(*records, strict=True), strict=True)
    rows = columns["cells"]
    columns["source_row"] = [cells["row"] for cells in rows]
    for role in rows[0].keys() & OPTIONAL:
        columns[OPTIONAL[role][0]] = [OPTIONAL[role][1](cells.get(role)) for cells in rows]
    raw = (pa.array(columns[name], TEXT) for name in ("raw_prompt", "raw_chosen", "raw_reject", "raw_question"))
    return _batch(columns | identify(*raw))


def _batch(columns: dict[str, Any]) -> pa.RecordBatch:
    count = len(columns["source_row"])
    arrays = [pa.array(columns[f.name], f.type) if f.name in columns else pa.nulls(count, f.type) for f in PAIR_SCHEMA]
    batch = pa.record_batch(arrays, PAIR_SCHEMA)
    for name in TEXTS:
        if (sizes := pc.binary_length(batch[name]).to_numpy()).max() > MAX_TEXT_BYTES:
            row = columns["source_row"][sizes.argmax()]
            raise Unreadable(
                f"the {name} text of row {row} (from 0) has over {MAX_TEXT_BYTES:,} bytes. Remove that row"
            )
    return batch
