"""The same tasks on a Ray cluster. Only this module imports Ray."""

import logging
import math
import socket
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from functools import cached_property
from itertools import count
from typing import Any
from urllib.parse import urlsplit

import ray

from rm_pipeline.errors import PipelineError, brief
from rm_pipeline.models.embedder import Embedder
from rm_pipeline.parallel import Item, Value, ordered_results
from rm_pipeline.storage.hashing import code_version
from rm_pipeline.workers import Workers

RETRIES = 5
LOOPBACK = ("127.0.0.1", "localhost", "::1")


@contextmanager
def connected(address: str) -> Iterator[Workers]:
    """Joins a running cluster, and never starts one. A connection that the caller already has is left open."""
    if ray.is_initialized():
        yield RayWorkers()
        return
    try:
        if address != "auto":  # Ray itself would keep trying for minutes.
            place = urlsplit(address if "://" in address else f"//{address}")
            # Ray replaces a loopback address with the one that it takes for this node's.
            host = ray.util.get_node_ip_address() if place.hostname in LOOPBACK else place.hostname
            socket.create_connection((host, int(place.port or 0)), timeout=10).close()
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
    except (OSError, ValueError, RuntimeError) as error:
        raise PipelineError(
            f"Cannot join the Ray cluster at {address}: {brief(error, 160)}. Start it, or run without --ray-address. "
            "For one that listens on loopback only, set RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=0."
        ) from None
    try:
        yield RayWorkers()
    finally:
        ray.shutdown()


class RayWorkers(Workers):
    batches_per_task = 8

    def map(self, function: Callable[[Item], Value], items: Iterable[Item], python_bytes: int = 0) -> Iterator[Value]:
        # A task writes its shard by atomic rename, so running it again after a lost worker is safe.
        task: Any = ray.remote(max_retries=RETRIES, scheduling_strategy="SPREAD")(_run_task)
        shared = ray.put(function)

        def submit(item: Item) -> Future:
            return task.remote(code_version(), shared, item).future()

        with _own_errors():
            yield from ordered_results(submit, items, 4 * int(ray.cluster_resources().get("CPU", 1)))

    def embedder(self, name: str, device: str) -> Embedder:
        return RayEmbedder(name, device)


class RayEmbedder(Embedder):
    """One actor per GPU or, in a cluster that has none, per node."""

    def __init__(self, name: str, device: str) -> None:
        super().__init__(name, device)
        self._turns = count()

    @cached_property
    def _actors(self) -> list[Any]:
        gpus = 0 if self._device == "cpu" else int(ray.cluster_resources().get("GPU", 0))
        nodes = [node["Resources"]["CPU"] for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]
        # Ray shows each actor its one GPU as device 0.
        device = "cuda" if self._device.startswith("cuda") else self._device
        options = {"max_restarts": RETRIES, "max_task_retries": RETRIES, "scheduling_strategy": "SPREAD"}
        actor = ray.remote(Embedder)
        shares = [{"num_gpus": 1, "num_cpus": 0}] * gpus or [{"num_cpus": min(nodes, default=1)}] * max(1, len(nodes))
        return [actor.options(**options | share).remote(self.source.name, device) for share in shares]

    def similarities(self, texts: Sequence[str], keywords: Sequence[Sequence[str]]) -> list[float]:
        with self._lock:
            actors = self._actors
        size = math.ceil(len(texts) / len(actors))
        calls = [
            actors[next(self._turns) % len(actors)].similarities.remote(
                texts[start : start + size], keywords[start : start + size]
            )
            for start in range(0, len(texts), size)
        ]
        with _own_errors():
            return [similarity for some in ray.get(calls) for similarity in some]

    def release(self) -> None:
        for actor in vars(self).pop("_actors", ()):
            ray.kill(actor)


def _run_task(driver_version: str, function: Callable[[Item], Value], item: Item) -> Value:
    if code_version() != driver_version:
        raise PipelineError(
            f"The Ray node {socket.gethostname()} has another version of rm_pipeline. Install the same one."
        )
    return function(item)


@contextmanager
def _own_errors() -> Iterator[None]:
    """What a task raised, as it would have been raised here."""
    try:
        yield
    except ray.exceptions.RayTaskError as error:
        if isinstance(error.cause, FileNotFoundError):
            raise PipelineError(
                f"A Ray node cannot see a file ({brief(error.cause)}). Every node needs the raw, output and tokenizer "
                "folders at the same paths."
            ) from None
        raise error.cause from error
    except ray.exceptions.RayError as error:
        raise PipelineError(
            f"Ray failed: {brief(error)}. Check the cluster and run again; finished work is saved."
        ) from None
