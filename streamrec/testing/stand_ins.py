"""Components that wrap the one under test, to call it in ways that no query does."""

import pickle
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from streamrec.engine.models.process import checked_fit, packed
from streamrec.plugin import Cells, Combiner, Data, Fit, Floats, Ints, Model, Profile
from streamrec.plugin.insight import Predicts


def as_rating(combiner: type[Combiner]) -> type[Combiner]:
    """A scoring combiner that may predict, since only `predict` asks for one target alone."""
    base: Any = combiner

    class AsRating(base):  # type: ignore[misc]
        name, gives = f"{combiner.name}-as-rating", "rating"

    return AsRating


def item_by_item(model: Model) -> type[Model]:
    def learn(data: Data) -> Fit:
        fit = checked_fit(model, data)
        return _CellByCell(fit) if isinstance(fit, Predicts) else _ItemByItem(fit)

    return _wrapped(model, "item-by-item", learn)


def pickled(model: Model) -> type[Model]:
    """The model as a worker runs it: sent to another process, and its fit sent back."""

    def learn(data: Data) -> Any:
        sent = pickle.loads(packed(model, model))
        return pickle.loads(packed(model, checked_fit(sent, data)))

    return _wrapped(model, "pickled", learn)


def _wrapped(model: Model, how: str, learn: Callable[[Data], Fit]) -> type[Model]:
    class Wrapped(Model):
        name, gives, live = f"{model.name}-{how}", model.gives, model.live

        def fit(self, data: Data) -> Fit:
            return learn(data)

    return Wrapped


@dataclass(frozen=True)
class _ItemByItem:
    fit: Any

    def score(self, profile: Profile, items: Ints) -> Floats:
        return np.concatenate([self.fit.score(profile, one) for one in items[:, None]])


class _CellByCell(_ItemByItem):
    def predict(self, cells: Cells) -> Floats:
        singles = map(Cells, cells.users[:, None], cells.items[:, None])
        return np.concatenate([self.fit.predict(cell) for cell in singles])
