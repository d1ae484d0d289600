"""An index of the users' attributes, to find those who are like one of them."""

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from streamrec.plugin import Floats, Ints, Mask, Record
from streamrec_knowledge.following import VALUE_SEPARATOR, Follower

CATEGORIES = "categories"
"""A user's categories count as one more attribute, of this name."""

Key = tuple[str, str | None]
"""An attribute and a value. Under None stand all its values that are numbers."""


class Trait(NamedTuple):
    """One attribute of one user. A number is its only value."""

    name: str
    values: tuple[str, ...]
    number: float | None

    def filed_under(self) -> Iterator[Key]:
        yield from ((self.name, value.casefold()) for value in self.values)
        if self.number is not None:
            yield self.name, None


def traits_of(record: Record) -> Iterator[Trait]:
    for name, given in record.attributes.items():
        values = tuple(filter(None, map(str.strip, str(given).split(VALUE_SEPARATOR))))
        if values:
            yield Trait(name, values, _number(str(given)))
    if record.categories:
        yield Trait(CATEGORIES, record.categories, None)


def _number(text: str) -> float | None:
    """A file gives every value as text."""
    try:
        number = float(text)
    except ValueError:
        return None
    return number if math.isfinite(number) else None


class Traits(Follower):
    def __init__(self) -> None:
        self.of_user: dict[int, list[Trait]] = {}
        self._holders: dict[Key, dict[int, float]] = defaultdict(dict)
        self._arrays: dict[Key, tuple[Ints, Floats]] = {}

    def change(self, number: int, record: Record | None) -> None:
        for key in {key for trait in self.of_user.pop(number, []) for key in trait.filed_under()}:
            self._arrays.pop(key, None)
            del self._holders[key][number]
            if not self._holders[key]:
                del self._holders[key]
        if record and (traits := list(traits_of(record))):
            self.of_user[number] = traits
            for trait in traits:
                for key in trait.filed_under():
                    self._arrays.pop(key, None)
                    self._holders[key][number] = trait.number or 0.0

    def matching(self, trait: Trait, tolerance: float | None, users: int) -> tuple[Mask, str]:
        """Who shares a value, or has a number within `tolerance` deviations; and that in words."""
        mask = np.zeros(users, np.bool_)
        if trait.number is None or tolerance is None:
            for value in trait.values:
                mask[self._holding((trait.name, value.casefold()))[0]] = True
            return mask, f"{trait.name} {' or '.join(trait.values)}"
        holders, numbers = self._holding((trait.name, None))
        # Rounded, as the order of summing must not move the edge.
        reach = float(f"{tolerance * numbers.std():.6g}")
        mask[holders[np.abs(numbers - trait.number) <= reach]] = True
        return mask, f"{trait.name} {trait.values[0]} ± {reach:.2g}"

    def _holding(self, key: Key) -> tuple[Ints, Floats]:
        if key not in self._arrays:
            held = self._holders[key]
            self._arrays[key] = np.fromiter(held, np.intp), np.fromiter(held.values(), np.float64)
        return self._arrays[key]
