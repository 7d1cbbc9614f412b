"""Takes a completion apart into its thinking and its answer, in each form that trainers hand one over."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from rm_pipeline.rewards.formula import THINK_CLOSE, THINK_OPEN

# A tag in inline code is only being talked about.
QUOTED_TAG = re.compile(r"(?<!`)`<(/?(?:think|answer))>`(?!`)")
ANSWER_OPEN, ANSWER_CLOSE = "<answer>", "</answer>"
RESULT_OPEN, RESULT_CLOSE = "<tool_response>", "</tool_response>"
CALL_CLOSE = "</tool_call>"
# What stands between a tool's result and the next turn, with or without its special tokens.
NEXT_TURN = re.compile(r"(?:\s|<\|\w{1,20}\|>)*+(?:assistant\n)?")


class Parts(NamedTuple):
    # Of the last turn that has any, and whether it stood in a whole block.
    thinking: str
    has_block: bool
    answer: str
    # All else that the policy wrote in its earlier turns.
    earlier: list[str]


def as_inline_text(messages: Sequence[Mapping[str, Any]]) -> str:
    """The turns since the user last spoke, as a template with <think> tags would show them."""
    asked = [place for place, message in enumerate(messages) if message.get("role") == "user"]
    replies = [place for place, message in enumerate(messages) if message.get("role", "assistant") == "assistant"]
    start = max((place for place in asked if place < replies[-1]), default=-1)
    turns = [_inline(messages[place]) for place in replies if place > start]
    return f"{CALL_CLOSE}{RESULT_OPEN}{RESULT_CLOSE}".join(turns)


def content_of(message: Mapping[str, Any]) -> str:
    content = message.get("content") or ""
    return content if isinstance(content, str) else "".join(part.get("text") or "" for part in content)


def parts_of(text: str, delimiter: str, *, is_prefilled: bool) -> Parts | None:
    """None if a tag is repeated, reversed or unclosed."""
    text = QUOTED_TAG.sub(r"`[\1]`", text) if "`<" in text else text
    if is_prefilled and not text.lstrip().startswith(THINK_OPEN):
        text = THINK_OPEN + text
    thinking, has_block, answer = "", False, ""
    earlier: list[str] = []
    for turn in _turns(text):
        own, closed, rest = turn.rpartition(THINK_CLOSE)
        if THINK_OPEN in rest or THINK_CLOSE in own or own.count(THINK_OPEN) > 1:
            return None
        earlier += filter(None, [answer, thinking if closed else ""])
        if closed:
            thinking, has_block = own.replace(THINK_OPEN, ""), any(map(str.isalnum, own.partition(THINK_OPEN)[2]))
        answer = _after_delimiter(rest, delimiter) if closed else rest
    if ANSWER_OPEN in answer or ANSWER_CLOSE in answer:
        before, _, inside = answer.partition(ANSWER_OPEN)
        answer, closed, after = inside.partition(ANSWER_CLOSE)
        if not closed or any(tag in before + answer + after for tag in (ANSWER_OPEN, ANSWER_CLOSE)):
            return None
        earlier += filter(str.strip, [before, after])
    return Parts(thinking, has_block, answer.strip(), earlier)


def _turns(text: str) -> list[str]:
    """Without what the tools said. Their results count as such only after a call."""
    if RESULT_CLOSE not in text or CALL_CLOSE not in text:
        return [text]
    *stretches, last = text.split(RESULT_CLOSE)
    turns = [stretch.partition(RESULT_OPEN)[0] for stretch in stretches] + [last]
    turns[1:] = [NEXT_TURN.sub("", turn, count=1) for turn in turns[1:]]
    return turns


def _inline(message: Mapping[str, Any]) -> str:
    reasoning = next(filter(None, map(message.get, ("reasoning_content", "reasoning", "thinking"))), "")
    calls = (
        json.dumps(call.get("function", call), ensure_ascii=False, default=str)
        for call in message.get("tool_calls") or ()
    )
    text = content_of(message) + "".join(f"<tool_call>{call}{CALL_CLOSE}" for call in calls)
    return f"{THINK_OPEN}{reasoning}{THINK_CLOSE}\n{text}" if reasoning else text


def _after_delimiter(rest: str, delimiter: str) -> str:
    custom = delimiter.removeprefix(THINK_CLOSE).strip()
    rest = rest.lstrip()
    return next((rest.removeprefix(mark) for mark in (custom, ":", "：") if mark and rest.startswith(mark)), rest)
