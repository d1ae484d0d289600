"""What a model has learned, as a table that a person can filter."""

from collections.abc import Iterator, Mapping
from itertools import islice
from numbers import Integral, Real

import numpy as np

from streamrec.engine.fits import Fitted
from streamrec.engine.guard import describe, guarded
from streamrec.engine.ratings import Ratings
from streamrec.engine.reasons import Labeller
from streamrec.errors import QueryError, unknown
from streamrec.plugin import Model
from streamrec.plugin.insight import Describes
from streamrec.results import Description

Cell = str | int | float


def describe_fit(
    model: Model,
    fitted: Fitted | None,
    ratings: Ratings,
    item: str | None,
    n: int,
    contains: str | None,
    at_least: Mapping[str, float],
) -> Description:
    if not fitted:
        return Description(str(model), [], note=f"the first fit of {model.name} is not ready yet")
    number = None if item is None else ratings.items.vocabulary.number(item)
    if number is not None and not 0 <= number < fitted.moment.items:
        return Description(
            str(model), [], note="the fit has not seen this item", fit_age=fitted.age
        )
    rows = _rows(fitted, Labeller(ratings), number, contains, at_least, n + 1)
    return Description(str(model), rows[:n], len(rows) > n, fit_age=fitted.age)


def _rows(
    fitted: Fitted,
    labels: Labeller,
    item: int | None,
    contains: str | None,
    at_least: Mapping[str, float],
    limit: int,
) -> list[dict[str, Cell]]:
    """The first rows of the model's own table that pass the filters."""
    model, fit = fitted.model, fitted.fit
    if not isinstance(fit, Describes):
        raise QueryError(f"{describe(model)} has nothing to describe")

    def matching() -> Iterator[dict[str, Cell]]:
        for given in fit.describe(labels, item):
            row = {str(name): _cell(value) for name, value in given.items()}
            numbers = {name: value for name, value in row.items() if not isinstance(value, str)}
            for name in at_least.keys() - numbers.keys():
                raise QueryError(unknown("column of numbers", name, numbers))
            found = not contains or any(
                contains.casefold() in str(v).casefold() for v in row.values()
            )
            if found and all(numbers[name] >= least for name, least in at_least.items()):
                yield row

    return guarded(model, lambda: list(islice(matching(), limit)))


def _cell(value: object) -> Cell:
    if isinstance(value, Integral):
        return int(value)
    return float(value) if isinstance(value, Real) and np.isfinite(float(value)) else str(value)
