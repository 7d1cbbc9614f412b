import json
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from rm_pipeline import compute_rewards, guarded_rewards, trl_reward
from rm_pipeline.models.embedder import Embedder
from rm_pipeline.rewards import api
from rm_pipeline.rewards.queries import completion_of
from rm_pipeline_tests.support import invoke, load_script, tiny_config

TEXT, KEYWORDS = "<think>想一想</think>:北京是中国的首都。", ["中国的首都", "北京"]
PROMPT = "<|im_start|>user\nWhere is the capital?<|im_end|>\n<|im_start|>assistant\n"
REWARDS = {"rules": compute_rewards, "guarded": guarded_rewards}


def adapter(name):
    """Loaded by path, as the trainers do."""
    return load_script(Path(invoke("path", name).strip()))


@pytest.mark.parametrize("conversational", [False, True])
def test_trls_grpo_trainer_steps_and_logs_the_parts(tokenizer, conversational):
    from datasets import Dataset
    from transformers import AutoTokenizer, LlamaForCausalLM
    from trl import GRPOConfig, GRPOTrainer

    prompt = [{"role": "user", "content": "你好"}] if conversational else "你好"
    rows = Dataset.from_list([{"prompt": prompt, "keywords": ["问候"], "min_len": 40}] * 4)
    sizes = {"num_generations": 4, "per_device_train_batch_size": 4, "max_completion_length": 8, "max_steps": 2}
    options = GRPOConfig(
        "trainer", **sizes, logging_steps=1, use_cpu=True, bf16=False, report_to=[], save_strategy="no"
    )
    trainer = GRPOTrainer(
        LlamaForCausalLM(tiny_config()),
        reward_funcs=[trl_reward("guarded"), trl_reward("rules"), compute_rewards],
        args=options,
        train_dataset=rows,
        processing_class=AutoTokenizer.from_pretrained(tokenizer),
    )
    assert trainer.train().global_step == 2
    logged = trainer.state.log_history[0]
    assert logged["grad_norm"] > 0
    assert logged["rewards/rules_reward/mean"] == pytest.approx(logged["rewards/compute_rewards/mean"])
    parts = [logged[f"rewards/guarded_reward/{part}"] for part in ("length", "format", "keyword", "language")]
    assert sum(parts) / 4 == pytest.approx(logged["rewards/guarded_reward/mean"], abs=1e-5)


def test_threads_and_pickled_copies_share_one_model(monkeypatch):
    expected = guarded_rewards([TEXT], 5, keywords=[KEYWORDS])
    [loaded] = [embedder._model for key, embedder in api._embedders.items() if key[1] == "auto"]
    loads = []
    monkeypatch.setattr(api, "_embedders", {})
    monkeypatch.setattr(Embedder, "_load", lambda self: loads.append(self) or loaded)

    pickled = pickle.dumps(trl_reward(min_len=5))
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda _: pickle.loads(pickled)(completions=[TEXT], keywords=[KEYWORDS]), range(16)))
    assert (results, len(loads)) == ([expected] * 16, 1)


@pytest.mark.parametrize(("function", "name"), [("compute_score", "rules"), ("guarded_score", "guarded")])
def test_verl(function, name):
    score = getattr(adapter("verl"), function)
    [expected] = REWARDS[name]([TEXT], 5, keywords=[KEYWORDS])
    single = score(
        data_source="x", solution_str=TEXT, ground_truth="other", extra_info={"keywords": KEYWORDS}, min_len=5
    )
    assert (single["score"], single["format_reward"]) == (expected, 2)
    batch = score(data_sources=["x"], solution_strs=[TEXT], ground_truths=[KEYWORDS], extra_infos=[{"min_len": 5}])
    assert batch == [single]


@pytest.mark.parametrize("name", REWARDS)
def test_openrlhf(name):
    labels = [KEYWORDS, json.dumps(KEYWORDS), "，".join(KEYWORDS), {"keywords": KEYWORDS}, None]
    found = adapter(f"openrlhf-{name}").reward_func([f"{PROMPT}{TEXT}<|im_end|>"] * 5, [PROMPT] * 5, labels)
    assert found["rewards"].tolist() == pytest.approx(REWARDS[name]([TEXT] * 5, keywords=[KEYWORDS] * 4 + [[]]))
    assert {tensor.shape for tensor in (found["scores"], *found["extra_logs"].values())} == {(5,)}


@pytest.mark.parametrize(
    ("query", "prompt", "expected"),
    [
        ("<s> User:  hi\nBot: hello</s><pad><pad>", "User: hi Bot:", "hello"),
        ("say a, say b", "say", " a, say b"),
        ("already hi bare", "hi", "already hi bare"),
        ("hi", "hi", ""),
        ("1 < 2 <b>", None, "1 < 2 <b>"),
    ],
)
def test_the_prompt_and_end_tokens_are_removed(query, prompt, expected):
    assert completion_of(query, prompt) == expected


def test_adapters_read_the_environment_and_import_no_dagster(monkeypatch):
    monkeypatch.setenv("RM_PIPELINE_MIN_LEN", "1")
    code = (
        "import sys, rm_pipeline.trainers.openrlhf_guarded, rm_pipeline.trainers.verl_reward as verl;"
        "print(verl.guarded_score(solution_str='ok')['length_reward'], 'dagster' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "2.0 False\n"
