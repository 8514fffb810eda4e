"""The HTTP interface to a predictor."""

import asyncio
import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from fastapi import FastAPI, HTTPException, Request, Response
from fastapi.responses import HTMLResponse, PlainTextResponse
from pydantic import ValidationError
from starlette.requests import ClientDisconnect

from palm.errors import PalmError, suggest
from palm.inference.predictor import NotFiniteError, Predictor
from palm.serving.batcher import BusyError
from palm.serving.key import Key
from palm.serving.limits import Limits
from palm.serving.messages import (
    Health,
    ModelInfo,
    Predictions,
    PredictRequest,
    Problem,
    to_json,
    with_ids,
)
from palm.serving.metrics import CONTENT_TYPE, count_answers
from palm.serving.middleware import Door, Visit, locate
from palm.serving.page import page
from palm.serving.service import Service

_LONGEST_DETAIL = 2000


def make_app(predictor: Predictor, limits: Limits, key: Key | None = None) -> FastAPI:
    """Its `state.service` can be given another model."""
    service = Service(predictor, limits)

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        yield
        # By now, a request that is unanswered has missed the deadline for stopping.
        await asyncio.to_thread(service.batcher.close, answer=False)

    app = FastAPI(title="palm", version="1", lifespan=lifespan, redoc_url=None)
    app.state.service = service

    # The body is read by hand, as FastAPI would hold all of it before any limit could apply.
    @app.post("/predict", **_predict_documentation(limits))
    async def predict(request: Request) -> Response:
        """One prediction for each row, in order, keyed by head."""
        try:
            asked = _parse(await _read_body(request, limits), limits)
            return await _answer(service, asked, request.scope["visit"])
        except asyncio.CancelledError:  # The deadline for stopping has passed.
            return _json({"detail": "The server has stopped. Try again."}, 503)

    @app.get("/health")
    async def health() -> Health:
        """Answers once the model is loaded, however busy it is."""
        return Health()

    @app.get("/model")
    async def model(request: Request) -> ModelInfo:
        """Its checksum, heads and dev scores, what each task reads, and this server's limits."""
        info = service.current.info
        request.scope["visit"].checksum = info.checksum
        return info

    @app.get("/metrics", response_class=PlainTextResponse)
    async def metrics() -> Response:
        """Requests, batches, and each head's scores and abstentions, for Prometheus."""
        return Response(service.metrics.exposition(), media_type=CONTENT_TYPE)

    @app.get("/", response_class=HTMLResponse)
    async def try_out() -> Response:
        """A page for trying the model."""
        return page()

    paths = {getattr(route, "path", "") for route in app.routes}
    app.add_middleware(Door, service=service, paths=paths, key=key)
    return app


async def _answer(service: Service, asked: PredictRequest, visit: Visit) -> Response:
    served = service.current
    visit.checksum, visit.rows = served.info.checksum, len(asked.inputs)
    try:
        reply = await asyncio.wrap_future(service.batcher.submit(served.predictor, asked))
        predictions = with_ids(reply.predictions, asked.inputs, served.info.heads)
        warnings = {"warnings": reply.warnings} if reply.warnings else {}
        response = _json({"predictions": predictions, **warnings})
    except BusyError as error:
        raise HTTPException(503, f"{error} Try again.", {"Retry-After": "1"}) from error
    except NotFiniteError as error:
        visit.fault = str(error)
        return _json({"detail": str(error)}, 500)
    except PalmError as error:
        return _json({"detail": str(error)[:_LONGEST_DETAIL]}, 422)
    except Exception as error:
        visit.fault = locate(error)
        return _json({"detail": "The model failed on this request."}, 500)
    try:
        count_answers(served.watches, reply.predictions)
    except Exception as error:  # A plug-in may answer in another form than its base class reads.
        visit.fault = locate(error)
    return response


async def _read_body(request: Request, limits: Limits) -> bytes:
    too_large = HTTPException(413, f"The body is over the limit of {limits.body_bytes:,} bytes.")
    if int(request.headers.get("content-length", 0)) > limits.body_bytes:
        raise too_large

    async def read() -> bytes:
        body = bytearray()
        async for chunk in request.stream():
            body += chunk
            if len(body) > limits.body_bytes:
                raise too_large
        return bytes(body)

    try:
        return await asyncio.wait_for(read(), limits.body_seconds)
    except (asyncio.TimeoutError, ClientDisconnect) as error:
        detail = f"The body did not arrive within {limits.body_seconds:g} seconds."
        raise HTTPException(408, detail, {"Connection": "close"}) from error


def _parse(body: bytes, limits: Limits) -> PredictRequest:
    def malformed(where: str, problem: str) -> HTTPException:
        detail = f'{where}: {problem}. Send JSON such as {{"inputs": ["some text"]}}.'
        return HTTPException(422, detail)

    try:
        # pydantic's own parser would refuse the whole body for half an emoji in one row.
        content = json.loads(body.decode("utf-8-sig"))
    except (ValueError, RecursionError) as error:
        raise malformed("body", f"Invalid JSON: {error}") from error
    if not isinstance(content, dict):
        raise malformed("body", "Input should be an object")
    keys = PredictRequest.model_fields
    for key in [key for key in content if key not in keys]:
        hint = suggest(key, keys, noun="keys")
        raise HTTPException(422, f"A request has no key {key[:100]!r}. {hint}")
    try:
        asked = PredictRequest.model_validate(content)
    except ValidationError as error:
        first = error.errors(include_input=False)[0]
        raise malformed(str(first["loc"][0]), first["msg"]) from error
    if len(asked.inputs) > limits.rows:
        detail = f"There are {len(asked.inputs):,} rows, and the limit is {limits.rows:,}."
        raise HTTPException(422, detail)
    if asked.heads and asked.task is not None:
        raise HTTPException(422, "Give either `task` or `heads`, not both: a head names its task.")
    return asked


def _json(content: Any, status: int = 200) -> Response:
    return Response(to_json(content), status, media_type="application/json")


def _predict_documentation(limits: Limits) -> dict[str, Any]:
    problems = {
        401: "The server has a key, and the request's bearer token is not it.",
        408: f"The body took over {limits.body_seconds:g} seconds to arrive.",
        413: f"The body is over {limits.body_bytes:,} bytes.",
        422: f"A malformed request or row, or over {limits.rows:,} rows or "
        f"{limits.windows:,} windows.",
        503: f"{limits.queue:,} requests are waiting already.",
    }
    content = {"application/json": {"schema": PredictRequest.model_json_schema()}}
    return {
        "response_model": Predictions,
        "responses": {
            status: {"model": Problem, "description": text} for status, text in problems.items()
        },
        "openapi_extra": {"requestBody": {"required": True, "content": content}},
    }
