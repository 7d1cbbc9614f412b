"""A model is sent the text that it was trained on."""

import json
import random
import shutil
from pathlib import Path

import pytest

from rm_pipeline.serving.scorers import loaded_scorer
from rm_pipeline.serving.server import running
from rm_pipeline.settings import ServerSettings
from rm_pipeline_tests.support import hash_score, invoke, json_of, rows_of, some_pairs, tiny_config, write_pairs

EXPORTS = ["reply_only", "with_prompt", "chat"]
CHAT = "<|im_start|>user\n{prompt}<|im_end|>\n<|im_start|>assistant\n{reply}<|im_end|>"


@pytest.fixture
def run(tokenizer):
    return lambda *flags, **options: invoke(
        "run",
        "--raw",
        "raw",
        "--out",
        "out",
        "--tokenizer",
        tokenizer,
        "--quantile",
        "1",
        "--probe-pairs",
        0,
        *flags,
        **options,
    )


def sent(path="out/http_eval.json"):
    summary = json_of(path)
    return summary["view"], summary["model"]["render"], summary["model"]["text_decided_by"]


def knowing(pattern, pairs, scale=1):
    """Right on four in five of the pairs when they come in its own text, and at chance on any other."""
    known = {
        pattern.format(prompt=prompt, reply=reply): (side == 0) == (number % 5 > 0)
        for number, (prompt, *replies) in enumerate(pairs)
        for side, reply in enumerate(replies)
    }
    return lambda text: scale * (known[text] if text in known else hash_score(text))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("pattern", "scale", "expected"),
    [
        ("{prompt}\n{reply} <|im_end|>", 1, ("with_prompt", "eos", "trial")),
        ("{reply}<|im_end|>", 1000, ("reply_only", "eos_unspaced", "trial")),
        (CHAT, 0.01, ("with_prompt", "chat_eos", "trial")),
        ("none of them", 1, ("reply_only", "eos", "default")),
    ],
)
def test_the_trial_finds_a_servers_text_on_train_pairs_alone_and_only_once(run, serve, pattern, scale, expected):
    write_pairs("raw/a.parquet", pairs := some_pairs(300))
    server = serve(knowing(pattern, pairs, scale))
    run("--server-url", server.url, "--no-score-train")
    assert sent() == expected
    holdout = rows_of("out/training_sets/reply_only/holdout.parquet")
    for row in holdout:
        assert len([text for text in server.data_texts() if row["rejected"] + "<" in text.replace(" <", "<")]) == 1

    server.answered = []
    run("--server-url", server.url, "--no-score-train")
    assert (sent(), len(server.data_texts())) == (expected, 2 * len(holdout))


@pytest.mark.slow
def test_another_checkpoint_at_the_same_url_gets_its_own_trial(run, serve):
    write_pairs("raw/a.parquet", pairs := some_pairs(300))
    server = serve()
    for pattern, view in [("{prompt}\n{reply}", "with_prompt"), ("{reply}", "reply_only")]:
        server.score = knowing(pattern, pairs)
        run("--server-url", server.url)
        assert sent() == (view, "plain", "trial")


@pytest.mark.slow
def test_a_flag_beats_the_file_which_beats_the_trial(run, serve, tokenizer):
    write_pairs("raw/a.parquet", pairs := some_pairs(100))
    run("--until", "training_sets", "--sep", "答：")
    shutil.copytree(tokenizer, "checkpoint")
    shutil.copy("out/training_sets/with_prompt/rm_pipeline.json", "checkpoint")
    url = f"{serve(knowing('{reply}', pairs)).url},model_tokenizer=checkpoint"

    run("--server-url", url)
    assert sent() == ("with_prompt", "eos_unspaced", "rm_pipeline.json")
    assert json_of("out/http_eval.json")["sent_sample"][0] == "question a0答：good a0<|im_end|>"
    assert "trained on another text" in run("--server-url", url, "--view", "reply_only", "--render", "eos")
    assert sent() == ("reply_only", "eos", "flag")


