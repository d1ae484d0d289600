"""The ASGI application: from a request to its route, and from any error to JSON.

It dispatches by itself, as a framework's handling of a request takes many times as long as a
warm query.
"""

import asyncio
import logging
import time
from functools import cached_property
from typing import Any
from urllib.parse import parse_qsl

from pydantic_core import from_json, to_json
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from streamrec.api import replies, requests, wire
from streamrec.errors import QueryError, StreamrecError
from streamrec.server import dashboard, openapi
from streamrec.server.auth import Auth, Headers, RefusedError
from streamrec.server.connection import CANCEL_ON_DISCONNECT
from streamrec.server.metrics import Metrics
from streamrec.server.routes import Route, Routes
from streamrec.server.watchdog import Watchdog
from streamrec.settings import Settings
from streamrec.worker.loop import Follower

logger = logging.getLogger(__name__)

_JSON = "application/json"
_JSON_TYPE = b"content-type", _JSON.encode()
_TEXT_TYPE = b"content-type", b"text/plain; version=0.0.4; charset=utf-8"


class App:
    def __init__(self, worker: Follower, settings: Settings, address: str) -> None:
        self._worker, self._metrics = worker, Metrics()
        self._watchdog = Watchdog(worker, settings)
        self.tick = self._watchdog.tick
        table = Routes(worker, settings, address, self._metrics, self._watchdog).table()
        self._metrics.expect(route.path for route in table if route.asks is requests.EVENTS)
        self._routes = {route.path: route for route in table}
        self._auth, self._has_key = Auth(settings, worker.logs[0].name), bool(settings.api_key)

    def close(self) -> None:
        self._auth.close()
        self._watchdog.close()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        began, route = time.perf_counter(), self._routes.get(scope["path"])
        headers = dict(scope["headers"])
        task, cancellable = asyncio.current_task(), scope[CANCEL_ON_DISCONNECT]
        if route and not route.writes:
            cancellable.add(task)
        try:
            self._auth.check_address(headers)
            if route:
                body = await self._answer(route, headers, scope, receive)
                kind = _TEXT_TYPE if route.gives is bytes else _JSON_TYPE
                status, head = 200, [(b"content-length", b"%d" % len(body)), kind]
            else:
                status, head, body = _parts(self._page(scope))
        except ClientDisconnect:
            return
        except asyncio.CancelledError:
            if task in cancellable or (route and route.writes):
                raise  # the server is stopping
            return
        except Exception as error:
            status, head, body = _parts(_error_response(error))
        finally:
            cancellable.discard(task)
        await send({"type": "http.response.start", "status": status, "headers": head})
        await send({"type": "http.response.body", "body": body})
        seconds = time.perf_counter() - began
        self._metrics.observe(_label(route, headers), status, seconds)

    async def _answer(
        self, route: Route, headers: Headers, scope: Scope, receive: Receive
    ) -> bytes:
        _check_method(scope, route.methods)
        if route.is_open:  # a probe may add parameters of its own
            return await route.answer(route.asks.request({}), self._auth.owner)
        caller = self._auth.identify(headers)
        caller.admit(route.writes or route.needs_api_key)
        caller.under_way += 1
        try:
            if scope["method"] == "POST":
                given = await _body(Request(scope, receive), caller.max_body_bytes)
            else:
                given = _parameters(scope["query_string"])
            asked = requests.with_page(requests.parse(route.asks, given), self._worker.pipelines)
            if route.asks is requests.EVENTS:
                key = headers.get(requests.IDEMPOTENCY_KEY.encode(), b"")
                asked.values[requests.IDEMPOTENCY_KEY] = key.decode("latin-1") or None
            caller.check(asked, self._worker.pipelines)
            return await route.answer(asked, caller)
        finally:
            caller.under_way -= 1

    def _page(self, scope: Scope) -> Response:
        if not (page := self._pages.get(scope["path"])):
            message = f"not found: {scope['path'][:200]}; /openapi.json lists the routes"
            raise RefusedError(404, QueryError(message))
        _check_method(scope, ("GET",))
        return page

    @cached_property
    def _pages(self) -> dict[str, Response]:
        """They are the same for every worker and hold no data, so they need no key."""
        document = openapi.document(list(self._routes.values()), self._has_key)
        return dashboard.pages() | {"/openapi.json": Response(to_json(document), media_type=_JSON)}


def _parts(response: Response) -> tuple[int, list[tuple[bytes, bytes]], bytes]:
    return response.status_code, response.raw_headers, bytes(response.body)


def _label(route: Route | None, headers: Headers) -> str:
    """The dashboard's own polling is not counted among users' queries."""
    if not route:
        return "other"
    return "dashboard" if b"streamrec-dashboard" in headers and not route.writes else route.path


def _check_method(scope: Scope, allowed: tuple[str, ...]) -> None:
    if (method := scope["method"]) not in allowed and not (method == "HEAD" and "GET" in allowed):
        message = f"method not allowed: {method} {scope['path']}; use {' or '.join(allowed)}"
        raise RefusedError(405, QueryError(message), allow=", ".join(allowed))


def _parameters(query: bytes) -> dict[str, Any]:
    """A name that is repeated gives a list."""
    try:
        pairs = parse_qsl(query.decode(), keep_blank_values=True, errors="strict")
    except UnicodeDecodeError:
        raise QueryError("the query is not valid UTF-8; encode it as such") from None
    if len(once := dict(pairs)) == len(pairs):
        return once
    given: dict[str, list[str]] = {}
    for name, value in pairs:
        given.setdefault(name, []).append(value)
    return {name: values if len(values) > 1 else values[0] for name, values in given.items()}


async def _body(request: Request, limit: int) -> Any:
    def too_large() -> RefusedError:
        message = f"the body is over the limit of {limit >> 20} MiB; split it"
        return RefusedError(413, QueryError(message))

    if int(request.headers.get("content-length", 0)) > limit:
        raise too_large()
    # A browser lets any site's page post other types without asking first.
    if request.headers.get("content-type", "").partition(";")[0].strip().lower() != _JSON:
        raise RefusedError(415, QueryError(f"send the body with `Content-Type: {_JSON}`"))
    if request.scope["query_string"]:
        raise QueryError("a POST takes its parameters in the body; move them there")
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > limit:
            raise too_large()
    try:
        return from_json(body.removeprefix(b"\xef\xbb\xbf"))
    except ValueError as error:
        raise QueryError(f"the body is not valid JSON: {error}") from None


def _error_response(error: Exception) -> Response:
    status, headers = None, None
    if isinstance(error, RefusedError):
        status, headers, error = error.status, error.headers, error.error
    elif not isinstance(error, StreamrecError):
        logger.error("a request failed", exc_info=error)
        error = StreamrecError("the worker failed on this request; see its log")
    kind = next(kind for kind in wire.STATUSES if isinstance(error, kind))
    reply = replies.Error(str(error).encode(errors="backslashreplace").decode(), kind.__name__)
    return Response(to_json(reply), status or wire.STATUSES[kind], headers, _JSON)
