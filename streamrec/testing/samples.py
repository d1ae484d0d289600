"""The ratings that the checks use: small, seeded and awkward."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from streamrec.catalog import CatalogEvent, Record

START, HOUR = 1_600_000_000, 3600
GENRES = ("Film > Horror", "Film > Comedy", "Music > Jazz")
WORDS = ("dark haunted night", "funny wedding party", "live piano trio")


class Row(NamedTuple):
    user: str
    item: str
    rating: float | None
    """None is a bare like."""
    time: float = START


def star_ratings(users: int = 48, items: int = 18) -> list[Row]:
    """Stars from three groups with different preferences. Some of a user's ratings share a time."""
    random = np.random.default_rng(0)
    liked = np.arange(users)[:, None] % 3 == np.arange(items) % 3
    stars = np.where(liked, 4.6, 2.2) + random.normal(0, 0.8, liked.shape)
    rated = random.random(liked.shape) < np.where(liked, 0.8, 0.4)
    hours = random.integers(0, items, liked.shape) + np.arange(users)[:, None]
    return [
        Row(f"u{u}", f"i{i}", float(np.clip(stars[u, i].round(), 1, 5)), START + HOUR * hour)
        for (u, i), hour in zip(np.argwhere(rated).tolist(), hours[rated].tolist(), strict=True)
    ]


def catalog(rows: Iterable[Row], *, of_users: bool) -> list[CatalogEvent]:
    """Records that follow the three groups. Every seventh user and item has none."""
    events = []
    for name in dict.fromkeys(name for row in rows for name in (row.user, row.item)):
        if not name[1:].isdigit() or (number := int(name[1:])) % 7 == 6:
            continue
        group = number % 3
        if name.startswith("i"):
            record = Record(
                f"Title {number}", (GENRES[group],), WORDS[group], {"year": 1990 + number}
            )
            events.append(CatalogEvent("upsert", "item", name, record))
        elif of_users:
            attributes: dict[str, str | int] = {
                "age": 20 + 15 * group + number % 5,
                "occupation": f"trade {group}",
            }
            events.append(CatalogEvent("upsert", "user", name, Record(attributes=attributes)))
    return events


def rescaled(rows: Iterable[Row], convert: Callable[[float], float | None]) -> list[Row]:
    return [row._replace(rating=convert(row.rating or 0.0)) for row in rows]


def other_scales() -> dict[str, list[Row]]:
    random, rows = np.random.default_rng(1), star_ratings(24, 12)
    return {
        "0 to 10": rescaled(rows, lambda stars: (stars - 1) * 2.5 // 1),
        "-10 to 10": rescaled(rows, lambda stars: (stars - 3) * 5),
        "continuous": rescaled(rows, lambda stars: stars / 5 - random.random() / 5),
        "play counts": rescaled(rows, lambda stars: 12 ** (stars - random.random()) // 1),
        "likes only": rescaled(rows, lambda stars: None),
    }


def without_variance() -> dict[str, list[Row]]:
    """2.3 has no exact binary form, so its one-pass variance is rounding error and not 0."""
    rows = star_ratings(12, 6)
    return {
        "all ratings equal": rescaled(rows, lambda stars: 2.3),
        "an item's and a user's ratings equal": [
            row._replace(rating=2.3) if row.item == "i0" or row.user == "u0" else row
            for row in rows
        ],
    }


NO_CO_RATERS = [Row("u0", "i0", 5), Row("u1", "i1", 3), Row("u2", "i2", 1)]
# A chain, in which each pair of items shares one user and each pair of users one item.
ONE_CO_RATER = [
    Row("u0", "i0", 1),
    Row("u0", "i1", 5),
    Row("u1", "i1", 4),
    Row("u1", "i2", 4),
    Row("u2", "i2", 2),
    Row("u2", "i3", 5),
]
TINY = {
    "one rating": [Row("u0", "i0", 4)],
    "one user": [Row("u0", "i0", 4), Row("u0", "i1", 2)],
    "one item": [Row("u0", "i0", 4), Row("u1", "i0", 2)],
    "two by two": [Row("u0", "i0", 5), Row("u1", "i0", 4), Row("u1", "i1", 2)],
}
