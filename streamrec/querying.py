"""The query methods, written once for `Recommender`, the sharded engine and `Client`.

Each builds a checked `Request` and returns whatever `_ask` gives for it. Nothing is done to the
answer here, so a subclass's `_ask` may also be a coroutine.
"""

from __future__ import annotations

import warnings
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from streamrec import query
from streamrec.fields import parse_id
from streamrec.query.options import MAX_STALENESS, N
from streamrec.query.request import Query, Request
from streamrec.query.values import ITEM_IDS
from streamrec.reports import Report

# A query to a running worker should not wait for numpy to load.
if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

    from streamrec.catalog import Record, Subject
    from streamrec.events import Column
    from streamrec.results import (
        Audience,
        Description,
        Interaction,
        Neighborhood,
        Prediction,
        Rated,
        Recommendations,
        Users,
    )

    Id = str | int
    Columns = dict[str, NDArray[Any]]

# mypy: disable-error-code="no-any-return"


class Queries(ABC):
    """`options` are those that `streamrec.query` declares; see docs/reference/queries.md.

    An option that is left out or None comes from the pipeline, or else has its usual default.
    """

    @abstractmethod
    def _ask(self, request: Request) -> Any:
        """Answer a request, in the form that the method of its name returns."""

    def answer(self, request: Request) -> Any:
        """For a caller that already has a checked request, such as the HTTP server."""
        return self._ask(request)

    def recommend(
        self, user: Id, n: int | None = None, *, max_staleness: float | None = None, **options: Any
    ) -> Recommendations:
        """The best n items, 10 by default, that the user has not rated.

        `items` is their basket or current page, which counts on top of their history.
        """
        values: dict[str, Any] = {"user": parse_id(user, "user")}
        if n is not None:
            values["n"] = N.parse(n)
        if max_staleness is not None:
            values["max_staleness"] = MAX_STALENESS.parse(max_staleness)
        if options:
            return self._ask(query.RECOMMEND.request(options, values))
        # The usual call takes about 11 µs in all, to which the general check would add a tenth.
        return self._ask(Request(query.RECOMMEND, values))

    def recommend_for(self, items: Column, n: int | None = None, **options: Any) -> Recommendations:
        """For a guest who likes these items: "people who bought these also bought"."""
        items = ITEM_IDS.parse(items)  # here a bad id is an EventError, as a bad user is
        return self._ask(query.RECOMMEND.request({"items": items, "n": n, **options}))

    def trending(self, n: int | None = None, **options: Any) -> Recommendations:
        """What is rated most just now, overall or in some `categories`."""
        return self._ask(query.TRENDING.request({"n": n, **options}))

    def similar(self, id: Id, n: int | None = None, **options: Any) -> Neighborhood:
        """An item's nearest items or, with `by="user"`, a user's nearest users."""
        return self._ask(query.SIMILAR.request({"id": id, "n": n, **options}))

    def predict(self, user: Id, item: Id, **options: Any) -> Prediction:
        """The rating that the user would give the item."""
        return self._ask(query.PREDICT.request({"user": user, "item": item, **options}))

    def describe(self, model: str, n: int | None = None, **options: Any) -> Description:
        """What a model, or a named pipeline's, has learned: its rules, trees or clusters.

        Rows may be limited to those about an `item`, those that `contains` some text, and those
        whose named columns are `at_least` so high. There are at most n, 50 by default.
        """
        return self._ask(query.DESCRIBE.request({"model": model, "n": n, **options}))

    def history(self, user: Id) -> list[Rated]:
        """The user's ratings, likes and behaviour, one row an item, newest first."""
        return self._ask(query.HISTORY.request({"user": user}))

    def interactions(self, user: Id) -> list[Interaction]:
        """All that the user did and was shown, with repeats and refunds, newest first."""
        return self._ask(query.INTERACTIONS.request({"user": user}))

    def record(self, id: Id, of: Subject = "item") -> Record | None:
        """An item's or a user's entry in the catalog."""
        return self._ask(query.RECORD.request({"id": id, "of": of}))

    def categories(self) -> dict[str, int]:
        """The items' categories, and how many items each holds."""
        return self._ask(query.CATEGORIES.request({}))

    def search(self, text: str, n: int | None = None, **options: Any) -> Recommendations:
        """The catalog's items whose titles hold all these words, the best match first."""
        return self._ask(query.SEARCH.request({"text": text, "n": n, **options}))

    def audience(self, item: Id, n: int | None = None, **options: Any) -> Audience:
        """The n users, 100 by default, who are most likely to want the item."""
        return self._ask(query.AUDIENCE.request({"item": item, "n": n, **options}))

    def users(self, n: int | None = None, *, start_after: str | None = None) -> Users:
        """The ids of n users, 1,000 by default, in text order. `more` says if others follow."""
        return self._ask(query.USERS.request({"n": n, "start_after": start_after}))

    def report(self, experiment: str | None = None) -> Report:
        """What each pipeline's lists have led to or, for an experiment, which variant does best."""
        return self._ask(query.REPORT.request({"experiment": experiment}))

    def recommend_many(self, users: Column, n: int | None = None, **options: Any) -> Columns:
        """The columns user, item, score and source, with up to n rows for each user.

        `explain` adds a column `because`, and `fields` a column of that name.
        """
        return self._ask(batch_request(query.RECOMMEND_MANY, {"users": users, "n": n, **options}))

    def predict_many(self, users: Column, items: Column, **options: Any) -> NDArray[np.float64]:
        """A predicted rating for each user and the item beside it."""
        return self._ask(
            batch_request(query.PREDICT_MANY, {"users": users, "items": items, **options})
        )

    def similar_many(self, ids: Column, n: int | None = None, **options: Any) -> Columns:
        """The columns id, neighbor, similarity and support, with up to n (100) rows for each id."""
        return self._ask(batch_request(query.SIMILAR_MANY, {"ids": ids, "n": n, **options}))


def batch_request(kind: Query, given: Mapping[str, Any]) -> Request:
    """A batch's request. Columns have no place for a note, so that becomes a warning."""
    request = kind.request(given)
    if note := request.note():
        warnings.warn(f"{kind.name}: {note}", stacklevel=3)
    return request
