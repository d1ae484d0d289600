"""Applies a query's filters: from its options to the items that a list may hold."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from streamrec import expressions
from streamrec.catalog import Record
from streamrec.engine.query.conditions import compiled, unknown_attribute
from streamrec.engine.query.program import NO_CONDITIONS, passing
from streamrec.engine.ratings.catalog import CatalogStore
from streamrec.engine.ratings.vocabulary import Vocabulary
from streamrec.engine.store import Store
from streamrec.errors import unknown
from streamrec.jit.arrays import as_numbers
from streamrec.plugin import Ints, Mask
from streamrec.query.options import EVENTS, LIST_OPTIONS

RECORD_FIELDS = ("title", "categories", "text")
"""What `fields` may name besides attributes."""

_DEFAULTS = {option.name: option.default for option in LIST_OPTIONS if option is not EVENTS}
_DEFAULTS["pipeline_categories"] = None  # from `Request.narrowing`
# `exclude` only takes a few items out, and `filter` tests items one by one. Neither needs a mask.
_MASKING = frozenset({"categories", "exclude_categories", "candidates"})
_NARROWING = _MASKING | {"filter", "max_per"}
_PLACING = frozenset({"pin", "max_per", "explore"})
_LATER_STEPS = _PLACING | {"offset", "diversity", "explain", "exclude_seen"}
_NO_ITEMS = np.empty(0, np.int32)


class Filters:
    """A request's `query.LIST_OPTIONS`, each as an attribute of its name."""

    conditions = NO_CONDITIONS
    """`filter` and `boost`, once `compile` has run."""

    def __init__(self, given: Mapping[str, Any]) -> None:
        self.__dict__ = {**_DEFAULTS, **given}
        self.narrow = not _NARROWING.isdisjoint(given)
        """Whether the pipeline alone may well fail to fill the list."""
        self.needs_mask = not _MASKING.isdisjoint(given)
        self.places_items = not _PLACING.isdisjoint(given)
        self.has_later_step = not _LATER_STEPS.isdisjoint(given)
        """Whether a list takes more than one call of the fused kernel."""

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...

    @staticmethod
    def of(values: Mapping[str, Any]) -> "Filters":
        """The filters among a request's values; `NO_FILTERS` itself if none has an effect.

        An empty value lifts a filter, except that no candidates give an empty list.
        """
        given = {
            name: value
            for name, value in values.items()
            if name in _DEFAULTS and (value or name == "candidates")
        }
        return Filters(given) if given else NO_FILTERS

    @property
    def rules_out(self) -> bool:
        """Whether any item may fail to pass."""
        return bool(self.needs_mask or self.filter or self.exclude)

    @property
    def reads_user(self) -> bool:
        """Whether `filter` or `boost` names an attribute of the user."""
        for text in self.boost or ():
            if expressions.parse(text).reads_user:
                return True
        return bool(self.filter) and expressions.parse(self.filter).reads_user

    def compile(self, catalog: CatalogStore, user: Record | None = None) -> None:
        """Set `conditions`, which hold until the catalog changes."""
        if self.filter or self.boost:
            boost, variables = self.boost or {}, self.vars or {}
            self.conditions = compiled(catalog.columns, self.filter, boost, variables, user)

    def allowed(self, catalog: CatalogStore, vocabulary: Vocabulary) -> Mask | None:
        """Which items pass; None if all do."""
        if not self.rules_out:
            return None
        allowed = self.mask(catalog, vocabulary)
        allowed[self.excluded(vocabulary)] = False
        if self.filter:
            items = as_numbers(np.flatnonzero(allowed))
            allowed[items] = passing(self.conditions, items)
        return allowed

    def passing(self, items: Ints, catalog: CatalogStore, vocabulary: Vocabulary) -> Mask:
        """`allowed[items]`, without testing any other item."""
        if self.filter:
            passed = passing(self.conditions, as_numbers(items))
        else:
            passed = np.ones(len(items), np.bool_)
        if self.needs_mask:
            passed &= self.mask(catalog, vocabulary)[items]
        return passed & ~np.isin(items, self.excluded(vocabulary)) if self.exclude else passed

    def mask(self, catalog: CatalogStore, vocabulary: Vocabulary) -> Mask:
        """Which items pass the categories and the candidates."""
        if self.categories:
            allowed = catalog.within(self.categories)
        else:
            allowed = np.ones(len(vocabulary), np.bool_)
        if self.pipeline_categories:
            allowed &= catalog.within(self.pipeline_categories)
        if self.exclude_categories:
            allowed &= ~catalog.within(self.exclude_categories)
        if self.candidates is not None:
            named = _numbers(vocabulary, self.candidates)
            passed, allowed[:] = allowed[named], False
            allowed[named] = passed
        return allowed

    def excluded(self, vocabulary: Vocabulary) -> Ints:
        return _numbers(vocabulary, self.exclude) if self.exclude else _NO_ITEMS

    def unknown_candidates(self, catalog: CatalogStore) -> list[str]:
        """The candidates that may be listed even if nothing is known of them, sorted.

        There are none under a filter that asks something of an item, such as a category.
        """
        if not self.candidates or self.categories or self.filter or catalog.only_listed:
            return []
        return sorted(set(self.candidates).difference(self.exclude))

    def note(self, catalog: CatalogStore) -> str | None:
        """Point out a category or a field that nothing has, which may be a typo or sold out."""
        if self.needs_mask:
            for name in (*(self.categories or ()), *(self.exclude_categories or ())):
                if not catalog.has_category(name):
                    return unknown("category", name, list(catalog.category_sizes)[:1000])[:300]
        for name in self.fields or ():
            if name not in catalog.columns.names and name not in RECORD_FIELDS:
                return unknown_attribute(name, catalog.columns, *RECORD_FIELDS)
        return None

    def pin_note(self, store: Store) -> str | None:
        for name in self.pin or ():
            item = store.ratings.items.vocabulary.number(name)
            if item < 0 or not store.data.exists[item]:
                return f"the pinned item {name!r} has neither ratings nor a record"
        return None

    def fields_of(self, record: Record | None) -> dict[str, Any]:
        """What `fields` asks of a record, with None for what it lacks."""
        record = record or Record()
        named = {"title": record.title, "categories": list(record.categories), "text": record.text}
        return {name: record.attributes.get(name, named.get(name) or None) for name in self.fields}


NO_FILTERS = Filters({})


def _numbers(vocabulary: Vocabulary, names: list[str]) -> Ints:
    numbers = np.fromiter(map(vocabulary.number, names), np.int32, len(names))
    return numbers[numbers >= 0]
