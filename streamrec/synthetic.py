"""Seeded star ratings with planted tastes, for the demo and the benchmarks.

Names give the tastes away: the user `mystery-fan-12` mostly rates, and likes, items such as
`Mystery: The Silent Witness`. Every user also has a weaker second taste.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any
from uuid import UUID

import numpy as np
from numpy.typing import NDArray

from streamrec.errors import SettingsError
from streamrec.events import Batch, Ids, Kind

_NOUNS = {
    "Space": "Nebula Orbit Starship Comet Galaxy Airlock Asteroid Moonbase",
    "Mystery": "Witness Alibi Inspector Clue Suspect Motive Cipher Verdict",
    "Romance": "Kiss Wedding Promise Waltz Sweetheart Bouquet Serenade Courtship",
    "Western": "Sheriff Canyon Outlaw Saloon Prairie Stagecoach Ranch Mustang",
    "Horror": "Crypt Phantom Cellar Curse Seance Scarecrow Coffin Werewolf",
    "Fantasy": "Dragon Wizard Throne Amulet Griffin Spellbook Goblin Kingdom",
    "Cooking": "Kitchen Souffle Banquet Bakery Recipe Skillet Picnic Dumpling",
    "Sports": "Marathon Rematch Goalkeeper Trophy Underdog Regatta Penalty Sprinter",
}
_ADJECTIVES = (
    "Last Silent Golden Crooked Hidden Northern Midnight Restless Broken Scarlet Distant Little "
    "Forgotten Burning Winter Second Lonely Wandering Stolen Impossible Velvet Reckless Pale Iron"
)
TASTES = tuple(_NOUNS)

# How often a user picks from their first taste, their second, and any taste at all.
_PICKS = (0.55, 0.2, 0.25)
_START = 1_577_836_800  # 2020-01-01
_DAY = 86_400
_SPAN = 3 * 365 * _DAY
_BLOCK = 250_000  # ratings drawn at once, which keeps the sorts in cache

Integers = NDArray[np.integer[Any]]


def generate(
    ratings: int = 100_000,
    users: int = 1_000,
    items: int = 1_500,
    *,
    seed: int = 0,
    uuids: bool = False,
) -> Batch:
    """Exactly `ratings` ratings of 1 to 5 stars, at most one for a pair, in time order.

    Every user and every item occurs. With `uuids`, ids are random UUIDs instead of names.
    """
    if min(users, items) < 1 or not max(users, items) <= ratings <= users * (items // 2):
        raise SettingsError(
            f"cannot spread {ratings:,} ratings over {users:,} users and {items:,} items; "
            "ask for at least one for each user and item, and at most half of all pairs"
        )
    rng = np.random.default_rng(seed)
    world = _World.draw(rng, users, items)
    counts = _activity(rng, ratings, users, most=items // 2)
    user = np.repeat(np.arange(users, dtype=np.int32), counts)
    item = np.full(ratings, -1, np.int32)
    item[rng.choice(ratings, items, replace=False)] = np.arange(items)  # so that each occurs

    stars, times = np.empty(ratings, np.int8), np.empty(ratings, np.int32)
    cuts = np.unique(np.searchsorted(user, user[::_BLOCK])).tolist()
    for rows in map(slice, cuts, [*cuts[1:], ratings]):
        item[rows] = world.fill_items(rng, user[rows], item[rows])
        stars[rows] = world.stars(rng, user[rows], item[rows])
        times[rows] = world.times(rng, user[rows])

    order = np.argsort(times, kind="stable")
    return Batch(
        np.full(ratings, Kind.RATE, np.uint8),
        Ids(_uuids(rng, users) if uuids else _user_names(world.first_taste), user[order]),
        Ids(_uuids(rng, items) if uuids else _item_names(rng, items), item[order]),
        stars[order].astype(np.float64),
        times[order].astype(np.float64) + _START,
        np.ones(ratings, np.bool_),
    )


@dataclass(frozen=True)
class _World:
    """The hidden traits. Items are numbered by popularity, and take the tastes in turn."""

    first_taste: Integers
    second_taste: Integers
    generosity: NDArray[np.float64]
    joined: NDArray[np.float64]
    stay: NDArray[np.float64]
    quality: NDArray[np.float64]
    # The share of a taste's picks that go to its k most popular items.
    cumulative_share: NDArray[np.float64]

    @classmethod
    def draw(cls, rng: np.random.Generator, users: int, items: int) -> _World:
        first = rng.integers(len(TASTES), size=users)
        joined = rng.uniform(0, _SPAN - _DAY, users)
        # A few hits, a broad shoulder and then a steep tail, as in MovieLens.
        rank = np.arange(0, items, len(TASTES))
        share = np.cumsum((rank + 40.0) ** -0.4 * (rank + 650.0 + (items / 4000) ** 2) ** -2.2)
        return cls(
            first_taste=first,
            second_taste=(first + rng.integers(1, len(TASTES), users)) % len(TASTES),
            generosity=rng.normal(0, 0.4, users),
            joined=joined,
            stay=np.minimum(rng.lognormal(np.log(60 * _DAY), 1.5, users), _SPAN - joined),
            quality=rng.normal(np.linspace(0.1, -0.4, items), 0.4),
            cumulative_share=share / share[-1],
        )

    def fill_items(self, rng: np.random.Generator, user: Integers, item: Integers) -> Integers:
        """Replace each -1 in `item` with an item that its user has no other row for."""
        items, first = len(self.quality), int(user[0])
        wanted = np.bincount(user - first)
        given = item >= 0
        pairs = np.sort((user[given] - first).astype(np.int64) * items + item[given])
        starts = np.arange(len(wanted) + 1) * items
        attempt = 0
        while len(pairs) < len(user):
            lacking = wanted - np.diff(np.searchsorted(pairs, starts))
            who = np.repeat(np.arange(len(wanted)), lacking)
            # Heavy users run out of hits, so repeated attempts turn to the whole catalogue.
            picked = self._pick(rng, who + first, roaming=max(0.0, (attempt - 4) / 8))
            drawn = np.sort((who * items + picked)[picked < items])
            pairs = np.sort(np.concatenate([pairs, drawn]), kind="stable")
            pairs = pairs[np.diff(pairs, prepend=-1) > 0]
            attempt += 1
        return pairs % items

    def _pick(self, rng: np.random.Generator, user: Integers, roaming: float) -> Integers:
        size = len(user)
        taste = np.choose(
            rng.choice(len(_PICKS), size, p=_PICKS),
            [self.first_taste[user], self.second_taste[user], rng.integers(len(TASTES), size=size)],
        )
        item = np.searchsorted(self.cumulative_share, rng.random(size)) * len(TASTES) + taste
        anything = rng.integers(len(self.quality), size=size)
        return np.where(rng.random(size) < roaming, anything, item)

    def stars(self, rng: np.random.Generator, user: Integers, item: Integers) -> Integers:
        taste = item % len(TASTES)
        fit = 1.5 * (taste == self.first_taste[user]) + 0.9 * (taste == self.second_taste[user])
        opinion = rng.normal(2.7 + fit + self.generosity[user] + self.quality[item], 0.65)
        return np.asarray(np.clip(np.rint(opinion), 1, 5), np.int8)

    def times(self, rng: np.random.Generator, user: Integers) -> Integers:
        """Seconds since the start. People rate most just after they join."""
        return (self.joined[user] + self.stay[user] * rng.random(len(user)) ** 2).astype(np.int32)


def _activity(rng: np.random.Generator, ratings: int, users: int, most: int) -> Integers:
    """Each user's number of ratings: log-normal above a floor, and `ratings` in all."""
    weight = 0.3 + rng.lognormal(0, 1.25, users)
    counts = np.ones(users, np.int64)
    while left := ratings - int(counts.sum()):
        weight[counts == most] = 0
        counts = np.minimum(counts + rng.multinomial(left, weight / weight.sum()), most)
    return counts


def _user_names(tastes: Integers) -> list[str]:
    return [f"{TASTES[taste].lower()}-fan-{n}" for n, taste in enumerate(tastes.tolist(), 1)]


def _item_names(rng: np.random.Generator, items: int) -> list[str]:
    shelves = [
        rng.permutation(
            [f"{taste}: The {a} {noun}" for a in _ADJECTIVES.split() for noun in nouns.split()]
        ).tolist()
        for taste, nouns in _NOUNS.items()
    ]
    titles = [title for row in zip(*shelves, strict=True) for title in row]
    parts = (divmod(item, len(titles)) for item in range(items))
    return [f"{titles[title]} {part + 1}" if part else titles[title] for part, title in parts]


def _uuids(rng: np.random.Generator, count: int) -> list[str]:
    noise = rng.bytes(16 * count)
    return [str(UUID(bytes=noise[at : at + 16], version=4)) for at in range(0, len(noise), 16)]