@pytest.mark.parametrize(
    ("config", "pad", "render", "expected"),
    [
        ({}, "<|im_end|>", "eos_unspaced", "qa"),
        ({"value_head_prefix": "score"}, "<|im_end|>", "eos_unspaced", "qa <|im_end|>"),
        ({"value_head_prefix": "score"}, "<|endoftext|>", "chat", CHAT.format(prompt="q", reply="a")),
        ({}, "<|endoftext|>", "chat", CHAT.format(prompt="q", reply="a") + "\n"),
    ],
)
def test_an_exports_file_is_read_for_the_trainer_and_server_at_hand(serve, tokenizer, config, pad, render, expected):
    from transformers import AutoTokenizer

    AutoTokenizer.from_pretrained(tokenizer, pad_token=pad).save_pretrained("checkpoint")
    tiny_config(**config).save_pretrained("checkpoint")
    text = {"view": "with_prompt", "render": render, "separator": ""}
    Path("checkpoint/rm_pipeline.json").write_text(json.dumps(text), encoding="utf-8-sig")
    write_pairs("pairs.parquet", [("q", "a", "b")])
    flags = ["eval", "--server_url", serve().url, "--data_path", "pairs.parquet", "--model-tokenizer", "checkpoint"]
    invoke(*flags, "--render", "auto")
    assert json_of("rm_http_eval.json")["sent_sample"][0] == expected

    Path("checkpoint/rm_pipeline.json").write_text('{"view": "both"}')
    assert "Cannot use checkpoint/rm_pipeline.json (view: " in invoke(*flags, "--render", "auto", expect=1)


def noisy_pairs(count):
    """Replies in which some words tend to be better, so that a small model learns a part and memorises a part."""
    generator = random.Random(0)
    words = [
        "first", "because", "answer", "example", "result", "check", "return", "value", "list", "step", "因为", "所以",
        "首先", "可以", "问题", "结果", "需要", "方法", "没有", "不是",
    ]  # fmt: skip

    def reply(lean):
        return " ".join(generator.choices(words, [1 + lean * (n % 2) for n in range(len(words))], k=8))

    return [(f"{reply(0)} {number}?", reply(0.8), reply(0)) for number in range(count)]


@pytest.mark.slow
@pytest.mark.parametrize("pad", ["<|endoftext|>", "<|im_end|>"])
@pytest.mark.parametrize("export", EXPORTS)
def test_a_model_trained_by_trl_gets_trls_own_holdout_accuracy(run, tokenizer, export, pad):
    import datasets
    import torch
    from tokenizers import processors
    from transformers import AutoTokenizer, LlamaForSequenceClassification
    from trl import RewardConfig, RewardTrainer

    write_pairs("raw/a.parquet", noisy_pairs(800))
    flags = ["--export", export, "--holdout", "0.2", "--no-score-train"]
    run(*flags, "--until", "training_sets")
    sets = datasets.load_dataset("out/training_sets", export, cache_dir="datasets")
    # With a BOS that the chat template lacks, so that TRL tokenizes chat and plain text differently.
    processing = AutoTokenizer.from_pretrained(tokenizer, pad_token=pad)
    processing.add_special_tokens({"bos_token": "<s>"})
    bos = [("<s>", processing.bos_token_id)]
    processing.backend_tokenizer.post_processor = processors.TemplateProcessing("<s> $A", None, bos)
    torch.manual_seed(0)
    model = LlamaForSequenceClassification(tiny_config(vocab_size=len(processing)))
    options = RewardConfig(
        "trainer",
        learning_rate=5e-3,
        num_train_epochs=3,
        per_device_eval_batch_size=1,
        use_cpu=True,
        bf16=False,
        report_to=[],
        save_strategy="no",
        gradient_checkpointing=False,
    )
    trainer = RewardTrainer(
        model, options, train_dataset=sets["train"], eval_dataset=sets["holdout"], processing_class=processing
    )
    trainer.train()
    expected = trainer.evaluate()
    trainer.save_model("checkpoint")

    def assert_as_in_trl(path, decided_by):
        found = json_of(path)
        assert found["model"]["text_decided_by"] in decided_by
        assert found["headline"]["accuracy"] == pytest.approx(expected["eval_accuracy"])
        assert found["headline"]["mean_delta"] == pytest.approx(expected["eval_margin"], abs=1e-4)

    holdout = f"out/training_sets/{export}/holdout.parquet"
    for decided_by in (["trial"], ["rm_pipeline.json"]):
        run(*flags, "--server-url", "model:checkpoint")
        assert_as_in_trl("out/http_eval.json", decided_by)
        invoke("eval", "--server_url", "model:checkpoint", "--data_path", holdout)
        assert_as_in_trl("rm_http_eval.json", decided_by)
        with loaded_scorer("checkpoint", ServerSettings()) as scorer, running(scorer, ServerSettings()) as url:
            run(*flags, "--server-url", url)
        assert_as_in_trl("out/http_eval.json", decided_by)
        shutil.copy(f"out/training_sets/{export}/rm_pipeline.json", "checkpoint")
