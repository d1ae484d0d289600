"""Keeps what is derived from a catalog between fits, and redoes only the records that changed."""

from abc import ABC, abstractmethod
from threading import Lock
from typing import Any, Self, cast
from weakref import WeakKeyDictionary

from streamrec.plugin import Catalog, Record

VALUE_SEPARATOR = "|"
"""What the catalog puts between the values of an attribute that has several."""

_followers: WeakKeyDictionary[Catalog, dict[type, Any]] = WeakKeyDictionary()
_lock = Lock()


class Follower(ABC):
    """There is one of each subclass for a catalog, for as long as that lives."""

    _version = 0

    @classmethod
    def of(cls, catalog: Catalog) -> Self:
        with _lock:
            known = _followers.setdefault(catalog, {})
            # One that fails halfway is not put back.
            follower = cast(Self, known.pop(cls, None) or cls())
            if follower._version != catalog.version:
                for number in catalog.changed_since(follower._version).tolist():
                    follower.change(number, catalog.records.get(number))
                follower._version = catalog.version
            known[cls] = follower
        return follower

    @abstractmethod
    def change(self, number: int, record: Record | None) -> None:
        """Take note of a new, replaced or deleted record."""
