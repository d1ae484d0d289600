"""The ratings as a mixture sees them: each is one of a few levels."""

from typing import NamedTuple, Self

import numpy as np

from streamrec.plugin import Data, Floats, Ints, Mask, Scale, rated_by_id, slots_of

MOST_LEVELS = 11


def values_of(ratings: Floats, scale: Scale) -> Floats:
    """What is averaged. A mean of raw counts would be all about the few largest."""
    ratings = scale.clip(ratings)
    return np.log1p(np.maximum(ratings, 0)) if scale.counts else ratings


def ratings_of(values: Floats, scale: Scale) -> Floats:
    return np.expm1(values) if scale.counts else values


class Levels(NamedTuple):
    values: Floats
    """The mean rating of each level, rising."""
    edges: Floats

    @classmethod
    def of(cls, ratings: Floats) -> Self:
        """A level for each distinct rating or, where there are many, for each quantile."""
        marks = np.unique(ratings)
        if len(marks) > MOST_LEVELS:
            marks = np.unique(np.quantile(ratings, np.linspace(0, 1, MOST_LEVELS), method="lower"))
        edges = marks[:-1] + np.diff(marks) / 2
        levels = edges.searchsorted(ratings)
        return cls(np.bincount(levels, ratings) / np.maximum(np.bincount(levels), 1), edges)

    def find(self, ratings: Floats) -> Ints:
        return self.edges.searchsorted(ratings)


class Sample(NamedTuple):
    """Some ratings, one array element each."""

    users: Ints
    items: Ints
    levels: Ints

    def take(self, chosen: Mask) -> "Sample":
        return Sample(*(column[chosen] for column in self))


class Observations:
    """Every rating. Users and items are numbered by id, so the order of arrival cannot matter."""

    def __init__(self, data: Data, random: np.random.Generator) -> None:
        users, self.items = rated_by_id(data.users), rated_by_id(data.items)
        """The core's number for each item."""
        self.places = slots_of(self.items, len(data.items))
        """The inverse of `items`, with -1 for an item without ratings."""
        self.user_count, width = len(users), len(self.items)

        table = data.by_user(users)
        rows = np.arange(len(users)).repeat(np.diff(table.offsets))
        self.scale, cells = data.scale, rows * width + self.places[table.numbers]
        ratings = values_of(table.ratings, self.scale)
        if not np.ptp(ratings) and (data.scale.low == data.scale.high or not table.stated.any()):
            # Likes alone have nothing to differ from, so unrated cells stand in for a lower level.
            blanks = np.setdiff1d(rows * width + random.integers(width, size=len(rows)), cells)
            cells = np.concatenate([cells, blanks])
            ratings = np.concatenate([ratings, np.full(len(blanks), ratings[0] - 1)])
        order = np.argsort(cells)
        self.levels = Levels.of(ratings[order])
        rows, columns = np.divmod(cells[order], width)
        self.sample = Sample(rows, columns, self.levels.find(ratings[order]))
