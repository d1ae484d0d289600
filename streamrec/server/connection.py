"""uvicorn's server and HTTP protocol, with the limits that they lack.

They bound a request's head, idle connections and their number, and cancel the work of a client
that has gone. Both override methods that uvicorn does not document, so the tests check each one.
"""

import asyncio
import socket
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any, cast

import uvicorn
from pydantic_core import to_json
from starlette.types import ASGIApp
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from streamrec.api import replies

CANCEL_ON_DISCONNECT = "streamrec.cancel_on_disconnect"
"""The key in a request's scope of a set. A task in it is taken out and cancelled if need be."""
BACKLOG = 2048
IDLE_SECONDS = 10.0
"""How long a connection may take over a request's head, or pause within a body or a reply."""

# The parser's own limit on a URL. On headers it has none, and they are read before any key.
_MAX_HEAD_BYTES = 2**16
_UNREADABLE = to_json(
    replies.Error(
        "the request is not valid HTTP, or its URL or headers are over 64 KiB; "
        "percent-encode the URL, and send long lists by POST",
        "QueryError",
    )
)
_DRAIN_SECONDS = 5
# asyncio accepts so many at once before any can be closed, and each takes a file.
_ACCEPTED_AT_ONCE = 32
_RESERVED_FILES = 320


class Server(uvicorn.Server):
    """Calls `tick` ten times a second, on the event loop."""

    def __init__(self, app: ASGIApp, tick: Callable[[], None]) -> None:
        self._tick, self._idle = tick, dict[Connection, float]()
        config = uvicorn.Config(
            app,
            interface="asgi3",
            http=cast(Any, partial(Connection, self._idle, _max_connections())),
            backlog=_ACCEPTED_AT_ONCE,
            log_config=None,
            access_log=False,
            lifespan="off",
            ws="none",
            proxy_headers=False,
            server_header=False,
            timeout_graceful_shutdown=_DRAIN_SECONDS,
        )
        super().__init__(config)

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        for listener in sockets or ():
            listener.listen(BACKLOG)  # asyncio has set it to the number accepted at once

    async def on_tick(self, counter: int) -> bool:
        self._tick()
        oldest = time.monotonic() - IDLE_SECONDS
        while self._idle and next(iter(self._idle.values())) < oldest:
            next(iter(self._idle)).end_if_stalled()
        return await super().on_tick(counter)


def _max_connections() -> int:
    """As many as leave files for the store, for fits and for those not yet closed."""
    if sys.platform == "win32":
        return sys.maxsize
    import resource

    files = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return max(files - _RESERVED_FILES, files // 4) if files > 0 else sys.maxsize


class _WholeReply:
    """The transport of one reply, which sends its head together with its body.

    uvicorn would send them apart, and each sending gives up the GIL and wakes the client.
    """

    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport, self._head = transport, b""
        self.close, self.is_closing = transport.close, transport.is_closing

    def write(self, data: bytes) -> None:
        if self._head:
            self._transport.write(self._head + data)
        self._head = b"" if self._head else data


class Connection(HttpToolsProtocol):
    """`idle` holds those that wait for their clients, and since when, the oldest first."""

    def __init__(self, idle: dict["Connection", float], limit: int, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._idle, self._limit = idle, limit
        self._head_bytes: int | None = 0
        """About how much of the next request's head has arrived. None within a body."""
        self._unsent = 0
        self._cancellable: set[asyncio.Task[Any]] = set()

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._wait_for_client()
        if len(self.connections) > self._limit:
            next(iter(self._idle))._end()

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._idle.pop(self, None)
        while self._cancellable:
            self._cancellable.pop().cancel()

    def data_received(self, data: bytes) -> None:
        if self._head_bytes is not None:
            self._head_bytes += len(data)
        elif self in self._idle:
            self._wait_for_client()
        super().data_received(data)
        if (self._head_bytes or 0) > _MAX_HEAD_BYTES and not self.transport.is_closing():
            self.send_400_response("")

    def on_headers_complete(self) -> None:
        self._head_bytes = None
        cast(dict[str, Any], self.scope)[CANCEL_ON_DISCONNECT] = self._cancellable
        super().on_headers_complete()
        if self.scope["method"] == "GET" and self.cycle:
            self.cycle.transport = cast(asyncio.Transport, _WholeReply(self.transport))

    def on_message_complete(self) -> None:
        self._head_bytes = 0
        super().on_message_complete()
        if not self.cycle.response_complete:
            self._idle.pop(self, None)
        if not self.pipeline:
            self.flow.resume_reading()  # after a long body it has paused, and would miss a close

    def on_response_complete(self) -> None:
        if not self.pipeline or self._head_bytes is None:
            self._wait_for_client()
        if self.pipeline:
            super().on_response_complete()
        else:  # uvicorn would set a timer after each reply, and `idle` does that job
            self.flow.resume_reading()

    def send_400_response(self, msg: str) -> None:
        self.transport.write(
            b"HTTP/1.1 400 Bad Request\r\ncontent-type: application/json\r\nconnection: close\r\n"
            b"content-length: %d\r\n\r\n%s" % (len(_UNREADABLE), _UNREADABLE)
        )
        self.transport.close()

    def end_if_stalled(self) -> None:
        """End it, unless its client is still reading a long reply."""
        before, self._unsent = self._unsent, self.transport.get_write_buffer_size()
        if self._unsent in (0, before):
            self._end()
        else:
            self._wait_for_client()

    def _wait_for_client(self) -> None:
        self._idle.pop(self, None)
        self._idle[self] = time.monotonic()

    def _end(self) -> None:
        del self._idle[self]
        self.connections.discard(self)
        self.transport.abort()
