"""Applies a query's filters: from its options to one mask of the items that a list may hold."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from streamrec.engine.ratings.catalog import CatalogStore
from streamrec.engine.ratings.vocabulary import Vocabulary
from streamrec.errors import unknown
from streamrec.plugin import Ints, Mask
from streamrec.query import FILTERS, LIST_OPTIONS

_DEFAULTS = {option.name: option.default for option in LIST_OPTIONS}
# `exclude` only takes a few items out, which the fused kernel does without a mask.
_NARROWING = frozenset(option.name for option in FILTERS) - {"exclude"}


class Filters:
    """A request's `query.LIST_OPTIONS`, each as an attribute of its name."""

    def __init__(self, given: Mapping[str, Any]) -> None:
        vars(self).update(_DEFAULTS, **given)
        self._narrowing = _NARROWING.intersection(given)
        self.narrow = bool(self._narrowing)
        """Whether the pipeline alone may well fail to fill the list."""

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...

    @staticmethod
    def of(values: Mapping[str, Any]) -> "Filters":
        """The filters among a request's values; `NO_FILTERS` itself if none has an effect."""
        given = {
            name: value
            for name, value in values.items()
            if name in _DEFAULTS and _has_effect(name, value)
        }
        return Filters(given) if given else NO_FILTERS

    def allowed(self, catalog: CatalogStore, vocabulary: Vocabulary) -> Mask | None:
        """Which items pass; None if all do."""
        if not self.narrow and not self.exclude:
            return None
        allowed = self.narrowed(catalog, vocabulary)
        allowed[self.excluded(vocabulary)] = False
        return allowed

    def narrowed(self, catalog: CatalogStore, vocabulary: Vocabulary) -> Mask:
        """Which items pass, `exclude` aside. A new filter takes effect here."""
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

    def unknown_candidates(self) -> list[str]:
        """The candidates that may be listed even if nothing is known of them, sorted.

        There are none under a filter that asks something of an item, such as a category.
        """
        if not self.candidates or self._narrowing - {"candidates", "exclude_categories"}:
            return []
        return sorted(set(self.candidates).difference(self.exclude))

    def note(self, catalog: CatalogStore) -> str | None:
        """Point out a category that nothing is in, which may be a typo or just sold out."""
        for name in (*(self.categories or ()), *(self.exclude_categories or ())):
            if not catalog.has_category(name):
                return unknown("category", name, list(catalog.category_sizes)[:1000])[:300]
        return None


NO_FILTERS = Filters({})


def _has_effect(name: str, value: object) -> bool:
    """An empty list lifts a filter, except that no candidates give an empty list."""
    return name == "candidates" or value not in (_DEFAULTS[name], (), [], {})


def _numbers(vocabulary: Vocabulary, names: list[str]) -> Ints:
    numbers = np.fromiter(map(vocabulary.number, names), np.int32, len(names))
    return numbers[numbers >= 0]
