"""Finding the running worker of a log, and asking it over HTTP."""

from __future__ import annotations

import json
import logging
from collections.abc import Hashable, Iterator, Mapping
from contextlib import suppress
from functools import cache
from http.client import HTTPConnection, HTTPException
from numbers import Integral
from typing import TYPE_CHECKING, Any, TypeVar, Unpack, cast
from urllib.parse import urlencode

from pydantic import TypeAdapter
from pydantic_core import from_json, to_json

from streamrec.api import wire
from streamrec.api.status import Status
from streamrec.api.wire import READER_ROWS
from streamrec.catalog import Record, Subject, parse_categories
from streamrec.errors import LogError, QueryError, StreamrecError
from streamrec.fields import parse_id
from streamrec.log.protocol import Log
from streamrec.log.records import Heartbeat, heartbeats
from streamrec.results import (
    Description,
    Neighborhood,
    Plugins,
    Prediction,
    Rated,
    Recommendations,
)
from streamrec.settings import Choices, Narrowing, Settings, Shaping

# Only queries that take or give columns import numpy.
if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

    from streamrec.events import Column
    from streamrec.writing import Id

    Columns = dict[str, NDArray[Any]]


_PROBE_SECONDS = 3.0
# On top of the wait for the log, since a query may have to build much of a model.
_ANSWER_SECONDS = 600.0
_LOOPBACK_OF = {"0.0.0.0": "127.0.0.1", "": "127.0.0.1", "::": "::1"}
_ERRORS = {kind.__name__: kind for kind in wire.STATUSES}


class WorkerGoneError(LogError):
    """The worker has stopped, or another has taken its address."""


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

    def get(self, route: str, parameters: Mapping[str, Any]) -> Any:
        given = {
            name: json.dumps(dict(value), default=float) if isinstance(value, Mapping) else value
            for name, value in parameters.items()
            if value is not None
        }
        return self._ask("GET", f"/v1/{route}?{urlencode(given, True, errors='replace')}", None)

    def post(self, route: str, body: Mapping[str, Any]) -> Any:
        return self._ask("POST", f"/v1/{route}", to_json(body, fallback=_as_json_type))

    def _ask(self, method: str, path: str, body: bytes | None) -> Any:
        status, reply = self._exchange(method, path, body)
        if status == 421:
            raise WorkerGoneError("a worker of another log has taken the address")
        try:
            answer = from_json(reply)
        except ValueError:
            raise QueryError(f"the worker refused the request with status {status}") from None
        if status != 200:
            raise _ERRORS.get(answer["type"], StreamrecError)(answer["error"])
        return answer

    def _exchange(self, method: str, path: str, body: bytes | None) -> tuple[int, bytes]:
        timeout = min(self._settings.wait, wire.MAX_WAIT_SECONDS) + _ANSWER_SECONDS
        while True:
            try:
                connection, reused = self._idle.pop(), True
            except IndexError:
                connection, reused = HTTPConnection(*self._address, timeout=timeout), False
            try:
                connection.request(method, path, body, self._headers)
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
            return response.status, reply

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()


def _as_json_type(value: Any) -> Any:
    """For what JSON lacks: numpy's numbers, and mappings other than dict."""
    if isinstance(value, Mapping):
        return dict(value)
    return value.item() if hasattr(value, "item") else str(value)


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


logger = logging.getLogger(__name__)

T = TypeVar("T")

_NUMBERS = {"rating": "float64", "score": "float64", "similarity": "float64", "support": "int64"}


