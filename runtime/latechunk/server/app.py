"""The routes."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import prometheus_client as prometheus
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.types import ASGIApp

from latechunk.embedder import Embedder
from latechunk.errors import LatechunkError
from latechunk.options import Options, Settings
from latechunk.server.formats import ContextualRequest, EmbeddingsRequest, Task
from latechunk.server.guard import Guard, refusal
from latechunk.server.scheduler import QueueFull, Scheduler
from latechunk.text.plans import Plan
from latechunk.weights import Array

MOST_CHUNKS = 16_000
_INLINE_CHARACTERS = 2000  # planning this little is quicker than handing it to a thread
_CLIENT_LEFT = 499


class _TooLarge(LatechunkError):
    pass


class Service:
    def __init__(self, embedder: Embedder, settings: Settings, most_queued: int) -> None:
        self._embedder, self._settings = embedder, settings
        source = embedder.bundle.source
        self.model: str = source["model"] if source["revision"] else Path(source["model"]).name
        self.scheduler, self.metrics = Scheduler(embedder.backend, most_queued), prometheus.CollectorRegistry()
        self._answers = prometheus.Counter("latechunk_requests", "Answers", ["status"], registry=self.metrics)
        self._tokens = prometheus.Counter("latechunk_tokens", "Tokens embedded", ["role"], registry=self.metrics)
        self._seconds = prometheus.Histogram(
            "latechunk_request_seconds", "Time to answer", ["role"], registry=self.metrics
        )
        queued = prometheus.Gauge("latechunk_queued_requests", "Waiting or running", registry=self.metrics)
        queued.set_function(lambda: self.scheduler.queued)

    def counted(self, response: Response) -> Response:
        self._answers.labels(response.status_code).inc()
        return response

    async def answer(self, request: Request, body: ContextualRequest | EmbeddingsRequest) -> Response:
        began = time.perf_counter()
        try:
            task = body.task()
            small = sum(len(text) + 1 for group in task.groups for text in _texts(group)) < _INLINE_CHARACTERS
            plans, options = self._plan(task) if small else await asyncio.to_thread(self._plan, task)
            work = asyncio.wrap_future(self.scheduler.submit(plans, task.role, options))
        except LatechunkError as error:
            return self.counted(refusal({QueueFull: 429, _TooLarge: 413}.get(type(error), 400), str(error)))

        # The body is read, so the next message is a disconnect.
        left: asyncio.Future[Any] = asyncio.ensure_future(request.receive())
        try:
            await asyncio.wait([work, left], return_when=asyncio.FIRST_COMPLETED)
        finally:
            left.cancel()
            work.cancel()
        if work.cancelled():
            return self.counted(Response(status_code=_CLIENT_LEFT))
        if isinstance(failure := work.exception(), LatechunkError):
            return self.counted(refusal(500, str(failure)))
        parts = (task, plans, work.result())
        response = self._response(*parts) if small else await asyncio.to_thread(self._response, *parts)
        self._seconds.labels(task.role).observe(time.perf_counter() - began)
        return self.counted(response)

    def _plan(self, task: Task) -> tuple[list[Plan], Options]:
        if not task.groups or not all(_texts(group) for group in task.groups):
            raise LatechunkError("the input, or one of its documents, is an empty list")
        _check_chunks(sum(len(_texts(group)) for group in task.groups))
        settings: Settings = {**self._settings, "dtype": task.dtype}
        if task.dimensions is not None:
            settings["dimensions"] = task.dimensions
        if task.chunk_size is not None:
            settings["chunk_size"] = task.chunk_size
        if task.context:
            settings["context"] = task.context
        if task.role == "query":
            plans = self._embedder.plan_queries([text for group in task.groups for text in _texts(group)])
        else:
            plans = self._embedder.plan(task.groups, **settings)
        _check_chunks(sum(len(plan.spans) for plan in plans))
        return plans, self._embedder.options(**settings)

    def _response(self, task: Task, plans: list[Plan], vectors: list[Array]) -> Response:
        if task.role == "query":
            rows = iter(vectors)
            vectors = [np.concatenate(list(islice(rows, len(_texts(group))))) for group in task.groups]
        split_here = isinstance(task.groups[0], str)
        texts = [plan.chunks for plan in plans] if split_here else None
        self._tokens.labels(task.role).inc(tokens := sum(plan.tokens for plan in plans))
        usage = {"prompt_tokens": tokens, "total_tokens": tokens}
        return JSONResponse(
            {"object": "list", "model": self.model, "data": task.answer(vectors, texts), "usage": usage}
        )


def _texts(group: str | list[str]) -> list[str]:
    return [group] if isinstance(group, str) else group


def _check_chunks(count: int) -> None:
    if count > MOST_CHUNKS:
        raise _TooLarge(f"the request has {count:,} chunks; the limit is {MOST_CHUNKS:,}")


def make_app(
    embedder: Embedder, settings: Settings, most_queued: int, api_key: str | None, local_only: bool
) -> ASGIApp:
    service = Service(embedder, settings, most_queued)

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        yield
        await asyncio.to_thread(service.scheduler.close)

    # FastAPI's own pages for the schema load scripts from other hosts.
    app = FastAPI(title="latechunk", version=version("latechunk"), lifespan=lifespan, docs_url=None, redoc_url=None)

    @app.exception_handler(RequestValidationError)
    async def malformed(request: Request, error: RequestValidationError) -> Response:
        problems = (f"{'.'.join(map(str, each['loc'][1:]))}: {each['msg']}" for each in error.errors()[:4])
        return service.counted(refusal(400, "; ".join(problems)))

    @app.post("/v1/contextualizedembeddings")
    async def contextualized_embeddings(request: Request, body: ContextualRequest) -> Response:
        return await service.answer(request, body)

    @app.post("/v1/embeddings")
    async def embeddings(request: Request, body: EmbeddingsRequest) -> Response:
        return await service.answer(request, body)

    @app.get("/health")
    async def health() -> dict[str, str]:
        return {"status": "ok"}

    @app.get("/metrics")
    async def metrics() -> Response:
        return Response(prometheus.generate_latest(service.metrics), media_type=prometheus.CONTENT_TYPE_LATEST)

    return Guard(app, api_key, local_only)
