"""Texts as sets of short overlapping pieces, without regard to case, spacing or punctuation."""

from itertools import pairwise

import numpy as np
import pyarrow as pa

# Arithmetic and comparison signs stay: they are the whole difference between many short prompts.
IGNORED_ASCII = bytes(range(33)) + b"!\"#'(),.:;?[]_`{}"
# General, CJK and full-width punctuation and spaces: three bytes each, starting with E2, E3 or EF.
_WIDE = [*range(0x2000, 0x2030), 0x205F, *range(0x3000, 0x3012), *map(ord, "！（），．：；？")]
_WIDE_CODES = np.array([int.from_bytes(chr(code).encode(), "big") for code in _WIDE])
_NO_BREAK_SPACE = "\xa0".encode()
_FOLD = bytes(range(256)).lower()
PIECE_BYTES = 8


def normalized(texts: pa.Array) -> list[bytes]:
    """The split record holds hashes of these bytes, so they must never change."""
    texts = texts.cast(pa.large_binary())
    offsets = np.frombuffer(texts.buffers()[1], np.int64, len(texts) + 1, 8 * texts.offset)
    data = np.frombuffer(bytearray(texts.buffers()[2] or b""), np.uint8)[offsets[0] : offsets[-1]]
    leads = np.flatnonzero((data - np.uint8(0xE2) <= 1) | (data == 0xEF))
    codes = data[leads].astype(np.int32) << 16 | data[leads + 1].astype(np.int32) << 8 | data[leads + 2]
    marks = leads[np.isin(codes, _WIDE_CODES, kind="table")]
    data[marks] = data[marks + 1] = data[marks + 2] = 0
    whole, bounds = data.tobytes(), (offsets - offsets[0]).tolist()
    return [
        whole[start:stop].replace(_NO_BREAK_SPACE, b"").translate(_FOLD, IGNORED_ASCII)
        for start, stop in pairwise(bounds)
    ]


def pieces(texts: list[bytes]) -> tuple[np.ndarray, np.ndarray]:
    """Every window of 8 bytes as a number, and where each text's windows start.

    That is 8 Latin letters or nearly 3 Chinese characters: about a word in either, with no need for spaces.
    A text shorter than that is one piece. The windows at a text's end are padded, so none spans two texts.
    """
    gap = bytes(PIECE_BYTES - 1)
    data = gap.join([text or b"\0" for text in texts]) + gap
    bounds = np.cumsum([0] + [max(1, len(text)) + len(gap) for text in texts], dtype=np.uint64)
    windows = np.ndarray(len(data) - len(gap), "<u8", data, strides=(1,)).copy()
    # The windows that start in a gap would see the next text; they repeat this text's first window instead.
    for step in range(1, PIECE_BYTES):
        windows[bounds[1:-1] - np.uint64(step)] = windows[bounds[:-2]]
    bounds[-1] = len(windows)
    return windows, bounds
