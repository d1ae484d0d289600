"""Turns away requests that should not reach a route."""

import hmac
from typing import Any

from pydantic_core import to_json
from starlette.datastructures import Headers
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from streamrec.errors import QueryError, SettingsError, StreamrecError
from streamrec.service import wire
from streamrec.settings import Settings

_OPEN_PATHS = frozenset({"/healthz", "/readyz"})


def json_response(content: Any, status: int = 200) -> Response:
    return Response(to_json(content, inf_nan_mode="null"), status, media_type="application/json")


def error_response(error: StreamrecError, status: int | None = None) -> Response:
    kind = next(kind for kind in wire.STATUSES if isinstance(error, kind))
    message = str(error).encode(errors="backslashreplace").decode()
    return json_response({"error": message, "type": kind.__name__}, status or wire.STATUSES[kind])


class Guard:
    """Plain ASGI, since it is on the path of every query."""

    def __init__(self, app: ASGIApp, settings: Settings, store: str) -> None:
        self._app, self._store = app, wire.fingerprint(store)
        self._key = settings.api_key.get_secret_value().encode() if settings.api_key else None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refusal = self._refusal(scope["path"], Headers(scope=scope))
        await (refusal or self._app)(scope, receive, send)

    def _refusal(self, path: str, headers: Headers) -> Response | None:
        # Without a key, a web page could reach loopback through a name of its own.
        if not self._key and not wire.is_loopback(_host_name(headers.get("host", "localhost"))):
            message = "this worker answers only to localhost; set api_key to use another name"
            return error_response(SettingsError(message), 403)
        if headers.get(wire.STORE_HEADER, self._store) != self._store:
            return error_response(QueryError("this worker follows another log"), 421)
        if self._key and path not in _OPEN_PATHS and not _bears(headers, self._key):
            message = "the worker needs its api_key; set it, or send `Authorization: Bearer KEY`"
            refusal = error_response(SettingsError(message), 401)
            refusal.headers["www-authenticate"] = "Bearer"
            return refusal
        if "transfer-encoding" in headers:
            return error_response(QueryError("send the body with a Content-Length"), 411)
        if int(headers.get("content-length", 0)) > wire.MAX_BODY_BYTES:
            message = f"the body is over the limit of {wire.MAX_BODY_BYTES >> 20} MiB; split it"
            return error_response(QueryError(message), 413)
        return None


def _host_name(header: str) -> str:
    return header[1:].partition("]")[0] if header.startswith("[") else header.partition(":")[0]


def _bears(headers: Headers, key: bytes) -> bool:
    scheme, _, given = headers.get("authorization", "").partition(" ")
    return hmac.compare_digest(given.encode("latin-1"), key) and scheme.lower() == "bearer"
