"""uvicorn's HTTP protocol, with a limit on a request's head and JSON for unreadable ones.

`run` hands it to uvicorn. It overrides methods that uvicorn does not document, so the tests check
each one.
"""

import asyncio
from typing import Any, cast

from pydantic_core import to_json
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from streamrec.api import replies

# The parser's own limit on a URL. On headers it has none, and they are read before any key.
_MAX_HEAD_BYTES = 2**16
_UNREADABLE = to_json(
    replies.Error(
        "the request is not valid HTTP, or its URL or headers are over 64 KiB; "
        "percent-encode the URL, and send long lists by POST",
        "QueryError",
    )
)


class _Joining:
    """A transport that sends an answer's head with its body, as a send costs half a query."""

    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport, self._head = transport, b""
        self.is_closing = transport.is_closing

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)

    def write(self, data: bytes) -> None:
        if not self._head and data.startswith(b"HTTP/1.1 200 "):
            self._head = data
        else:
            self._transport.write(self._head + data)
            self._head = b""

    def flush(self) -> None:
        if self._head:  # HEAD gets no body
            self.write(b"")

    def close(self) -> None:
        self.flush()
        self._transport.close()


class Connection(HttpToolsProtocol):
    _head_bytes: int | None = 0
    """About how much of the next request's head has arrived. None within a body."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        self._joining = _Joining(transport)
        super().connection_made(cast(asyncio.Transport, self._joining))

    def data_received(self, data: bytes) -> None:
        if self._head_bytes is not None:
            self._head_bytes += len(data)
        super().data_received(data)
        if (self._head_bytes or 0) > _MAX_HEAD_BYTES and not self.transport.is_closing():
            self.send_400_response("")

    def on_headers_complete(self) -> None:
        self._head_bytes = None
        super().on_headers_complete()

    def on_message_complete(self) -> None:
        self._head_bytes = 0
        super().on_message_complete()

    def on_response_complete(self) -> None:
        self._joining.flush()
        super().on_response_complete()

    def send_400_response(self, msg: str) -> None:
        self.transport.write(
            b"HTTP/1.1 400 Bad Request\r\ncontent-type: application/json\r\nconnection: close\r\n"
            b"content-length: %d\r\n\r\n%s" % (len(_UNREADABLE), _UNREADABLE)
        )
        self.transport.close()
