"""What a server's length limit does to the texts that it is sent."""

from collections.abc import Iterable
from functools import partial
from pathlib import Path

from rm_pipeline.models.token_counter import EnginesDisagree, shared_counter
from rm_pipeline.models.tokenizer import Tokenizer
from rm_pipeline.storage.hashing import text_key
from rm_pipeline.storage.score_cache import open_scores
from rm_pipeline.storage.workspace import Facts


def count_truncation(texts: Iterable[list[str]], tokenizer: Tokenizer, limit: int, cache: Path) -> Facts:
    """From batches of alternating chosen and rejected texts."""
    over = same = 0
    counter, fast = partial(shared_counter, tokenizer.file.path, tokenizer.file.identity), True
    with open_scores(cache, f"token-counts-{tokenizer.file.identity}") as saved:
        for batch in texts:
            # A token has at least one byte.
            keys = {text: text_key(text) for text in batch if len(text.encode()) >= limit}
            counts = saved.get(list(keys.values()))
            if new := [text for text, key in keys.items() if key not in counts]:
                try:
                    found = counter(fast).count(new)
                except EnginesDisagree:
                    found = counter(fast := False).count(new)
                counts |= (fresh := dict(zip(map(keys.__getitem__, new), found.tolist(), strict=True)))
                saved.put(fresh.items())
            long = {text for text, key in keys.items() if counts[key] > limit}
            over += sum(text in long for text in batch)
            for pair in zip(batch[::2], batch[1::2], strict=True):
                if long.intersection(pair) and pair[0] != pair[1] and pair[0][: limit // 4] == pair[1][: limit // 4]:
                    first, second = counter(fast).encode(list(pair))
                    same += first.ids[:limit] == second.ids[:limit]
    return {"limit": limit, "tokenizer": tokenizer.name, "texts_over_limit": over, "pairs_cut_to_same_text": same}
