"""uvicorn's HTTP protocol, with a limit on a request's head and JSON for unreadable ones.

`run` hands it to uvicorn. It overrides methods that uvicorn does not document, so the tests check
each one.
"""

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


class Connection(HttpToolsProtocol):
    _head_bytes: int | None = 0
    """About how much of the next request's head has arrived. None within a body."""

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

    def send_400_response(self, msg: str) -> None:
        self.transport.write(
            b"HTTP/1.1 400 Bad Request\r\ncontent-type: application/json\r\nconnection: close\r\n"
            b"content-length: %d\r\n\r\n%s" % (len(_UNREADABLE), _UNREADABLE)
        )
        self.transport.close()
