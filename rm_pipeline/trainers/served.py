"""The guard with its ranker, for `rm-pipeline serve`."""

from collections.abc import Sequence
from dataclasses import replace

from rm_pipeline.rewards.queries import completion_of
from rm_pipeline.serving.scorers import Query, Scorer, Scores
from rm_pipeline.settings import TrainerSettings
from rm_pipeline.storage.hashing import digest
from rm_pipeline.trainers.ranking import ranked, ranker_of


def with_served_ranker(guard: Scorer, settings: TrainerSettings) -> Scorer:
    """The ranker is reached at once, so that a wrong address stops the start."""
    ranker = ranker_of(settings)

    def score(queries: Sequence[Query]) -> Scores:
        replies = [completion_of(query.text, query.prompt) for query in queries]
        return ranked(guard.score(queries), [query.prompt for query in queries], replies, settings)

    identity = digest(guard.identity, ranker.connection.client.claimed_identity or ranker.name, str(ranker.choice.form))
    return replace(guard, identity=identity[:16], score=score)
