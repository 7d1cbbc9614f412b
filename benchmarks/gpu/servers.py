"""The two servers, on loopback ports of this process, where their memory can be seen and capped."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import uvicorn

from benchmarks.baselines import server as plain
from benchmarks.gpu.bench import Bench
from rm_pipeline.serving.scorers import loaded_scorer
from rm_pipeline.serving.server import listen, running
from rm_pipeline.settings import ServerSettings


@contextmanager
def product_server(bench: Bench, dtype: str) -> Iterator[str]:
    settings = ServerSettings.model_validate({"device": bench.device, "dtype": dtype})
    with loaded_scorer(bench.reward_model, settings) as scorer, running(scorer, settings) as url:
        yield url


@contextmanager
def plain_server(bench: Bench, dtype: str) -> Iterator[str]:
    app = plain.build_app(plain.with_model(bench.reward_model, bench.device, dtype))
    server = uvicorn.Server(uvicorn.Config(app, log_level="error"))
    with listen("127.0.0.1", 0) as listener:
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            thread.join()
