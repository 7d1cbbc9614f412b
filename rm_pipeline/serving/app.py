"""OpenRLHF's `/get_reward` protocol, `/health` and `/profile`."""

import asyncio
import hmac
import logging
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from itertools import zip_longest
from typing import Any

from fastapi import FastAPI, HTTPException, Request, Response
from pydantic import BaseModel, Field, ValidationError
from pydantic_core import to_json
from starlette.requests import ClientDisconnect

from rm_pipeline.errors import PipelineError, ServiceError, brief
from rm_pipeline.serving.batching import Batcher, Overloaded
from rm_pipeline.serving.scorers import Query, Scorer

MAX_BODY_BYTES = 64 << 20
MAX_BYTES_IN_FLIGHT = 8 * MAX_BODY_BYTES
MAX_TEXTS = 8192

log = logging.getLogger(__name__)


class RewardRequest(BaseModel):
    query: list[str] = Field(min_length=1, max_length=MAX_TEXTS, fail_fast=True)
    prompts: list[Any] | None = None
    labels: list[Any] | None = None
    add_special_tokens: bool = True


def build_app(scorer: Scorer, max_queue: int, api_key: str = "") -> FastAPI:
    batcher, counts = Batcher(scorer.score, max_queue), Counter[str]()

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        yield
        batcher.close()

    app = FastAPI(title="rm_pipeline reward server", openapi_url=None, lifespan=lifespan)

    def is_authorised(request: Request) -> bool:
        given = request.headers.get("Authorization", "").encode("latin-1")
        return not api_key or hmac.compare_digest(given, f"Bearer {api_key}".encode())

    def require_key(request: Request) -> None:
        if not is_authorised(request):
            raise HTTPException(401, "Send the API key as a bearer token.", {"WWW-Authenticate": "Bearer"})

    @app.get("/health")
    async def health(request: Request) -> dict[str, Any]:
        details = {name: getattr(scorer, name) for name in ("name", "identity", "device")}
        details["max_length"] = scorer.profile.max_length
        details |= {"waiting": batcher.waiting} | {name: counts[name] for name in ("scored", "truncated", "failed")}
        return {"status": "ok"} | (details if is_authorised(request) else {})

    @app.get("/profile")
    async def profile(request: Request) -> dict[str, Any]:
        require_key(request)
        return scorer.profile.model_dump()

    @app.post("/get_reward")
    async def get_reward(request: Request) -> Response:
        require_key(request)
        body = bytearray()
        try:
            async for chunk in request.stream():
                body += chunk
                counts["bytes"] += len(chunk)
                if len(body) > MAX_BODY_BYTES:
                    raise HTTPException(413, f"The request is over {MAX_BODY_BYTES:,} bytes. Send fewer texts.")
                if counts["bytes"] > MAX_BYTES_IN_FLIGHT:
                    raise Overloaded
            scores = await asyncio.wrap_future(batcher.submit(_queries(body)))
        except Overloaded:
            raise HTTPException(429, "The server is busy. Try again shortly.", {"Retry-After": "1"}) from None
        except ClientDisconnect:
            return Response(status_code=400)
        except HTTPException:
            raise
        except Exception as error:
            counts["failed"] += 1
            if isinstance(error, PipelineError):
                raise HTTPException(502 if isinstance(error, ServiceError) else 422, str(error)) from None
            log.exception("Scoring failed")
            raise HTTPException(500, f"Scoring failed: {brief(error)}") from None
        finally:
            counts["bytes"] -= len(body)

        rewards = scores.pop("rewards")
        counts.update(scored=len(rewards), truncated=int(sum(scores.get("truncated", ()))))
        answer = {"rewards": rewards, "scores": rewards, "extra_logs": scores, "identity": scorer.identity}
        return Response(to_json(answer, inf_nan_mode="null"), media_type="application/json")

    return app


def _queries(body: bytearray) -> list[Query]:
    try:
        request = RewardRequest.model_validate_json(body)
    except ValidationError as error:
        problem = error.errors(include_input=False)[0]
        place = ".".join(map(str, problem["loc"])) or "body"
        status = 413 if problem["type"] == "too_long" else 422
        raise HTTPException(status, f'{place}: {problem["msg"]}. Send {{"query": ["text", ...]}}.') from None
    for name, values in (("prompts", request.prompts), ("labels", request.labels)):
        if values and len(values) != len(request.query):
            raise HTTPException(422, f"{name} has {len(values)} entries for {len(request.query)} queries.")
    rows = zip_longest(request.query, request.prompts or (), request.labels or ())
    return [Query(text, prompt, label, not request.add_special_tokens) for text, prompt, label in rows]
