"""What a server's length limit does to the texts that it is sent."""

from collections.abc import Callable, Iterable
from pathlib import Path

from rm_pipeline.evaluation.summary import Truncation
from rm_pipeline.models.token_counter import TokenCounter
from rm_pipeline.models.tokenizer import Tokenizer
from rm_pipeline.models.truncation import are_same_when_cut
from rm_pipeline.storage.hashing import text_key
from rm_pipeline.storage.score_cache import ScoreCache, open_scores


def count_truncation(
    texts: Callable[[], Iterable[list[str]]], tokenizer: Tokenizer, limit: int, cache: Path
) -> Truncation:
    """`texts` gives batches of alternating chosen and rejected texts."""
    with open_scores(cache, f"token-counts-{tokenizer.file.identity}") as saved:

        def count(counter: TokenCounter) -> Truncation:
            over = same = 0
            for batch in texts():
                long = _over_limit(batch, limit, counter, saved)
                over += sum(text in long for text in batch)
                for chosen, rejected in zip(batch[::2], batch[1::2], strict=True):
                    if chosen in long or rejected in long:
                        same += are_same_when_cut(counter, chosen, rejected, limit)
            return Truncation(limit=limit, tokenizer=tokenizer.name, texts_over_limit=over, pairs_cut_to_same_text=same)

        # A token has at least one byte, so with short texts the fast engine would be loaded for nothing.
        has_long = any(len(text.encode()) >= limit for batch in texts() for text in batch)
        return tokenizer.count_with(count, fast=has_long, undo=saved.clear)


def _over_limit(texts: list[str], limit: int, counter: TokenCounter, saved: ScoreCache) -> set[str]:
    keys = {text: text_key(text) for text in texts if len(text.encode()) >= limit}
    counts = saved.get(list(keys.values()))
    if new := [text for text, key in keys.items() if key not in counts]:
        fresh = {keys[text]: count for text, count in zip(new, counter.count(new).tolist(), strict=True)}
        saved.put(fresh.items())
        counts |= fresh
    return {text for text, key in keys.items() if counts[key] > limit}
