"""A copy of the ratings that a model can be fitted on while they move on."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from streamrec.catalog import CatalogEvent
from streamrec.engine.data import DataView, sides_of
from streamrec.engine.guard import describe, guarded
from streamrec.engine.ratings import Ratings
from streamrec.errors import PluginError
from streamrec.events import Batch, Ids
from streamrec.plugin import Data, Fit, Model


@dataclass(frozen=True)
class Frozen:
    """Users and items keep their numbers, so a fit can be used on the live ratings."""

    events: Batch
    catalog: list[CatalogEvent]
    scale: tuple[float, float] | None
    memory: int

    @classmethod
    def of(cls, ratings: Ratings, data: Data) -> "Frozen":
        events = ratings.dump(ratings.users.numbers)
        users, items = (Ids(list(ids.names), ids.codes) for ids in (events.users, events.items))
        catalog = [event for side in ratings.catalogs.values() for event in side.dump()]
        return cls(
            replace(events, users=users, items=items), catalog, ratings.spread.declared, data.memory
        )

    def fit(self, model: Model, report: Callable[[int, int], None] = lambda *_: None) -> Fit:
        ratings = Ratings(self.scale)
        ratings.apply(self.events)
        ratings.apply_catalog(self.catalog)
        ratings.revalue_unstated()
        return checked_fit(model, DataView(ratings, sides_of(ratings), self.memory, report))


def checked_fit(model: Model, data: Data) -> Fit:
    fit = guarded(model, model.fit, data)
    if not callable(getattr(fit, "score", None)):
        raise PluginError(f"{describe(model)} returned a {type(fit).__name__} that has no `score`")
    return fit
