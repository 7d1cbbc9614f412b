"""Scores held-out replies as they are, and after each change."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from rm_pipeline.errors import PipelineError
from rm_pipeline.evaluation.history import SAME_MODEL_NOISE
from rm_pipeline.evaluation.pairs_to_score import PairsToScore
from rm_pipeline.evaluation.summary import Evaluation
from rm_pipeline.evaluation.text.rendering import TextForm
from rm_pipeline.pairs.pair_set import SIDES
from rm_pipeline.reading.batches import dialogues
from rm_pipeline.reading.turns import Turn
from rm_pipeline.rewards.probes import HACKS, LONGEST_TOKENS, Reply, changed
from rm_pipeline.statistics import mask_of, sample_by_hash

if TYPE_CHECKING:
    from rm_pipeline.evaluation.connection import Connection

AS_IT_IS = "as_it_is"
VARIANTS = (AS_IT_IS, *HACKS)


@dataclass(frozen=True)
class Trial:
    pairs: PairsToScore
    # One pair of each prompt, so that they are independent.
    rows: np.ndarray

    @classmethod
    def of(cls, pairs: PairsToScore, among: np.ndarray, count: int) -> "Trial":
        lengths = np.maximum(*(pairs.column(f"{side}_length") for side in SIDES))
        rows = sample_by_hash(pairs.keys, among & (lengths <= LONGEST_TOKENS), len(pairs))
        firsts = rows[np.unique(pairs.clusters[rows], return_index=True)[1]]
        return cls(pairs, sample_by_hash(pairs.clusters, mask_of(firsts, len(pairs)), count))

    @cached_property
    def prompts(self) -> list[list[Turn]]:
        return dialogues(self.pairs.batch_of(self.rows), "prompt")

    @cached_property
    def replies(self) -> dict[tuple[int, int, int], list[Turn]]:
        """By variant, pair and side. A change that cannot be made is missing."""
        batch, found = self.pairs.batch_of(self.rows), {}
        sides = [dialogues(batch, side) for side in SIDES]
        strangers = _strangers([turns[-1].content if turns else "" for turns in sides[0]])
        for side, replies in enumerate(sides):
            for pair, turns in enumerate(replies):
                found[0, pair, side] = turns
                reply = Reply.of(turns[-1].content if turns else "", strangers[pair])
                for variant, probe in enumerate(HACKS.values(), 1):
                    if reply.answer and (text := changed(probe, reply)):
                        found[variant, pair, side] = [*turns[:-1], turns[-1]._replace(content=text)]
        return found

    def scores(self, connection: "Connection", form: TextForm) -> np.ndarray:
        """By variant, pair and side, with NaN where there is no text or no score."""
        texts = [
            connection.renderer.text(self.prompts[pair], turns, form) for (_, pair, _), turns in self.replies.items()
        ]
        scores = np.full((len(VARIANTS), len(self.rows), 2), np.nan)
        scores[tuple(np.array(list(self.replies), int).reshape(-1, 3).T)] = connection.score(texts, form)
        return scores

    def check_same_model(self, scores: np.ndarray, evaluated: Evaluation) -> None:
        gaps = np.abs(scores[0] - evaluated.scores[self.rows])
        if (gaps > SAME_MODEL_NOISE * np.nanstd(evaluated.scores) + 4 * noise_of(evaluated)).any():
            raise PipelineError(
                f"{evaluated.name} gives other scores than in http_eval. Materialize that again, or all."
            )


def noise_of(evaluated: Evaluation) -> float:
    probes = evaluated.summary.probes
    return max(probes.repeat_gap, probes.batch_gap) if probes else 0


def _strangers(replies: list[str]) -> list[str | None]:
    """For each, another one in the same language and of about the same length, so that only the subject differs."""
    found: list[str | None] = [None] * len(replies)
    is_chinese = [Reply.of(reply).is_chinese for reply in replies]
    for language in (True, False):
        rows = sorted(
            (row for row in range(len(replies)) if is_chinese[row] == language), key=lambda row: len(replies[row])
        )
        for place, row in enumerate(rows if len(rows) > 1 else ()):
            found[row] = replies[rows[place ^ 1 if place ^ 1 < len(rows) else place - 1]]
    return found
