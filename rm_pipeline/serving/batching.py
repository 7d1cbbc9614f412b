"""Merges the requests that arrive while the model is busy into its next call."""

import threading
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import NamedTuple

from rm_pipeline.serving.scorers import Query, Scores

# More would make the first request of a merge wait long for the last.
MERGED_TEXTS = 512


class Overloaded(Exception):
    pass


class _Job(NamedTuple):
    queries: Sequence[Query]
    answer: Future[Scores]


class Batcher:
    """One thread owns the model. A lone request never waits for company."""

    def __init__(self, score: Callable[[Sequence[Query]], Scores], max_queue: int) -> None:
        self._score, self._max_queue = score, max_queue
        self._jobs: deque[_Job] = deque()
        self._changed = threading.Condition()
        self._closed = False
        self.waiting = 0
        self._worker = threading.Thread(target=self._work, daemon=True)
        self._worker.start()

    def submit(self, queries: Sequence[Query]) -> Future[Scores]:
        with self._changed:
            if self.waiting and self.waiting + len(queries) > self._max_queue:
                raise Overloaded
            self._jobs.append(job := _Job(queries, Future()))
            self.waiting += len(queries)
            self._changed.notify()
        return job.answer

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify()
        self._worker.join()

    def _work(self) -> None:
        while jobs := self._next_jobs():
            if wanted := [job for job in jobs if job.answer.set_running_or_notify_cancel()]:
                self._answer(wanted)

    def _next_jobs(self) -> list[_Job]:
        with self._changed:
            self._changed.wait_for(lambda: self._jobs or self._closed)
            jobs, taken = [], 0
            while self._jobs and taken < MERGED_TEXTS and not self._closed:
                jobs.append(self._jobs.popleft())
                taken += len(jobs[-1].queries)
            self.waiting -= taken
            return jobs

    def _answer(self, jobs: list[_Job]) -> None:
        try:
            scores = self._score([query for job in jobs for query in job.queries])
        except Exception as error:  # It goes to the request that caused it, and to no other.
            if len(jobs) == 1:
                jobs[0].answer.set_exception(error)
            else:
                for job in jobs:
                    self._answer([job])
            return
        start = 0
        for job in jobs:
            stop = start + len(job.queries)
            job.answer.set_result({name: values[start:stop] for name, values in scores.items()})
            start = stop
