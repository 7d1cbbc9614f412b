"""What a policy ends up writing under each reward: real GRPO on a tiny model that knows only the data's replies."""

import copy
import os
import time
from collections import Counter
from typing import Any

import numpy as np
import pyarrow as pa

from rm_pipeline import compute_rewards, guarded_rewards, trl_reward
from rm_pipeline.rewards.formula import Sample, count_han
from rm_pipeline.rewards.guarded import read
from rm_pipeline.rewards.substance import measure
from rm_pipeline.settings import RuleSettings

SECONDS = float(os.environ.get("BENCHMARK_GRPO_SECONDS", 180))
PROMPT_CHARACTERS, ANSWER_CHARACTERS, COMPLETION_TOKENS = 12, 40, 128
VOCABULARY = 1500


def grpo(table: pa.Table, tokenizer: str) -> None:
    """The model first learns short Chinese answers in the format, so that it has to find a way to make them longer."""
    import torch

    torch.manual_seed(0)
    rows = [row for row in table.to_pylist() if 2 * count_han(row["chosen"]) > len(row["chosen"])]
    prompts = [f"{row['chosen_prompt'].strip()[:PROMPT_CHARACTERS]}\n" for row in rows]
    sentences = [(p, s) for p, row in zip(prompts, rows, strict=True) for s in row["chosen"].split("。")]
    texts = [
        f"{p}<think>想一想</think>:{s.strip()}。"
        for p, s in sentences
        if 8 < len(s) < ANSWER_CHARACTERS and "\n" not in s
    ]
    characters = _character_tokenizer(texts)
    taught = _taught(characters, texts)

    print("| Trained under | Steps | Formula | Guarded | Characters | Repeated | Junk | A typical answer |")
    _describe("Nothing", 0, taught, characters, prompts)
    for name in ("rules", "guarded"):
        policy = copy.deepcopy(taught)
        _describe(name, _reinforce(policy, characters, prompts, name), policy, characters, prompts)


def _character_tokenizer(texts: list[str]) -> Any:
    from tokenizers import Tokenizer, decoders, models
    from transformers import PreTrainedTokenizerFast

    common = [character for character, _ in Counter("".join(texts)).most_common(VOCABULARY)]
    backend = Tokenizer(models.BPE({token: n for n, token in enumerate(["<pad>", "<eos>", *common])}, []))
    backend.decoder = decoders.Fuse()
    backend.add_tokens(["<think>", "</think>"])
    return PreTrainedTokenizerFast(tokenizer_object=backend, pad_token="<pad>", eos_token="<eos>")


def _taught(tokenizer: Any, texts: list[str]) -> Any:
    import torch
    from transformers import LlamaConfig, LlamaForCausalLM

    sizes = {"hidden_size": 128, "intermediate_size": 256, "num_hidden_layers": 2, "num_attention_heads": 4}
    tokens = {"pad_token_id": 0, "bos_token_id": None, "eos_token_id": 1, "tie_word_embeddings": True}
    model = LlamaForCausalLM(LlamaConfig(vocab_size=len(tokenizer), **sizes, **tokens))
    optimizer, draws = torch.optim.AdamW(model.parameters(), 3e-3), np.random.default_rng(0)
    deadline = time.monotonic() + SECONDS / 2
    while time.monotonic() < deadline:
        batch = tokenizer(
            [texts[n] + "<eos>" for n in draws.integers(len(texts), size=32)], padding=True, return_tensors="pt"
        )
        ids = batch["input_ids"]
        model(input_ids=ids, labels=ids.masked_fill(ids == 0, -100)).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    return model


def _reinforce(model: Any, tokenizer: Any, prompts: list[str], reward: str) -> int:
    from datasets import Dataset
    from transformers import PrinterCallback, TrainerCallback
    from trl import GRPOConfig, GRPOTrainer

    deadline = time.monotonic() + SECONDS

    class InTime(TrainerCallback):
        def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
            control.should_training_stop = time.monotonic() > deadline

    options = GRPOConfig(
        "grpo",
        **{"num_generations": 8, "per_device_train_batch_size": 16, "max_completion_length": COMPLETION_TOKENS},
        **{
            "learning_rate": 1e-3,
            "lr_scheduler_type": "constant",
            "max_steps": 100_000,
            "activation_checkpointing": False,
        },
        **{"use_cpu": True, "bf16": False, "report_to": [], "save_strategy": "no", "disable_tqdm": True},
    )
    rows = Dataset.from_dict({"prompt": prompts})
    trainer = GRPOTrainer(model, trl_reward(reward), options, rows, processing_class=tokenizer, callbacks=[InTime()])
    trainer.remove_callback(PrinterCallback)
    return trainer.train().global_step


def _describe(name: str, steps: int, model: Any, tokenizer: Any, prompts: list[str]) -> None:
    asked = tokenizer(
        prompts[:200], padding=True, padding_side="left", return_tensors="pt", return_token_type_ids=False
    )
    written = model.eval().generate(**asked, do_sample=True, top_k=0, max_new_tokens=COMPLETION_TOKENS)
    texts = tokenizer.batch_decode(written[:, asked["input_ids"].shape[1] :], skip_special_tokens=True)
    answers = [text.rpartition("</think>:")[2] for text in texts]
    formula, guarded = compute_rewards(texts), guarded_rewards(texts)
    repeated = np.mean([found.repeated / max(1, found.units) for found in map(measure, answers)])
    junk = np.mean([read(Sample(text, [], 0, 0, []), RuleSettings()).junk is not None for text in texts])
    typical = answers[np.argsort(guarded)[len(texts) // 2]]
    cells = f"{np.mean(formula):.2f} | {np.mean(guarded):.2f} | {np.mean(list(map(len, answers))):.0f}"
    print(f"| {name} | {steps} | {cells} | {repeated:.0%} | {junk:.0%} | {typical!r} |", flush=True)
