"""Saves models of a real shape with random weights, which take as long to run as trained ones."""

from functools import cache
from pathlib import Path
from typing import Any

import torch
from sentence_transformers import SentenceTransformer
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, trainers
from transformers import BertConfig, BertModel, PreTrainedTokenizerFast, Qwen2Config, Qwen2ForSequenceClassification

from benchmarks.gpu.sizes import Size
from benchmarks.gpu.texts import sample_replies

PAD = "<|endoftext|>"
VOCABULARY = 4000
SERVED_TOKENS, EMBEDDED_TOKENS = 2048, 128


def save_reward_model(folder: Path, size: Size, device: str) -> str:
    tokenizer = _tokenizer(SERVED_TOKENS)
    config = Qwen2Config(**size.decoder, num_labels=1, pad_token_id=tokenizer.pad_token_id)
    torch.manual_seed(0)
    with torch.device(device):
        model = Qwen2ForSequenceClassification(config)
    model.to(getattr(torch, size.dtypes[0])).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


def save_embedder(folder: Path, size: Size) -> str:
    torch.manual_seed(0)
    model = BertModel(BertConfig(**size.encoder))
    # These are the same in every text. At full size they make all texts alike, and every keyword reward the best.
    model.embeddings.position_embeddings.weight.data *= 0.1
    model.embeddings.token_type_embeddings.weight.data *= 0.1
    model.save_pretrained(encoder := folder / "encoder")
    _tokenizer(EMBEDDED_TOKENS).save_pretrained(encoder)
    # sentence-transformers adds mean pooling to a bare encoder.
    SentenceTransformer(str(encoder), device="cpu", local_files_only=True).save(
        str(embedder := folder / "embedder"), create_model_card=False
    )
    return str(embedder)


def _tokenizer(max_length: int) -> Any:
    return PreTrainedTokenizerFast(tokenizer_object=_trained_bpe(), pad_token=PAD, model_max_length=max_length)


@cache
def _trained_bpe() -> Tokenizer:
    backend = Tokenizer(models.BPE())
    backend.normalizer = normalizers.NFC()
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=VOCABULARY,
        special_tokens=[PAD],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    backend.train_from_iterator(sample_replies(), trainer)
    return backend
