"""What a query may ask of its list, besides the pipeline."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Annotated, Any, cast

import numpy as np
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from streamrec.catalog import parse_categories
from streamrec.engine.ratings.catalog import CatalogStore
from streamrec.engine.ratings.vocabulary import Vocabulary
from streamrec.errors import QueryError, unknown
from streamrec.events import Ids
from streamrec.plugin import Ints, Mask
from streamrec.settings import Choices, Shaping, explain

MAX_N = 10_000
MAX_LISTED = 100_000
_CHOICES = frozenset(Choices.__annotations__)


def listed_ids(given: object) -> list[str]:
    """One id, or a list of them, each once."""
    names = Ids.parse([given] if isinstance(given, str | int) else given, "item").tolist()
    if len(names) > MAX_LISTED:
        raise QueryError(f"a query may list at most {MAX_LISTED} items")
    return list(dict.fromkeys(names))


_Categories = Annotated[tuple[str, ...], BeforeValidator(parse_categories)]
_Ids = Annotated[list[str], BeforeValidator(listed_ids)]


class Filters(BaseModel):
    """The checked form of what `Shaping` adds to `Choices`."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    categories: _Categories = ()
    exclude_categories: _Categories = ()
    candidates: _Ids | None = None
    exclude: _Ids = []
    offset: int = Field(default=0, ge=0, le=MAX_N)
    keep_seen: bool = False
    diversity: float = Field(default=0.0, ge=0, le=1)
    explain: bool = False

    @staticmethod
    def split(given: Mapping[str, Any], allowed: type = Shaping) -> tuple[Filters, Choices]:
        """A query's keywords, which must be keys of `allowed`, as its filters and its choices."""
        if not given:
            return NO_FILTERS, {}
        if given.keys() <= _CHOICES:
            return NO_FILTERS, cast(Choices, given)
        for name in given.keys() - allowed.__annotations__.keys():
            raise QueryError(unknown("option", name, allowed.__annotations__))
        choices = {k: v for k, v in given.items() if k in _CHOICES}
        own = {k: v for k, v in given.items() if k not in choices and v is not None}
        try:
            filters = Filters(**own) if own else NO_FILTERS
        except ValidationError as error:
            raise QueryError(explain(error, "option", Filters)) from None
        return NO_FILTERS if vars(filters) == vars(NO_FILTERS) else filters, cast(Choices, choices)

    @property
    def narrow(self) -> bool:
        """Whether the pipeline alone may well fail to fill the list."""
        return bool(self.categories or self.exclude_categories or self.candidates is not None)

    def allowed(self, catalog: CatalogStore, vocabulary: Vocabulary) -> Mask | None:
        """Which pass; None if all do."""
        if not self.narrow and not self.exclude:
            return None
        allowed = self.narrowed(catalog, vocabulary)
        allowed[self.excluded(vocabulary)] = False
        return allowed

    def narrowed(self, catalog: CatalogStore, vocabulary: Vocabulary) -> Mask:
        """Which pass, `exclude` aside."""
        if self.categories:
            allowed = catalog.within(self.categories)
        else:
            allowed = np.ones(len(vocabulary), np.bool_)
        if self.exclude_categories:
            allowed &= ~catalog.within(self.exclude_categories)
        if self.candidates is not None:
            named = _numbers(vocabulary, self.candidates)
            passing, allowed[:] = allowed[named], False
            allowed[named] = passing
        return allowed

    def excluded(self, vocabulary: Vocabulary) -> Ints:
        return _numbers(vocabulary, self.exclude)

    def note(self, catalog: CatalogStore) -> str | None:
        """Point out a category that nothing is in, which may be a slip or just sold out."""
        for name in (*self.categories, *self.exclude_categories):
            if not catalog.has_category(name):
                return unknown("category", name, list(catalog.category_sizes)[:1000])[:300]
        return None


NO_FILTERS = Filters.model_construct(
    **{name: f.default for name, f in Filters.model_fields.items()}
)


def checked_n(n: object) -> int:
    if not (type(n) is int or isinstance(n, np.integer)) or not 1 <= n <= MAX_N:
        raise QueryError(f"n must be a whole number from 1 to {MAX_N}, not {n!r}")
    return int(n)


def checked_staleness(seconds: float) -> float:
    if not 0 <= seconds < math.inf:
        raise QueryError(f"max_staleness must be a number of seconds from 0 up, not {seconds!r}")
    return seconds


def _numbers(vocabulary: Vocabulary, names: list[str]) -> Ints:
    numbers = np.fromiter(map(vocabulary.number, names), np.int32, len(names))
    return numbers[numbers >= 0]
