"""The methods of `Client` that ask."""

from __future__ import annotations

import logging
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, TypeVar, Unpack

from streamrec.catalog import Record, Subject
from streamrec.errors import LogError
from streamrec.results import (
    Answer,
    Description,
    Neighborhood,
    Plugins,
    Prediction,
    Rated,
    Recommendations,
)
from streamrec.service.client_base import ClientBase
from streamrec.service.status import Status
from streamrec.service.worker_queries import WorkerQueries
from streamrec.settings import Choices, Narrowing, Shaping

# These need numpy or numba, which a query to a running worker should not wait for.
if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

    from streamrec.engine import Recommender
    from streamrec.events import Column
    from streamrec.service.own_fold import Folded
    from streamrec.service.worker_queries import Columns
    from streamrec.writing import Id

logger = logging.getLogger(__name__)

T = TypeVar("T")

# `status` is asked in order to see the lag, so it does not wait long for that to pass.
_STATUS_WAIT_SECONDS = 5.0


class ClientQueries(ClientBase):
    def recommend(self, user: Id, n: int = 10, **options: Unpack[Shaping]) -> Recommendations:
        """The best n items that the user has not rated."""
        return self._query(lambda source: source.recommend(user, n, **options))

    def recommend_for(
        self, items: Column, n: int = 10, **options: Unpack[Shaping]
    ) -> Recommendations:
        """For a guest who likes these items: "people who bought these also bought"."""
        return self._query(lambda source: source.recommend_for(items, n, **options))

    def trending(self, n: int = 10, **options: Unpack[Shaping]) -> Recommendations:
        """What is rated most just now, overall or in some `categories`."""
        return self._query(lambda source: source.trending(n, **options))

    def predict(
        self, user: Id, item: Id, *, explain: bool = False, **choices: Unpack[Choices]
    ) -> Prediction:
        """The rating that the user would give the item."""
        return self._query(lambda source: source.predict(user, item, explain=explain, **choices))

    def similar(self, id: Id, n: int = 10, **options: Unpack[Narrowing]) -> Neighborhood:
        """An item's nearest items or, with `by="user"`, a user's nearest users."""
        return self._query(lambda source: source.similar(id, n, **options))

    def describe(
        self,
        model: str,
        n: int = 50,
        *,
        item: Id | None = None,
        contains: str | None = None,
        at_least: Mapping[str, float] | None = None,
    ) -> Description:
        """What a model has learned, as a table. See `Recommender.describe`."""
        return self._query(
            lambda source: source.describe(
                model, n, item=item, contains=contains, at_least=at_least
            )
        )

    def record(self, id: Id, of: Subject = "item") -> Record | None:
        """An item's or a user's entry in the catalog."""
        return self._query(lambda source: source.record(id, of))

    def categories(self) -> dict[str, int]:
        """The items' categories, and how many items each holds."""
        return self._query(lambda source: source.categories())

    def predict_many(
        self, users: Column, items: Column, **choices: Unpack[Choices]
    ) -> NDArray[np.float64]:
        """A predicted rating for each user and the item beside it."""
        return self._query(lambda source: source.predict_many(users, items, **choices))

    def recommend_many(self, users: Column, n: int = 10, **options: Unpack[Shaping]) -> Columns:
        """The columns user, item, score and source, with up to n rows for each user."""
        return self._query(lambda source: source.recommend_many(users, n, **options))

    def similar_many(self, ids: Column, n: int = 100, **choices: Unpack[Choices]) -> Columns:
        """The columns id, neighbor, similarity and support, with up to n rows for each id."""
        return self._query(lambda source: source.similar_many(ids, n, **choices))

    def history(self, user: Id) -> list[Rated]:
        """The user's ratings, likes and behaviour, newest first."""
        return self._query(lambda source: source.history(user))

    def status(self) -> Status:
        self._require_store()
        wait = min(self._settings.wait, _STATUS_WAIT_SECONDS)
        return self._ask(lambda worker: worker.status(wait), self._own_status)

    def _own_status(self) -> Status:
        folded, logs = self._own().current(), self._logs.current()
        status = Status.of(folded.engine.summary(), logs)
        status.stale, status.problems = folded.is_stale, folded.problems()
        status.add_store(logs, self._settings)
        return status

    def plugins(self) -> Plugins:
        """The components of the running worker or, without one, of this process."""

        def own() -> Plugins:
            from streamrec.plugin.registry import Registry

            return Registry(blocked=self._settings.blocked_plugins).describe()

        try:
            return self._ask(WorkerQueries.plugins, own)
        except LogError:
            return own()

    def _query(self, ask: Callable[[WorkerQueries | Recommender], T]) -> T:
        def answer_here() -> T:
            folded = self._sound(self._own().current())
            answer = ask(folded.engine)
            if isinstance(answer, Answer):
                answer.stale = folded.is_stale
            return answer

        self._require_store()
        return self._ask(ask, answer_here)

    def _sound(self, folded: Folded) -> Folded:
        """`folded`, once it is known to have data, and its problems have been said."""
        if folded.is_empty:
            raise self._no_data()
        for problem in folded.problems():
            logger.warning(problem)
        return folded
