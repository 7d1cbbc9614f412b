"""Messages and transcripts as turns, and where the prompt ends and the replies begin."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from rm_pipeline.errors import brief
from rm_pipeline.reading.columns import Unreadable

ROLES = {"human": "user", "prompter": "user", "gpt": "assistant", "bot": "assistant", "model": "assistant"}
# Arrow's regex engine reads this one too.
TRANSCRIPT_START = (
    r"^\s*(?:(?:Human|User|System):|<\|im_start\|>(?:system|user)\s"
    r"|(?:<\|begin_of_text\|>)?<\|start_header_id\|>(?:system|user))"
)
_TRANSCRIPT_START = re.compile(TRANSCRIPT_START)
_LABEL = re.compile(r"(?m:^) ?(Human|User|Assistant|System):")
_HEADER = re.compile(r"(?:<\|im_start\|>|<\|start_header_id\|>)(\w+)(?:<\|end_header_id\|>|\s|$)")


class Turn(NamedTuple):
    role: str
    content: str


def as_text(value: Any) -> str:
    if isinstance(value, str):
        return value
    if value is None or value != value:
        return ""
    if isinstance(value, bytes):
        return value.decode()
    if isinstance(value, list | dict):
        raise Unreadable(
            f"it holds {brief(value, 80)} where a text or chat messages should be. Correct it, or use --columns"
        )
    return str(value).lower() if isinstance(value, bool) else str(value)


def as_turns(value: Any, default_role: str, *, transcripts: bool) -> list[Turn]:
    """A text, a transcript, a message or a list of messages."""
    if isinstance(value, dict | list):
        return [_turn(message) for message in (value if isinstance(value, list) else [value])]
    text = as_text(value)
    return (parse_transcript(text) if transcripts else None) or [Turn(default_role, text)]


def parse_transcript(text: str) -> list[Turn] | None:
    if not (start := _TRANSCRIPT_START.match(text)):
        return None
    _, *parts = (_LABEL if start[0].endswith(":") else _HEADER).split(text.lstrip())
    turns = [Turn(_role(role), content.strip()) for role, content in zip(parts[::2], parts[1::2], strict=True)]
    # "System: Ubuntu" at the start of a question is no transcript.
    return turns if len(turns) > 1 or not start[0].endswith(":") else None


def split_replies(chosen: list[Turn], reject: list[Turn]) -> tuple[list[Turn], str, str] | None:
    """The turns that both sides share, and what each goes on to say. None if they answer different prompts."""
    if len(chosen) < 2 and len(reject) < 2 and all(turn.role == "assistant" for turn in chosen + reject):
        return [], _reply(chosen), _reply(reject)
    sides = [
        side if side and side[-1].role == "assistant" else [*side, Turn("assistant", "")] for side in (chosen, reject)
    ]
    context = max(sides, key=len)[:-1]
    first, second = (side if len(side) > 1 else context + side for side in sides)
    shared = 0
    while shared < min(len(first), len(second)) - 1 and first[shared] == second[shared]:
        shared += 1
    while shared and not first[shared].role == second[shared].role == "assistant":
        shared -= 1
    if not first[shared].role == second[shared].role == "assistant":
        return None
    return first[:shared], _reply(first[shared:]), _reply(second[shared:])


def prompt_text(turns: Sequence[Turn]) -> str:
    return turns[0].content if len(turns) == 1 else _labelled(turns)


def question_text(turns: Sequence[Turn]) -> str:
    return prompt_text([turn for turn in turns if turn.role != "system"])


def _reply(turns: list[Turn]) -> str:
    return (
        "\n\n".join([turns[0].content, _labelled(turns[1:])]) if len(turns) > 1 else turns[0].content if turns else ""
    )


def _labelled(turns: Sequence[Turn]) -> str:
    return "\n\n".join(f"{role.capitalize()}: {content}" for role, content in turns)


def _role(name: str) -> str:
    return ROLES.get(name.lower(), name.lower())


def _turn(message: Any) -> Turn:
    fields = {name.lower(): value for name, value in message.items()} if isinstance(message, dict) else {}
    role = fields.get("role") or fields.get("from")
    if not isinstance(role, str) or not fields.keys() & {"content", "value", "text"}:
        raise Unreadable(
            f"it holds {brief(message, 80)} where a chat message should be. Give each message a role and a content"
        )
    content = next((fields[name] for name in ("content", "value", "text") if fields.get(name) is not None), None)
    if isinstance(content, list):
        content = "".join(
            as_text(part.get("text") or part.get("value") if isinstance(part, dict) else part) for part in content
        )
    return Turn(_role(role), as_text(content))
