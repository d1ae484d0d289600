"""The queries that may take long: batches, `audience` and `describe`.

They take the engine's lock only where they need it, so that writes and other queries get a turn.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from streamrec import query
from streamrec.deadlines import check_deadline
from streamrec.engine.query.answers import SHORT_QUERIES, Answers
from streamrec.engine.query.audience import audience
from streamrec.engine.query.explain import describe_fit
from streamrec.engine.query.filters import Filters
from streamrec.engine.query.predict import Predicted
from streamrec.engine.query.recommend import as_columns
from streamrec.ids import Ids
from streamrec.jit.types import Array
from streamrec.query.request import Query, Request
from streamrec.results import Audience, Description

USERS_AT_ONCE = 8192
ROWS_AT_ONCE = 100_000
"""A slice of this size holds the engine for some 20 ms."""

Locked = Callable[[], AbstractContextManager[Answers]]
"""Takes the engine's lock, applies buffered writes, and gives what answers from them."""


def column(request: Request, name: str) -> Ids:
    """A batch's `users`, `items` or `ids`, checked and encoded."""
    check_deadline()
    given = request[name]
    return given if isinstance(given, Ids) else Ids.parse(given, name.removesuffix("s"))


def by_slices(request: Request, ask: Callable[[Request], dict[str, Array]]) -> dict[str, Array]:
    """The columns that `ask` gives for some users at a time, which bounds the working memory."""
    users = column(request, "users")
    step = min(USERS_AT_ONCE, max(ROWS_AT_ONCE // max(request.depth(), 1), 1))
    parts = [
        ask(request.replace(users=users.take(slice(start, start + step))))
        for start in range(0, max(len(users.codes), 1), step)
    ]
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def _recommend_many(request: Request, locked: Locked) -> dict[str, Array]:
    return by_slices(request, lambda some: _recommend_some(some, locked))


def _recommend_some(request: Request, locked: Locked) -> dict[str, Array]:
    check_deadline()
    users = request["users"]
    names = np.array(users.tolist(), object)
    with locked() as answers:
        request = answers.with_defaults(request)
        pipeline, n, filters = answers.pipeline(request), request["n"], Filters.of(request.values)
        fused, sizes = answers.for_events(request).recommend_many(pipeline, users, n, filters)
    rest = []
    for name in names[sizes == 0]:
        check_deadline()
        with locked() as answers:
            own = answers.for_events(request)
            rest.append(own.recommend(pipeline, name, n, filters, 0.0).items)
    columns = as_columns(names, fused, sizes, rest)
    if filters.explain:
        columns["because"] = np.fromiter((r.because for found in rest for r in found), object)
    if filters.fields:
        with locked() as answers:
            fields = (answers.fields_of(item, filters) for item in columns["item"])
            columns["fields"] = np.fromiter(fields, object)
    return columns


def _audience(request: Request, locked: Locked) -> Audience:
    def ask(part: Request) -> Any:
        with locked() as answers:
            return SHORT_QUERIES[part.query](answers, part)

    return audience(request, ask)


def _predict_detailed(request: Request, locked: Locked) -> Predicted:
    users, items = column(request, "users"), column(request, "items")
    with locked() as answers:
        return answers.predict_many(request, users, items)


def _similar_many(request: Request, locked: Locked) -> dict[str, Array]:
    ids = column(request, "ids")
    with locked() as answers:
        return answers.similar_many(request, ids)


def _describe(request: Request, locked: Locked) -> Description:
    limits = request["item"], request["n"], request["contains"], request["at_least"] or {}
    with locked() as answers:
        model, fitted, ratings = answers.fit_of(request["model"])
        if model.live:
            return describe_fit(model, fitted, ratings, *limits)
    # A fit never changes, and filtering a million rules takes seconds.
    return describe_fit(model, fitted, ratings, *limits)


LONG_QUERIES: dict[Query, Callable[[Request, Locked], Any]] = {
    query.RECOMMEND_MANY: _recommend_many,
    query.PREDICT_MANY: lambda request, locked: _predict_detailed(request, locked).ratings,
    query.PREDICT_DETAILED: _predict_detailed,
    query.SIMILAR_MANY: _similar_many,
    query.DESCRIBE: _describe,
    query.AUDIENCE: _audience,
}
