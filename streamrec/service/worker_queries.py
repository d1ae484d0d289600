"""The queries of `Recommender`, answered by a running worker."""

import logging
from collections.abc import Hashable, Mapping
from functools import cache
from typing import Any, TypeVar, Unpack, cast

import numpy as np
from numpy.typing import NDArray
from pydantic import TypeAdapter

from streamrec.errors import QueryError
from streamrec.events import Column, Ids
from streamrec.fields import parse_id
from streamrec.results import (
    Neighborhood,
    Plugins,
    Prediction,
    Rated,
    Recommendations,
)
from streamrec.service.remote import Remote
from streamrec.service.status import Status
from streamrec.settings import Choices

logger = logging.getLogger(__name__)

T = TypeVar("T")
Columns = dict[str, NDArray[Any]]

# Rows of a reply. More would keep the worker from other queries, and swell its memory.
_ROWS_PER_REQUEST = 100_000
_NUMBERS = {
    "rating": np.float64,
    "score": np.float64,
    "similarity": np.float64,
    "support": np.int64,
}


class WorkerQueries:
    def __init__(self, remote: Remote, wait: float) -> None:
        self._remote = remote
        self._fresh = {"fresh": True, "wait": wait}

    def recommend(self, user: str | int, n: int, **choices: Unpack[Choices]) -> Recommendations:
        reply = self._get("recommend", choices, user=parse_id(user, "user"), n=n)
        return _typed(Recommendations, reply)

    def predict(self, user: str | int, item: str | int, **choices: Unpack[Choices]) -> Prediction:
        ids = {"user": parse_id(user, "user"), "item": parse_id(item, "item")}
        return _typed(Prediction, self._get("predict", choices, **ids))

    def similar(self, id: str | int, n: int, **choices: Unpack[Choices]) -> Neighborhood:
        return _typed(Neighborhood, self._get("similar", choices, id=parse_id(id), n=n))

    def history(self, user: str | int) -> list[Rated]:
        reply = self._get("history", {}, user=parse_id(user, "user"))
        _warn_if_stale(reply)
        return _typed(list[Rated], reply["ratings"])

    def predict_many(
        self, users: Column, items: Column, **choices: Unpack[Choices]
    ) -> NDArray[np.float64]:
        who, what = Ids.parse(users, "user").tolist(), Ids.parse(items, "item").tolist()
        if len(who) != len(what):
            raise QueryError(f"there are {len(who)} users but {len(what)} items")
        return self._many("predict_many", choices, users=who, items=what)["rating"]

    def recommend_many(self, users: Column, n: int, **choices: Unpack[Choices]) -> Columns:
        names = Ids.parse(users, "user").tolist()
        return self._many("recommend_many", {**choices, "n": n}, users=names)

    def similar_many(self, ids: Column, n: int, **choices: Unpack[Choices]) -> Columns:
        return self._many("similar_many", {**choices, "n": n}, ids=Ids.parse(ids, "id").tolist())

    def plugins(self) -> Plugins:
        return _typed(Plugins, self._remote.get("plugins", {}))

    def status(self, wait: float) -> Status:
        return _typed(Status, self._remote.get("status", self._fresh | {"wait": wait}))

    def close(self) -> None:
        self._remote.close()

    def _get(self, route: str, choices: Mapping[str, Any], **parameters: Any) -> Any:
        return self._remote.get(route, {**choices, **parameters, **self._fresh})

    def _many(self, route: str, shared: Mapping[str, Any], **columns: list[str]) -> Columns:
        n, rows = shared.get("n"), len(next(iter(columns.values())))
        step = max(_ROWS_PER_REQUEST // (n if isinstance(n, int) and n > 0 else 1), 1)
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


_adapter = cache(TypeAdapter[Any])


def _typed(kind: type[T], reply: Any) -> T:
    return cast(T, _adapter(cast(Hashable, kind)).validate_python(reply))


def _warn_if_stale(reply: Mapping[str, Any]) -> None:
    """For the answers that have no field to say so."""
    if reply["stale"]:
        logger.warning("this answer is stale: the worker's lag is %d entries", reply["lag"])
