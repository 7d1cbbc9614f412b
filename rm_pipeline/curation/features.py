"""What the audit measures on each pair, a batch at a time."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rm_pipeline.models.token_counter import TokenCounter
from rm_pipeline.models.truncation import SEAM_TOKENS, are_same_when_cut
from rm_pipeline.pairs.pair_set import SIDES

_BOLD_FENCE_OR_TABLE = r"\*\*[^*\s][^*]*\*\*|```|\| ?:?---"
_INDENT = r"(?m:^)[ \t\x{3000}]*"
_AFTER_NUMBER = r"(?:[.)]\s|[.、）][^0-9])"
# A heading or a list item starts a line.
STYLES = {
    "markdown": rf"{_BOLD_FENCE_OR_TABLE}|{_INDENT}#{{1,6}} \S",
    "list": rf"(?s){_INDENT}1{_AFTER_NUMBER}.*{_INDENT}2{_AFTER_NUMBER}|{_INDENT}[-*•] \S.*{_INDENT}[-*•] \S",
    "emoji": r"[\x{1F300}-\x{1FAFF}\x{2600}-\x{27BF}\x{2B50}]",
}
# Where neither reply has a line break, as after plain cleaning, it may start after any white space.
ONE_LINE_STYLES = STYLES | {
    "markdown": rf"{_BOLD_FENCE_OR_TABLE}|(?:^|\s)#{{1,6}} \S",
    "list": rf"(?:^|[\s：:])1{_AFTER_NUMBER}.*[\s。；;]2{_AFTER_NUMBER}|(?:^|[:：] )[-*•] \S.*\s[-*•] \S",
}
SCHEMA = pa.schema(
    {
        # 1 if only the chosen reply has the style, -1 if only the rejected one has, else 0.
        **dict.fromkeys(STYLES, pa.int8()),
        "chinese": pa.bool_(),
        "prompt_tokens": pa.int32(),
        "same_when_cut_reply_only": pa.bool_(),
        "same_when_cut_with_prompt": pa.bool_(),
    }
)
INPUT_COLUMNS = ("prompt", *SIDES)


@dataclass(frozen=True)
class Finder:
    counter: TokenCounter
    max_length: int
    separator: str

    def __call__(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        columns = _style_leads(batch)
        columns["chinese"] = pc.match_substring_regex(batch["chosen"], r"^(?s:.){0,100}[\x{4e00}-\x{9fff}]")
        prompts = [prompt and prompt + self.separator for prompt in batch["prompt"].to_pylist()]
        columns["prompt_tokens"] = tokens = self.counter.count(prompts)
        columns["same_when_cut_reply_only"] = self._same_when_cut(batch, [""] * len(batch), np.zeros(len(batch)))
        columns["same_when_cut_with_prompt"] = self._same_when_cut(batch, prompts, tokens)
        return pa.record_batch(columns, SCHEMA)

    def _same_when_cut(self, batch: pa.RecordBatch, prompts: list[str], prompt_tokens: np.ndarray) -> np.ndarray:
        """Whether two different texts have the same first `max_length` tokens."""
        differ = pc.not_equal(batch["chosen"], batch["reject"]).to_numpy(zero_copy_only=False)
        room = self.max_length - prompt_tokens
        same = differ & (room < -SEAM_TOKENS)
        starts = [pc.binary_slice(batch[side].cast(pa.large_binary()), 0, 1) for side in SIDES]
        start_alike = pc.equal(*starts).to_numpy(zero_copy_only=False)
        for row in np.flatnonzero(differ & ~same & (start_alike | (room <= SEAM_TOKENS))).tolist():
            chosen, reject = (batch[side][row].as_py() for side in SIDES)
            same[row] = are_same_when_cut(
                self.counter, chosen, reject, self.max_length, prompts[row], prompt_tokens[row]
            )
        return same


def _style_leads(batch: pa.RecordBatch) -> dict[str, np.ndarray]:
    has_lines = pc.or_(*(pc.match_substring_regex(batch[side], "\n") for side in SIDES)).to_numpy(zero_copy_only=False)
    leads = {style: np.zeros(len(batch), np.int8) for style in STYLES}
    for rows, patterns in ((has_lines, STYLES), (~has_lines, ONE_LINE_STYLES)):
        replies = [batch[side].filter(rows) for side in SIDES]
        for style, pattern in patterns.items():
            chosen, reject = (pc.match_substring_regex(texts, pattern).cast(pa.int8()) for texts in replies)
            leads[style][rows] = pc.subtract(chosen, reject).to_numpy()
    return leads
