"""What a length limit does to a pair."""

from os.path import commonprefix

from rm_pipeline.models.token_counter import TokenCounter

# Joining two texts, or cutting a word, can change the tokens on either side of the seam.
SEAM_TOKENS = 8


def are_same_when_cut(
    counter: TokenCounter, first: str, second: str, limit: int, prefix: str = "", prefix_tokens: int = 0
) -> bool:
    """Whether two different texts have the same first `limit` tokens, once `prefix` stands before each."""
    shared = commonprefix([first, second])  # noqa: RUF071
    # A token has at least one byte, so a short shared start cannot fill the limit.
    if first == second or prefix_tokens + len(shared.encode()) + SEAM_TOKENS < limit:
        return False
    encoded_first, encoded_second = counter.encode([prefix + first, prefix + second])
    return encoded_first.ids[:limit] == encoded_second.ids[:limit]
