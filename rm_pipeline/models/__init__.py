"""Pretrained parts: where they are, the device they run on, the tokenizer and the embedder."""
