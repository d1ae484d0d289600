"""A copy of the ratings that a model can be fitted on while they move on."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from streamrec.engine.data import DataView, sides_of
from streamrec.engine.guard import describe, guarded
from streamrec.engine.ratings import Ratings
from streamrec.errors import PluginError
from streamrec.events import Batch, Ids, Kind
from streamrec.plugin import Data, Fit, Model, Table


@dataclass(frozen=True)
class Frozen:
    """Users and items keep their numbers, so a fit can be used on the live ratings."""

    users: list[str]
    items: list[str]
    table: Table
    scale: tuple[float, float] | None
    memory: int

    @classmethod
    def of(cls, ratings: Ratings, data: Data) -> "Frozen":
        users, items = ratings.users.vocabulary.names, ratings.items.vocabulary.names
        return cls(list(users), list(items), data.by_user(), ratings.spread.declared, data.memory)

    def fit(self, model: Model, report: Callable[[int, int], None] = lambda *_: None) -> Fit:
        return checked_fit(model, self._thaw(report))

    def _thaw(self, report: Callable[[int, int], None]) -> DataView:
        table, ratings = self.table, Ratings(self.scale)
        users = np.arange(len(self.users), dtype=np.int32).repeat(np.diff(table.offsets))
        ratings.apply(
            Batch(
                np.where(table.stated, Kind.RATE, Kind.LIKE).astype(np.uint8),
                Ids(self.users, users),
                Ids(self.items, table.numbers.astype(np.int32)),
                table.ratings,
                table.times,
                np.ones(len(users), np.bool_),
            )
        )
        ratings.revalue_likes()
        return DataView(ratings, sides_of(ratings), self.memory, report)


def checked_fit(model: Model, data: Data) -> Fit:
    fit = guarded(model, model.fit, data)
    if not callable(getattr(fit, "score", None)):
        raise PluginError(f"{describe(model)} returned a {type(fit).__name__} that has no `score`")
    return fit
