"""Finds the running worker of a log, and makes `protocol`'s calls to it over blocking HTTP."""

from collections.abc import Iterator
from contextlib import suppress
from http.client import HTTPConnection, HTTPException
from typing import Any

from pydantic_core import from_json

from streamrec.api import wire
from streamrec.client.protocol import Call, Exchange, Response, WorkerGoneError
from streamrec.errors import LogError, QueryError
from streamrec.log.protocol import Log
from streamrec.log.records import Heartbeat, heartbeats
from streamrec.settings import Settings

_PROBE_SECONDS = 3.0
# On top of the wait for the log, since a query may have to build much of a model.
_ANSWER_SECONDS = 600.0
_LOOPBACK_OF = {"0.0.0.0": "127.0.0.1", "": "127.0.0.1", "::": "::1"}


class Remote:
    """One worker, or the replicas behind one address. Threads may share it."""

    def __init__(self, address: tuple[str, int], store: str, settings: Settings) -> None:
        self._address, self._settings = address, settings
        self._idle: list[HTTPConnection] = []
        self._headers = {
            wire.STORE_HEADER: store.encode(),
            "content-type": b"application/json",
        }
        if settings.api_key:
            self._headers["authorization"] = (
                f"Bearer {settings.api_key.get_secret_value()}".encode()
            )

    def run(self, exchange: Exchange) -> Any:
        """Make the exchange's calls, and return its answer."""
        try:
            call = next(exchange)
            while True:
                call = exchange.send(self._send(call))
        except StopIteration as done:
            return done.value

    def _send(self, call: Call) -> Response:
        timeout = min(self._settings.wait, wire.MAX_WAIT_SECONDS) + _ANSWER_SECONDS
        while True:
            try:
                connection, reused = self._idle.pop(), True
            except IndexError:
                connection, reused = HTTPConnection(*self._address, timeout=timeout), False
            try:
                connection.request(call.method, call.path, call.body, self._headers)
                response = connection.getresponse()
                reply = response.read()
            except ValueError:  # its text would quote the header
                connection.close()
                raise QueryError("api_key cannot be sent; remove its line breaks") from None
            except (OSError, HTTPException) as error:
                connection.close()
                # The server closes idle connections, which shows only on their next use.
                if reused and not isinstance(error, TimeoutError):
                    continue
                raise WorkerGoneError(f"the worker stopped answering ({error})") from None
            self._idle.append(connection)
            return Response(response.status, reply)

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()


def find_worker(log: Log, settings: Settings) -> Remote | None:
    """A worker that follows `log`. Until one has shown that it does, it is sent nothing."""
    outage = None
    try:
        beats = heartbeats(log)
    except LogError as error:
        beats, outage = [], error
    for address in dict.fromkeys(_addresses(beats, settings)):
        with suppress(OSError, HTTPException, ValueError, LookupError, TypeError):
            health = _probe(address)
            same_store = health["store"] == wire.fingerprint(log.name)
            if same_store or any(beat.worker == health["worker"] for beat in beats):
                return Remote(address, str(health["store"]), settings)
    if outage:
        raise outage
    return None


def _addresses(beats: list[Heartbeat], settings: Settings) -> Iterator[tuple[str, int]]:
    """Whoever can write to the store can forge a heartbeat, so one counts only on a known host."""
    if {"host", "port"} & settings.model_fields_set and settings.port:
        yield _LOOPBACK_OF.get(settings.host, settings.host), settings.port
    for beat in beats:
        host = _LOOPBACK_OF.get(beat.host, beat.host)
        if wire.is_loopback(host) and 0 < beat.port < 2**16:
            yield host, beat.port


def _probe(address: tuple[str, int]) -> Any:
    connection = HTTPConnection(*address, timeout=_PROBE_SECONDS)
    try:
        connection.request("GET", "/healthz")
        return from_json(connection.getresponse().read(1000))
    finally:
        connection.close()
