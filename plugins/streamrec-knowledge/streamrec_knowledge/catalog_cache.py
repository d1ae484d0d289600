"""Caches what is derived from a catalog, and updates it only for the records that changed."""

from abc import ABC, abstractmethod
from threading import Lock
from typing import Any, Self, cast
from weakref import WeakKeyDictionary

from streamrec.plugin import Catalog, Record

VALUE_SEPARATOR = "|"
"""What the catalog puts between the values of an attribute that has several."""

_caches: WeakKeyDictionary[Catalog, dict[type, Any]] = WeakKeyDictionary()
_lock = Lock()


class CatalogCache(ABC):
    """There is one of each subclass for a catalog, for as long as that lives."""

    _version = 0

    @classmethod
    def of(cls, catalog: Catalog) -> Self:
        with _lock:
            known = _caches.setdefault(catalog, {})
            # One that fails halfway is not put back.
            cache = cast(Self, known.pop(cls, None) or cls())
            if cache._version != catalog.version:
                for number in catalog.changed_since(cache._version).tolist():
                    cache.change(number, catalog.records.get(number))
                cache._version = catalog.version
            known[cls] = cache
        return cache

    @abstractmethod
    def change(self, number: int, record: Record | None) -> None:
        """Take note of a new, replaced or deleted record."""
