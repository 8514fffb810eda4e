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

from palm.serving.key import Key
from palm.serving.page import page
from palm.serving.service import Service

log = logging.getLogger(__name__)

_METHODS = frozenset({"GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"})
_CHALLENGE = {"WWW-Authenticate": "Bearer"}


@dataclass
class Visit:
    """What a route tells the door, in `scope["visit"]`. None of it may be a request's text."""

    checksum: str | None
    status: int | None = None
    rows: int | None = None
    fault: str | None = None


class Door:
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
        admitted = self._key is None or self._key.admits(_authorization(scope))
        scope["visit"] = visit = Visit(self._service.current.info.checksum if admitted else None)

        if method == "HEAD":
            # Health checks send it. The server leaves out the body, by its own copy of the scope.
            scope = {**scope, "method": "GET"}

        async def send_named(message: Message) -> None:
            if message["type"] == "http.response.start":
                visit.status = message["status"]
                if visit.checksum:
                    named = (b"x-model-checksum", visit.checksum.encode())
                    message["headers"] = [*message["headers"], named]
            await send(message)

        try:
            inner = self._app if admitted or route == "/health" else _refusal(method, route)
            await inner(scope, receive, send_named)
        except Exception as error:
            visit.fault = locate(error)
            if visit.status is None:
                failure = JSONResponse({"detail": "The server failed on this request."}, 500)
                await failure(scope, receive, send_named)
        finally:
            seconds, status = time.perf_counter() - started, visit.status or 500
            self._service.metrics.count_request(route, status, seconds)
            now = datetime.now(timezone.utc).isoformat(timespec="milliseconds")
            line = f"time={now} method={method} route={route} status={status}"
            log.info(f"{line} ms={1000 * seconds:.1f}{_details(visit)}")


def locate(error: Exception) -> str:
    """An error's kind and place. Its message is left out, as that may quote a row."""
    frames = list(traceback.walk_tb(error.__traceback__))[-3:]
    places = (f"{Path(frame.f_code.co_filename).name}:{line}" for frame, line in reversed(frames))
    return f"{type(error).__name__} at {', from '.join(places)}"


def _authorization(scope: Scope) -> bytes:
    return next((value for name, value in scope["headers"] if name == b"authorization"), b"")


def _refusal(method: str, route: str) -> Response:
    # A browser sends no token as it opens a page. This one holds nothing, and asks for the key.
    if (method, route) == ("GET", "/"):
        return page(401, _CHALLENGE)
    detail = "The key is missing or wrong. Send the header `Authorization: Bearer KEY`."
    return JSONResponse({"detail": detail}, 401, _CHALLENGE)


def _details(visit: Visit) -> str:
    rows = "" if visit.rows is None else f" rows={visit.rows}"
    model = f" model={visit.checksum[:12]}" if visit.checksum else ""
    return rows + model + (f' error="{visit.fault}"' if visit.fault else "")
