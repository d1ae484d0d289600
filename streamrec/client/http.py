"""Makes `protocol`'s calls to a worker over blocking HTTP."""

import ssl
from contextlib import suppress
from functools import cache
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from typing import Any
from urllib.parse import quote, urlsplit

from streamrec.api import wire
from streamrec.client.protocol import Call, Exchange, Response, WorkerGoneError
from streamrec.errors import QueryError
from streamrec.settings import Settings
from streamrec.threads import after_fork

CONNECT_SECONDS = 3.0
# On top of the wait for the log. The worker has the deadline; this is for one that is frozen.
_ANSWER_SECONDS = 600.0


class Remote:
    """One worker, or the replicas behind one address. Threads and forks may share it.

    Given the fingerprint of a `store`, a worker of any other log refuses its calls.
    """

    def __init__(self, url: str, settings: Settings, store: str | None = None) -> None:
        parts = urlsplit(url)
        self.url, self.authority, self.prefix = url, parts.netloc, quote(parts.path, "/%")
        self.tls = _tls_context() if parts.scheme == "https" else None
        self.address = parts.hostname or "", parts.port or (443 if self.tls else 80)
        self.timeout = min(settings.wait, wire.MAX_WAIT_SECONDS) + _ANSWER_SECONDS
        self.headers = {"content-type": b"application/json"}
        if store:
            self.headers[wire.STORE_HEADER] = store.encode()
        if settings.api_key:
            key = settings.api_key.get_secret_value()
            if {*key} & {"\r", "\n"}:
                raise QueryError("api_key cannot be sent; remove its line breaks")
            self.headers["authorization"] = f"Bearer {key}".encode()
        self._idle: list[HTTPConnection] = []
        after_fork(self)

    def run(self, exchange: Exchange) -> Any:
        """Make the exchange's calls, and return its answer."""
        try:
            call = next(exchange)
            while True:
                call = exchange.send(self._send(call))
        except StopIteration as done:
            return done.value

    def gone(self, error: Exception) -> WorkerGoneError:
        cause = str(error) or type(error).__name__
        return WorkerGoneError(
            f"the worker at {self.url} does not answer ({cause}); is it running?"
        )

    def _send(self, call: Call) -> Response:
        while True:
            try:
                connection, reused = self._idle.pop(), True
            except IndexError:
                connection, reused = self._connect(), False
            try:
                connection.request(call.method, self.prefix + call.path, call.body, self.headers)
                response = connection.getresponse()
                reply = response.read()
            except BaseException as error:
                connection.close()  # which also tells the worker to drop the query
                if not isinstance(error, OSError | HTTPException):
                    raise
                # The server closes idle connections, which shows only on their next use.
                if reused and not isinstance(error, TimeoutError):
                    continue
                raise self.gone(error) from None
            if not response.will_close:
                self._idle.append(connection)
            return Response(response.status, reply)

    def _connect(self) -> HTTPConnection:
        connection = (
            HTTPSConnection(*self.address, timeout=CONNECT_SECONDS, context=self.tls)
            if self.tls
            else HTTPConnection(*self.address, timeout=CONNECT_SECONDS)
        )
        try:
            connection.connect()
        except OSError as error:
            connection.close()
            raise self.gone(error) from None
        connection.sock.settimeout(self.timeout)
        return connection

    def close(self) -> None:
        with suppress(IndexError):
            while True:
                self._idle.pop().close()

    # Two processes on one socket would read each other's answers. The parent's stays open.
    _after_fork = close


@cache
def _tls_context() -> ssl.SSLContext:
    return ssl.create_default_context()
