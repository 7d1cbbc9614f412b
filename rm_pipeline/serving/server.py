"""Serves the rule reward over OpenRLHF's `/get_reward` protocol."""

import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import uvicorn
from fastapi import FastAPI
from pydantic import BaseModel, Field

from rm_pipeline.errors import PipelineError
from rm_pipeline.rewards.api import compute_rewards
from rm_pipeline.settings import RewardSettings


class RewardRequest(BaseModel):
    query: list[str] = Field(min_length=1)


def rule_app(settings: RewardSettings) -> FastAPI:
    app = FastAPI(title="rm_pipeline reward server", docs_url=None, redoc_url=None)

    @app.post("/get_reward")
    def get_reward(request: RewardRequest) -> dict:
        rewards = compute_rewards(
            request.query, settings.min_len, settings.max_len, settings.weights, reward_settings=settings
        )
        return {"rewards": rewards, "scores": rewards}

    return app


def listen(host: str, port: int) -> socket.socket:
    try:
        family, _, protocol, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        listener = socket.create_server(address, family=family, backlog=2048)
    except OSError as error:
        raise PipelineError(
            f"Cannot listen on {host}:{port}: {error.strerror}. Choose another --host or --port."
        ) from None
    # asyncio turns Nagle's 40 ms delay off only on sockets that name their protocol.
    return socket.socket(family, socket.SOCK_STREAM, protocol, listener.detach())


def server_for(app: FastAPI) -> uvicorn.Server:
    return uvicorn.Server(uvicorn.Config(app, log_config=None, access_log=False, timeout_graceful_shutdown=5))


@contextmanager
def running(app: FastAPI) -> Iterator[str]:
    """Yields the URL of a server on a free loopback port. It lives in a thread, so it cannot outlive a killed run."""
    server = server_for(app)
    with listen("127.0.0.1", 0) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            yield url
        finally:
            server.should_exit = True
            thread.join()
