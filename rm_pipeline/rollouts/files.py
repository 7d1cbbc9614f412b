"""Reads a file of texts, or of rollouts with their prompts."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from rm_pipeline.reading.batches import OPTIONAL
from rm_pipeline.reading.cells import MAX_TEXT_BYTES, Unreadable, as_text, decoded, is_blank, tidy_name
from rm_pipeline.reading.formats import read_rows
from rm_pipeline.reading.messages import messages_in, role_of
from rm_pipeline.reading.pairs import named_errors
from rm_pipeline.reading.rows import Rows
from rm_pipeline.reading.text_files import BARE_VALUE
from rm_pipeline.reading.turns import as_json
from rm_pipeline.reading.vocabulary import NAMES, words

REPLY_NAMES = words(
    "completion completions response responses rollout rollouts generation generations output outputs reply replies",
    "answer text messages 回答 回复 输出 文本",
)
LISTS = {name for name in REPLY_NAMES if name.endswith("s")} - {"messages"}


class Rollout(NamedTuple):
    row: int
    # Each a text or chat messages.
    prompt: Any
    reply: Any
    keywords: list[str]
    min_len: float | None
    max_len: float | None
    # Equal for the rollouts that a trainer would compare. None if there is no telling.
    group: str | None


def read_rollouts(path: Path, keys: Mapping[str, str]) -> Iterator[list[Rollout]]:
    """`keys` name the columns of the reply, the prompt and the group, where the user did."""
    with named_errors(path):
        for rows in read_rows(path, [*keys.values(), *REPLY_NAMES], bare_values=True):
            columns = _columns(rows, keys)
            cells = {role: rows.cells(name) for role, name in columns.items()}
            is_list = tidy_name(columns["reply"]) in LISTS or "reply" in keys
            yield [
                rollout
                for number in range(len(rows))
                for rollout in _of_row(
                    rows.start + number, {role: some[number] for role, some in cells.items()}, is_list
                )
            ]


def _columns(rows: Rows, keys: Mapping[str, str]) -> dict[str, str]:
    present = {tidy_name(name): name for name in rows.columns}
    listing = ", ".join(list(rows.columns)[:20])
    candidates = {"reply": (tidy_name(BARE_VALUE), *REPLY_NAMES), "group": ()}
    candidates |= {role: NAMES[role] for role in ("prompt", "keywords", "min_len", "max_len")}
    found: dict[str, str] = {}
    for role, names in candidates.items():
        if role in keys and tidy_name(keys[role]) not in present:
            raise Unreadable(f"it has no column {keys[role]}. Give --{role}-key one of {listing}")
        free = (present[name] for name in ([tidy_name(keys[role])] if role in keys else names) if name in present)
        if name := next((name for name in free if role in keys or name not in found.values()), None):
            found[role] = name
    if tidy_name(found.get("prompt")) == "instruction" and "input" in present:
        found["input"] = present["input"]
    if "reply" not in found:
        raise Unreadable(f"no column of replies is recognised. Give --reply-key one of {listing}")
    return found


def _of_row(row: int, cells: dict[str, Any], may_be_list: bool) -> Iterator[Rollout]:
    value = messages_in(cells["reply"])
    if (
        may_be_list
        and isinstance(listed := decoded(value), list)
        and all(isinstance(item, str | list) for item in listed)
    ):
        value = listed
    is_several = isinstance(value, list) and not any(map(role_of, value))
    options = [OPTIONAL[role][1](cells.get(role)) for role in ("keywords", "min_len", "max_len")]
    given = (
        "\n".join(as_text(cells[role]) for role in ("prompt", "input") if not is_blank(cells[role]))
        if "input" in cells
        else cells.get("prompt")
    )
    for item in value if is_several else [value]:
        asked, reply = _apart(item)
        prompt = asked or (None if is_blank(given) else messages_in(given))
        if len(reply if isinstance(reply, str) else as_json(reply)) > MAX_TEXT_BYTES:
            raise Unreadable(f"row {row} (from 0) has a reply of over {MAX_TEXT_BYTES:,} characters. Remove that row")
        # The replies of one row are a group, even if another step asks the same prompt again.
        group = (
            as_json(cells["group"]) if "group" in cells else f"row {row}" if is_several else prompt and as_json(prompt)
        )
        yield Rollout(row, prompt, reply, options[0], options[1], options[2], group)


def _apart(value: Any) -> tuple[list[dict[str, Any]], Any]:
    """A conversation's turns up to the user's last, and the reply."""
    if not isinstance(value, list | dict):
        return [], as_text(value)
    messages = value if isinstance(value, list) else [value]
    if not all(map(role_of, messages)):
        raise Unreadable("a reply is neither a text nor chat messages. Name another column with --reply-key")
    tidy = [{"content": message.get("value"), **message, "role": role_of(message)} for message in messages]
    start = max((place + 1 for place, message in enumerate(tidy) if message["role"] in ("user", "system")), default=0)
    has_reply = any(message["role"] == "assistant" for message in tidy[start:])
    return tidy[:start], tidy[start:] if has_reply else ""
