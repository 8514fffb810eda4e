"""The HTTP interface to a predictor."""

import asyncio
import json
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager
from dataclasses import asdict
from typing import Any, TypeVar

from fastapi import FastAPI, HTTPException, Request, Response
from fastapi.responses import HTMLResponse, PlainTextResponse
from pydantic import BaseModel, ValidationError
from starlette.requests import ClientDisconnect

from palm.errors import PalmError, suggest
from palm.inference.predictor import NotFiniteError, Predictor
from palm.serving.batcher import BusyError, Reply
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
from palm.serving.middleware import Middleware, RequestContext, locate
from palm.serving.options import Key, Limits
from palm.serving.page import page
from palm.serving.service import Served, Service
from palm.serving.trying import HeadAnswer, TryRequest, answered, request_for, unanswered

_LONGEST_DETAIL = 2000

BodyT = TypeVar("BodyT", bound=BaseModel)


def make_app(predictor: Predictor, limits: Limits, key: Key | None = None) -> FastAPI:
    """Its `state.service` can be given another model."""
    service = Service(predictor, limits)

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        yield
        # By now, a request that is unanswered has missed the deadline for stopping.
        await asyncio.to_thread(service.batcher.close, answer=False)

    app = _App(title="palm", version="1", lifespan=lifespan, docs_url=None, redoc_url=None)
    app.state.service, app.state.has_key = service, key is not None

    # The body is read by hand, as FastAPI would hold all of it before any limit could apply.
    @app.post("/predict", **_predict_documentation(limits))
    async def predict(request: Request) -> Response:
        """One prediction for each row, in order, keyed by head."""
        return await _respond(_predict, service, request)

    @app.post("/try", include_in_schema=False)
    async def try_texts(request: Request) -> Response:
        return await _respond(_try_texts, service, request)

    @app.get("/health")
    async def health() -> Health:
        """Answers once the model is loaded, however busy it is."""
        return Health()

    @app.get("/model")
    async def model(request: Request) -> ModelInfo:
        """Its checksum, heads and dev scores, what each task reads, and this server's limits."""
        info = service.current.info
        request.scope["context"].checksum = info.checksum
        return info

    @app.get("/metrics", response_class=PlainTextResponse)
    async def metrics() -> Response:
        """Requests, batches, and each head's scores and abstentions, for Prometheus."""
        return Response(service.metrics.exposition(), media_type=CONTENT_TYPE)

    @app.get("/", response_class=HTMLResponse)
    async def try_out() -> Response:
        """A page for trying the model."""
        return page("/")

    @app.get("/docs", include_in_schema=False)
    async def docs() -> Response:
        return page("/docs")

    paths = {getattr(route, "path", "") for route in app.routes}
    app.add_middleware(Middleware, service=service, paths=paths, key=key)
    return app


class _App(FastAPI):
    def openapi(self) -> dict[str, Any]:
        """With the key, which FastAPI does not know of, as the middleware checks it."""
        schema = super().openapi()
        bearer = {"type": "http", "scheme": "bearer", "description": "The server's PALM_API_KEY."}
        schema["components"]["securitySchemes"] = {"bearer": bearer}
        schema["security"] = [{"bearer": []}] if self.state.has_key else []
        schema["paths"]["/health"]["get"]["security"] = []
        return schema


async def _respond(
    handle: Callable[[Service, bytes, RequestContext], Awaitable[Response]],
    service: Service,
    request: Request,
) -> Response:
    try:
        body = await _read_body(request, service.limits)
        return await handle(service, body, request.scope["context"])
    except HTTPException as error:
        # FastAPI's own handler would fail on half a surrogate pair in a quoted row.
        return _json({"detail": error.detail}, error.status_code, error.headers)
    except asyncio.CancelledError:  # The deadline for stopping has passed.
        return _json({"detail": "The server has stopped. Try again."}, 503)


async def _predict(service: Service, body: bytes, context: RequestContext) -> Response:
    asked, served, most = _parse(body, PredictRequest), service.current, service.limits.rows
    if len(asked.inputs) > most:
        raise HTTPException(
            422, f"There are {len(asked.inputs):,} rows, and the limit is {most:,}."
        )
    if asked.heads and asked.task is not None:
        raise HTTPException(422, "Give either `task` or `heads`, not both: a head names its task.")
    context.checksum, context.rows = served.info.checksum, len(asked.inputs)
    with _as_http_errors(context):
        reply = await service.answer(served, asked)
        predictions = with_ids(reply.predictions, asked.inputs, served.info.heads)
        warnings = {"warnings": reply.source.warnings()} if reply.source.notes else {}
        response = _json({"predictions": predictions, **warnings})
    _count(served, reply, context)
    return response


async def _try_texts(service: Service, body: bytes, context: RequestContext) -> Response:
    """The page's request. Each task is asked apart, so that it warns and fails for itself alone."""
    texts, served = _parse(body, TryRequest).texts, service.current
    context.checksum, context.rows = served.info.checksum, 1
    heads: list[HeadAnswer] = []
    main = [name for name, task in served.info.tasks.items() if not task.auxiliary]
    for task in main or served.info.tasks:
        if not (asked := request_for(task, texts, served.info)):
            heads += unanswered(task, served.info, warning="It needs a second text.")
            continue
        try:
            with _as_http_errors(context):
                reply = await service.answer(served, asked)
                heads += answered(task, served.info, reply)
        except HTTPException as error:
            heads += unanswered(task, served.info, error=error.detail)
        else:
            _count(served, reply, context)
    return _json({"model": served.info.model_dump(), "heads": list(map(asdict, heads))})


@contextmanager
def _as_http_errors(context: RequestContext) -> Iterator[None]:
    try:
        yield
    except BusyError as error:
        raise HTTPException(503, f"{error} Try again.", {"Retry-After": "1"}) from error
    except NotFiniteError as error:
        context.error = str(error)
        raise HTTPException(500, str(error)) from error
    except PalmError as error:
        raise HTTPException(422, str(error)[:_LONGEST_DETAIL]) from error
    except Exception as error:
        context.error = locate(error)
        raise HTTPException(500, "The model failed on this request.") from error


def _count(served: Served, reply: Reply, context: RequestContext) -> None:
    try:
        count_answers(served.head_metrics, reply.predictions)
    except Exception as error:  # A plug-in may answer in another form than its base class reads.
        context.error = locate(error)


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


def _parse(body: bytes, form: type[BodyT]) -> BodyT:
    def malformed(where: str, problem: str) -> HTTPException:
        example = json.dumps({next(iter(form.model_fields)): ["some text"]})
        detail = f"{where}: {problem}. Send JSON such as {example}."
        return HTTPException(422, detail)

    try:
        # pydantic's own parser would refuse the whole body for half an emoji in one row.
        content = json.loads(body.decode("utf-8-sig"))
    except (ValueError, RecursionError) as error:
        raise malformed("body", f"Invalid JSON: {error}") from error
    if not isinstance(content, dict):
        raise malformed("body", "Input should be an object")
    keys = form.model_fields
    for key in [key for key in content if key not in keys]:
        hint = suggest(key, keys, noun="keys")
        raise HTTPException(422, f"A request has no key {key[:100]!r}. {hint}")
    try:
        return form.model_validate(content)
    except ValidationError as error:
        first = error.errors(include_input=False)[0]
        raise malformed(str(first["loc"][0]), first["msg"]) from error


def _json(content: Any, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    return Response(to_json(content), status, headers, media_type="application/json")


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
