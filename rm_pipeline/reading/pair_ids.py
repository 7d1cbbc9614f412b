"""A pair's identity: its raw prompt and its two raw replies, in either order. Users keep these, so they are fixed.

Reply a of a pair is the one with the lower hash. So a decision for a or b holds whichever way the pair is labelled.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rm_pipeline.storage.hashing import mixed, text_hashes

# No spreadsheet takes a text that starts like this for a number, a date or a formula.
PREFIX = b"p"
HEX_DIGITS = np.frombuffer(b"0123456789abcdef", np.uint8)


def identify(
    prompts: pa.Array, chosen: pa.Array, reject: pa.Array, questions: pa.Array | None = None
) -> dict[str, np.ndarray]:
    """`questions` are the prompts without their system messages, if any has one."""
    prompt, first, second = (text_hashes(_with_plain_line_ends(texts)) for texts in (prompts, chosen, reject))
    return {
        "pair_key": mixed(prompt, np.minimum(first, second), np.maximum(first, second)),
        "chosen_is_a": first <= second,
        "raw_prompt_hash": prompt if questions is None else text_hashes(_with_plain_line_ends(questions)),
    }


def pair_ids(keys: np.ndarray) -> pa.Array:
    """Such as p3f9c0a17be42d865."""
    octets = keys.astype(">u8").view(np.uint8).reshape(-1, 8)
    letters = np.full((len(keys), 17), ord(PREFIX), np.uint8)
    letters[:, 1::2], letters[:, 2::2] = HEX_DIGITS[octets >> 4], HEX_DIGITS[octets & 15]
    return pa.Array.from_buffers(pa.binary(17), len(keys), [None, pa.py_buffer(letters)]).cast(pa.string())


def _with_plain_line_ends(texts: pa.Array) -> pa.Array:
    """Saving a file on Windows does not make its pairs new ones."""
    has_any = pc.match_substring_regex(texts, "\r\n").true_count
    return pc.replace_substring(texts, "\r\n", "\n") if has_any else texts
