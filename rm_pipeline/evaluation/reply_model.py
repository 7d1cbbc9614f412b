"""A reward model that scores replies one by one, each sent in the text that the model was trained on."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from rm_pipeline.errors import PipelineError
from rm_pipeline.evaluation.connection import Connection, connected
from rm_pipeline.evaluation.endpoints import parse_endpoints
from rm_pipeline.evaluation.text.choice import TextChoice, TextDefaults
from rm_pipeline.reading.cells import Unreadable
from rm_pipeline.reading.conversations import without_last_reply
from rm_pipeline.reading.messages import as_turns
from rm_pipeline.reading.turns import Turn
from rm_pipeline.rewards.formula import THINK_CLOSE, THINK_OPEN
from rm_pipeline.rewards.queries import SPECIAL_TOKEN
from rm_pipeline.settings import DEFAULT_SEPARATOR, EndpointSettings, ServerSettings

# There are no pairs to hold a trial on.
FOR_REPLIES = TextDefaults("with_prompt", DEFAULT_SEPARATOR, (DEFAULT_SEPARATOR,), False)


@dataclass(frozen=True)
class ReplyModel:
    connection: Connection
    choice: TextChoice

    @property
    def name(self) -> str:
        endpoint = self.connection.client.endpoint
        return endpoint.model or endpoint.shown_url

    def score(self, prompts: Sequence[Any], replies: Sequence[Any]) -> np.ndarray:
        """Each is a text or chat messages, and a prompt may be None. A text that the model refuses gets NaN."""
        form = self.choice.form
        if (
            form.view == "with_prompt"
            and self.choice.decided_by != "default"
            and any(prompt is None for prompt in prompts)
        ):
            raise PipelineError(
                f"{self.name} reads the prompt with each reply, and none was given. Pass the prompts, or put "
                ",view=reply_only after the model."
            )
        try:
            rows = zip(map(_prompt_turns, prompts), map(_reply_turns, replies), strict=True)
            texts = [self.connection.renderer.text(prompt, reply, form) for prompt, reply in rows]
        except Unreadable as error:
            raise PipelineError(f"A prompt or a reply cannot be sent to {self.name}: {error}.") from None
        return self.connection.score(texts, form)


@contextmanager
def reply_model(named: str, flag: str, serving: ServerSettings) -> Iterator[ReplyModel]:
    """`named` is what `flag` was given, in the form of --server-url."""
    try:
        [endpoint] = parse_endpoints(EndpointSettings(server_url=[named]), None)
    except PipelineError as error:
        raise PipelineError(str(error).replace("--server-url number 1", flag).replace("--server-url", flag)) from None
    with tempfile.TemporaryDirectory() as cache, connected(endpoint, serving, FOR_REPLIES, Path(cache)) as connection:
        choice = connection.options.without_trial()
        connection.renderer.check(choice.form)
        yield ReplyModel(connection, choice)


def _prompt_turns(prompt: Any) -> list[Turn]:
    """A trainer may hand it over in the policy's chat template, which is not the reward model's."""
    turns = without_last_reply(as_turns(prompt, "user", transcripts=True))
    return [turn._replace(content=SPECIAL_TOKEN.sub("", turn.content).strip()) for turn in turns]


def _reply_turns(reply: Any) -> list[Turn]:
    if isinstance(reply, str):
        is_prefilled = THINK_CLOSE in reply and THINK_OPEN not in reply
        return [Turn("assistant", THINK_OPEN + reply if is_prefilled else reply)]
    return as_turns(reply, "assistant", transcripts=False)
