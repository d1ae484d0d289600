"""An inverted index of the users' attributes, in which `demographic` finds similar users."""

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from streamrec.plugin import Floats, Ints, Mask, Record
from streamrec_knowledge.catalog_cache import VALUE_SEPARATOR, CatalogCache

CATEGORIES = "categories"
"""A user's categories count as one more attribute, of this name."""

Key = tuple[str, str | None]
"""An attribute and a value. Under None stand all its values that are numbers."""


class Attribute(NamedTuple):
    """One attribute of one user. A number is its only value."""

    name: str
    values: tuple[str, ...]
    number: float | None

    def index_keys(self) -> Iterator[Key]:
        yield from ((self.name, value.casefold()) for value in self.values)
        if self.number is not None:
            yield self.name, None


def attributes_of(record: Record) -> Iterator[Attribute]:
    for name, given in record.attributes.items():
        values = tuple(filter(None, map(str.strip, str(given).split(VALUE_SEPARATOR))))
        if values:
            yield Attribute(name, values, _number(str(given)))
    if record.categories:
        yield Attribute(CATEGORIES, record.categories, None)


def _number(text: str) -> float | None:
    """A file gives every value as text."""
    try:
        number = float(text)
    except ValueError:
        return None
    return number if math.isfinite(number) else None


class AttributeIndex(CatalogCache):
    def __init__(self) -> None:
        self.of_user: dict[int, list[Attribute]] = {}
        self._postings: dict[Key, dict[int, float]] = defaultdict(dict)
        self._arrays: dict[Key, tuple[Ints, Floats]] = {}

    def change(self, number: int, record: Record | None) -> None:
        before = self.of_user.pop(number, [])
        for key in {key for attribute in before for key in attribute.index_keys()}:
            self._arrays.pop(key, None)
            del self._postings[key][number]
            if not self._postings[key]:
                del self._postings[key]
        if record and (attributes := list(attributes_of(record))):
            self.of_user[number] = attributes
            for attribute in attributes:
                for key in attribute.index_keys():
                    self._arrays.pop(key, None)
                    self._postings[key][number] = attribute.number or 0.0

    def matching(
        self, attribute: Attribute, tolerance: float | None, users: int
    ) -> tuple[Mask, str]:
        """Who shares a value, or has a number within `tolerance` deviations; and that in words."""
        mask = np.zeros(users, np.bool_)
        if attribute.number is None or tolerance is None:
            for value in attribute.values:
                mask[self._users_with((attribute.name, value.casefold()))[0]] = True
            return mask, f"{attribute.name} {' or '.join(attribute.values)}"
        members, numbers = self._users_with((attribute.name, None))
        # Rounded, as the order of summing must not move the edge.
        radius = float(f"{tolerance * numbers.std():.6g}")
        mask[members[np.abs(numbers - attribute.number) <= radius]] = True
        return mask, f"{attribute.name} {attribute.values[0]} ± {radius:.2g}"

    def _users_with(self, key: Key) -> tuple[Ints, Floats]:
        if key not in self._arrays:
            held = self._postings[key]
            self._arrays[key] = np.fromiter(held, np.intp), np.fromiter(held.values(), np.float64)
        return self._arrays[key]
