"""The text that a server is sent for each side of a pair: a model must see it as it did in training."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

import pyarrow as pa

from rm_pipeline.errors import PipelineError, brief
from rm_pipeline.evaluation.endpoints import Endpoint
from rm_pipeline.evaluation.protocols import PROTOCOLS
from rm_pipeline.models.tokenizer import Tokenizer
from rm_pipeline.pairs.pair_set import SIDES
from rm_pipeline.storage.hashing import text_hashes

SHUFFLE_POOL = 2000

Prompt = tuple[str, list[dict[str, str]] | None]


def resolved_render(endpoint: Endpoint) -> str:
    if endpoint.render == "auto":
        return "eos" if endpoint.protocol == "openrlhf" and endpoint.model_tokenizer else "plain"
    if endpoint.render != "plain" and not endpoint.model_tokenizer:
        raise PipelineError(f"--render {endpoint.render} needs the tokenizer of {endpoint.name}. Give --tokenizer.")
    return endpoint.render


@dataclass(frozen=True)
class Renderer:
    endpoint: Endpoint
    tokenizer: Tokenizer | None
    separator: str

    def texts(self, batch: pa.RecordBatch, view: str, pool: list[Prompt] | None = None) -> list[str]:
        """Chosen and rejected texts, alternating. With a `pool`, each pair gets another pair's prompt."""
        prompts: list[Prompt | None] = [None] * len(batch) if view == "reply_only" else list(_prompts(batch))
        if pool:
            draws = zip(prompts, (text_hashes(batch["prompt"]) % len(pool)).tolist(), strict=True)
            prompts = [pool[draw] if pool[draw] != own else pool[draw - 1] for own, draw in draws]
        replies = zip(*(batch[side].to_pylist() for side in SIDES), strict=True)
        return [self._text(prompt, reply) for prompt, pair in zip(prompts, replies, strict=True) for reply in pair]

    def _text(self, prompt: Prompt | None, reply: str) -> str:
        render = self.endpoint.render
        if render == "chat":
            text, turns = prompt or ("", None)
            return self._chat(
                [*(turns or [{"role": "user", "content": text}]), {"role": "assistant", "content": reply}]
            )
        if render == "plain":
            return (prompt[0] + self.separator + reply).strip() if prompt else reply
        text = prompt[0] + self.separator + reply if prompt and prompt[0] else reply
        text = text.rstrip("\n") if render == "eos" else text
        return text if text.endswith(self._eos) else text + " " * (render == "eos") + self._eos

    def _chat(self, messages: list[dict[str, str]]) -> str:
        assert self.tokenizer
        pretrained = self.tokenizer.pretrained
        try:
            text = pretrained.apply_chat_template(messages, tokenize=False)
        except Exception as error:  # Templates raise what they like.
            raise PipelineError(
                f"The chat template of {self.tokenizer.name} failed: {brief(error, 160)}. Choose another --render."
            ) from None
        return text.removeprefix(self._bos_added_by_server)

    @cached_property
    def _eos(self) -> str:
        assert self.tokenizer
        if not (eos := self.tokenizer.file.eos_token):
            raise PipelineError(f"The tokenizer {self.tokenizer.name} has no EOS token. Use --render plain.")
        return eos

    @cached_property
    def _bos_added_by_server(self) -> str:
        assert self.tokenizer
        pretrained = self.tokenizer.pretrained
        adds_bos = (
            PROTOCOLS[self.endpoint.protocol].adds_bos and pretrained("a").input_ids[0] == pretrained.bos_token_id
        )
        return pretrained.bos_token if adds_bos else ""


def prompt_pool(batches: Iterable[pa.RecordBatch]) -> list[Prompt]:
    pool: dict[str, Prompt] = {}
    for batch in batches:
        pool |= {prompt[0]: prompt for prompt in _prompts(batch) if prompt[0]}
        if len(pool) >= SHUFFLE_POOL:
            break
    if len(pool) < 2:
        raise PipelineError("--prompt-ablation needs at least two different prompts. Run without it.")
    return list(pool.values())


def _prompts(batch: pa.RecordBatch) -> Iterator[Prompt]:
    return zip(batch["prompt"].to_pylist(), batch["turns"].to_pylist(), strict=True)
