"""The queries of `Recommender`, answered by a running worker."""

from __future__ import annotations

import logging
from collections.abc import Hashable, Mapping
from functools import cache
from numbers import Integral
from typing import TYPE_CHECKING, Any, TypeVar, Unpack, cast

from pydantic import TypeAdapter

from streamrec.catalog import Record, Subject, parse_categories
from streamrec.errors import QueryError
from streamrec.fields import parse_id
from streamrec.results import (
    Description,
    Neighborhood,
    Plugins,
    Prediction,
    Rated,
    Recommendations,
)
from streamrec.service.remote import Remote
from streamrec.service.status import Status
from streamrec.service.wire import READER_ROWS
from streamrec.settings import Choices, Narrowing, Shaping

# Only queries that take or give columns import numpy.
if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

    from streamrec.events import Column
    from streamrec.writing import Id

    Columns = dict[str, NDArray[Any]]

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
