"""Makes `protocol`'s calls to a worker on an asyncio event loop, for `AsyncClient`."""

import asyncio
from typing import Any

from httptools import HttpParserError, HttpResponseParser

from streamrec.client.http import CONNECT_SECONDS, Remote
from streamrec.client.protocol import Call, Exchange, Response

_Streams = tuple[asyncio.StreamReader, asyncio.StreamWriter]


class AsyncRemote:
    """Connections to the worker of a `Remote`. They belong to the loop that made them."""

    def __init__(self, remote: Remote) -> None:
        self.remote, self.loop = remote, asyncio.get_running_loop()
        headers = {"host": remote.authority.encode("idna"), **remote.headers}
        self._headers = b"".join(b"%s: %s\r\n" % (k.encode(), v) for k, v in headers.items())
        self._idle: list[_Streams] = []

    async def run(self, exchange: Exchange) -> Any:
        """Make the exchange's calls, and return its answer."""
        try:
            call = next(exchange)
            while True:
                call = exchange.send(await self._send(call))
        except StopIteration as done:
            return done.value

    async def _send(self, call: Call) -> Response:
        remote = self.remote
        while True:
            reused = self._idle.pop() if self._idle else None
            try:
                return await self._call(reused or await self._connect(), call)
            except (OSError, HttpParserError) as error:
                # The server closes idle connections, which shows only on their next use.
                if not reused or isinstance(error, TimeoutError):
                    raise remote.gone(error) from None

    async def _connect(self) -> _Streams:
        async with asyncio.timeout(CONNECT_SECONDS):
            return await asyncio.open_connection(*self.remote.address, ssl=self.remote.tls)

    async def _call(self, streams: _Streams, call: Call) -> Response:
        (reader, writer), body, reply = streams, call.body or b"", _Reply()
        start = f"{call.method} {self.remote.prefix}{call.path} HTTP/1.1".encode()
        try:
            async with asyncio.timeout(self.remote.timeout):
                head = b"%s\r\n%scontent-length: %d\r\n\r\n" % (start, self._headers, len(body))
                writer.write(head + body)
                while not reply.is_complete:
                    if not (data := await reader.read(2**16)):
                        raise ConnectionError("it closed the connection")
                    reply.parser.feed_data(data)
        except BaseException:
            writer.transport.abort()  # which also tells the worker to drop the query
            raise
        if reply.keeps_alive:
            self._idle.append(streams)
        else:
            writer.close()
        return Response(reply.parser.get_status_code(), b"".join(reply.parts))

    def close(self) -> None:
        while self._idle:
            self._idle.pop()[1].transport.abort()


class _Reply:
    def __init__(self) -> None:
        self.parser, self.parts = HttpResponseParser(self), list[bytes]()
        self.is_complete = self.keeps_alive = False

    def on_body(self, part: bytes) -> None:
        self.parts.append(part)

    def on_message_complete(self) -> None:
        self.is_complete, self.keeps_alive = True, self.parser.should_keep_alive()
