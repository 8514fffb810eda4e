"""What every request passes: the key on its way in; the checksum, counts and log on its way out."""

import logging
import time
import traceback
from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime, timezone
from pathlib import Path

from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from palm.serving.options import Key
from palm.serving.page import PAGES, page
from palm.serving.service import Service

log = logging.getLogger(__name__)

_METHODS = frozenset({"GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"})
_CHALLENGE = {"WWW-Authenticate": "Bearer"}


@dataclass
class RequestContext:
    """What a route leaves in `scope["context"]` for the log. None of it may be a request's text."""

    checksum: str | None
    status: int | None = None
    rows: int | None = None
    error: str | None = None


class Middleware:
    def __init__(
        self, app: ASGIApp, service: Service, paths: Collection[str], key: Key | None
    ) -> None:
        self._app, self._service, self._paths, self._key = app, service, paths, key

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        started = time.perf_counter()
        route = scope["path"] if scope["path"] in self._paths else "other"
        method = scope["method"] if scope["method"] in _METHODS else "other"
        authorized = self._key is None or self._key.accepts(_authorization(scope))
        checksum = self._service.current.info.checksum if authorized else None
        scope["context"] = context = RequestContext(checksum)

        if method == "HEAD":
            # Health checks send it. The server leaves out the body, by its own copy of the scope.
            scope = {**scope, "method": "GET"}

        async def send_with_checksum(message: Message) -> None:
            if message["type"] == "http.response.start":
                context.status = message["status"]
                if context.checksum:
                    header = (b"x-model-checksum", context.checksum.encode())
                    message["headers"] = [*message["headers"], header]
            await send(message)

        try:
            inner = self._app if authorized or route == "/health" else _refusal(method, route)
            await inner(scope, receive, send_with_checksum)
        except Exception as error:
            context.error = locate(error)
            if context.status is None:
                failure = JSONResponse({"detail": "The server failed on this request."}, 500)
                await failure(scope, receive, send_with_checksum)
        finally:
            seconds, status = time.perf_counter() - started, context.status or 500
            self._service.metrics.count_request(route, status, seconds)
            now = datetime.now(timezone.utc).isoformat(timespec="milliseconds")
            line = f"time={now} method={method} route={route} status={status}"
            log.info(f"{line} ms={1000 * seconds:.1f}{_details(context)}")


def locate(error: Exception) -> str:
    """An error's kind and place. Its message is left out, as that may quote a row."""
    frames = list(traceback.walk_tb(error.__traceback__))[-3:]
    places = (f"{Path(frame.f_code.co_filename).name}:{line}" for frame, line in reversed(frames))
    return f"{type(error).__name__} at {', from '.join(places)}"


def _authorization(scope: Scope) -> bytes:
    return next((value for name, value in scope["headers"] if name == b"authorization"), b"")


def _refusal(method: str, route: str) -> Response:
    # A browser sends no token as it opens a page. These hold nothing, and ask for the key.
    if method == "GET" and route in PAGES:
        return page(route, 401, _CHALLENGE)
    detail = "The key is missing or wrong. Send the header `Authorization: Bearer KEY`."
    return JSONResponse({"detail": detail}, 401, _CHALLENGE)


def _details(context: RequestContext) -> str:
    rows = "" if context.rows is None else f" rows={context.rows}"
    model = f" model={context.checksum[:12]}" if context.checksum else ""
    return rows + model + (f' error="{context.error}"' if context.error else "")