class WorkerQueries:
    def __init__(self, remote: Remote, wait: float) -> None:
        self._remote = remote
        self._fresh = {"fresh": True, "wait": wait}

    def recommend(
        self, user: Id, n: int = 10, *, max_staleness: float = 0.0, **options: Unpack[Shaping]
    ) -> Recommendations:
        given = {"user": parse_id(user, "user"), "n": n, "max_staleness": max_staleness}
        return _typed(Recommendations, self._post("recommend", options, **given))

    def recommend_for(
        self, items: Column, n: int = 10, *, max_staleness: float = 0.0, **options: Unpack[Shaping]
    ) -> Recommendations:
        given = {"item": _items(items), "n": n, "max_staleness": max_staleness}
        return _typed(Recommendations, self._post("recommend", options, **given))

    def trending(self, n: int = 10, **options: Unpack[Shaping]) -> Recommendations:
        return _typed(Recommendations, self._post("trending", options, n=n))

    def predict(
        self, user: Id, item: Id, *, explain: bool = False, **choices: Unpack[Choices]
    ) -> Prediction:
        ids = {"user": parse_id(user, "user"), "item": parse_id(item, "item")}
        return _typed(Prediction, self._post("predict", choices, **ids, explain=explain))

    def similar(
        self, id: Id, n: int = 10, *, max_staleness: float = 0.0, **options: Unpack[Narrowing]
    ) -> Neighborhood:
        given = {"id": parse_id(id), "n": n, "max_staleness": max_staleness}
        return _typed(Neighborhood, self._post("similar", options, **given))

    def describe(
        self,
        model: str,
        n: int = 50,
        *,
        item: Id | None = None,
        contains: str | None = None,
        at_least: Mapping[str, float] | None = None,
    ) -> Description:
        name = None if item is None else parse_id(item, "item")
        limits = {"n": n, "item": name, "contains": contains, "at_least": at_least}
        return _typed(Description, self._post("describe", limits, model=model))

    def history(self, user: Id) -> list[Rated]:
        return _typed(list[Rated], self._get("history", user=parse_id(user, "user"))["ratings"])

    def record(self, id: Id, of: Subject = "item") -> Record | None:
        found = self._get("record", id=parse_id(id, of), of=of)["record"]
        return None if found is None else _typed(Record, found)

    def categories(self) -> dict[str, int]:
        return _typed(dict[str, int], self._get("categories")["categories"])

    def predict_many(
        self, users: Column, items: Column, **choices: Unpack[Choices]
    ) -> NDArray[np.float64]:
        who, what = _names(users, "user"), _names(items, "item")
        if len(who) != len(what):
            raise QueryError(f"there are {len(who)} users but {len(what)} items")
        return self._many("predict_many", choices, users=who, items=what)["rating"]

    def recommend_many(self, users: Column, n: int = 10, **options: Unpack[Shaping]) -> Columns:
        names = _names(users, "user")
        return self._many("recommend_many", {**_plain(options), "n": n}, users=names)

    def similar_many(self, ids: Column, n: int = 100, **choices: Unpack[Choices]) -> Columns:
        return self._many("similar_many", {**choices, "n": n}, ids=_names(ids, "id"))

    def plugins(self) -> Plugins:
        return _typed(Plugins, self._remote.get("plugins", {}))

    def status(self, wait: float) -> Status:
        return _typed(Status, self._remote.get("status", self._fresh | {"wait": wait}))

    def close(self) -> None:
        self._remote.close()

    def _get(self, route: str, **parameters: Any) -> Any:
        reply = self._remote.get(route, parameters | self._fresh)
        _warn_if_stale(reply)
        return reply

    def _post(self, route: str, options: Mapping[str, Any], **parameters: Any) -> Any:
        return self._remote.post(route, _plain(options) | parameters | self._fresh)

    def _many(self, route: str, shared: Mapping[str, Any], **columns: list[str]) -> Columns:
        import numpy as np

        sizes = shared.get("n"), shared.get("offset")
        depth = sum(int(size) for size in sizes if isinstance(size, Integral))
        # Small enough for either key, and for the worker to see to other queries in between.
        step, rows = max(READER_ROWS // max(depth, 1), 1), len(next(iter(columns.values())))
        found: dict[str, list[Any]] = {}
        for start in range(0, max(rows, 1), step):
            part = {name: column[start : start + step] for name, column in columns.items()}
            # Only the first part waits: the others are as fresh as it was.
            timing = self._fresh | ({"wait": 0} if start else {})
            reply = self._remote.post(route, {**shared, **part, **timing})
            if not start:
                _warn_if_stale(reply)
            for name, values in reply["columns"].items():
                found.setdefault(name, []).extend(values)
        return {name: np.array(found[name], _NUMBERS.get(name, object)) for name in found}


def _items(given: object) -> list[str]:
    return _names([given] if isinstance(given, str | int) else given, "item")


def _names(column: Column, role: str) -> list[str]:
    if isinstance(column, list):
        return [parse_id(name, role) for name in column]
    from streamrec.events import Ids

    return Ids.parse(column, role).tolist()


def _plain(options: Mapping[str, Any]) -> dict[str, Any]:
    """With lists in place of whatever arrays, sets or columns were given."""
    given = {name: value for name, value in options.items() if value is not None}
    for name in given.keys() & {"candidates", "exclude"}:
        given[name] = _items(given[name])
    for name in given.keys() & {"categories", "exclude_categories"}:
        given[name] = parse_categories(given[name])
    return given


_adapter = cache(TypeAdapter[Any])


def _typed(kind: type[T], reply: Any) -> T:
    return cast(T, _adapter(cast(Hashable, kind)).validate_python(reply))


def _warn_if_stale(reply: Mapping[str, Any]) -> None:
    """For the answers that have no field to say so."""
    if reply["stale"]:
        logger.warning("this answer is stale: the worker's lag is %d entries", reply["lag"])
