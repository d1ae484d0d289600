"""Attributes users' stored events to the lists that led to them, and sums them up.

The sums are over users, so those of some users at a time, and those of shards, add up. Nothing is
kept between reports, which is why retries, restarts, refunds and `forget` need no code here.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from streamrec.attribution import ATTRIBUTION_SECONDS, DAY, Origin, names_a_control, origin_of
from streamrec.engine.ratings.details import NO_VALUE, PURCHASE
from streamrec.engine.ratings.interaction_rules import STANDS, UserRows
from streamrec.engine.ratings.interactions import InteractionStore
from streamrec.engine.ratings.matrix import Ratings
from streamrec.jit.arrays import chunks
from streamrec.jit.types import Floats, Ints, Mask

USERS, IMPRESSIONS, CLICKS, PURCHASES, REVENUE = FIGURES = range(5)
"""The places in a user's vector. The first holds 1."""
ROWS_AT_ONCE = 50_000
"""The engine's lock is held for about this many stored events at a time."""


@dataclass
class Sums:
    """An origin without an experiment stands for all of that pipeline's lists."""

    moments: dict[Origin, Floats] = field(default_factory=dict)
    """Σ v·vᵀ over the users' vectors v. Its first row holds the totals."""
    days: dict[Origin, dict[int, Floats]] = field(default_factory=lambda: defaultdict(dict))
    """Σ v for each day, which is counted from 1970."""
    control_until: dict[Origin, float] = field(default_factory=dict)
    """The time of the latest event that names each variant as its experiment's control."""
    malformed: int = 0

    def note_control(self, origin: Origin, time: float) -> None:
        self.control_until[origin] = max(time, self.control_until.get(origin, time))

    def add(self, other: Sums) -> None:
        self.malformed += other.malformed
        for origin, time in other.control_until.items():
            self.note_control(origin, time)
        for origin, moments in other.moments.items():
            self.moments[origin] = self.moments.get(origin, 0) + moments
            own = self.days[origin]
            for day, totals in other.days[origin].items():
                own[day] = own.get(day, 0) + totals


class _Named(NamedTuple):
    """Events that name a list, or are attributed to one."""

    users: Ints
    times: Floats
    labels: Ints
    """The list's id, as a number of the store that holds the events."""
    figures: Ints
    values: Floats

    def take(self, kept: Mask) -> _Named:
        return _Named._make(column[kept] for column in self)


def next_users(ratings: Ratings, start: int) -> tuple[Ints, int | None]:
    """The users to take at once from number `start` on, and the next start, if any."""
    span = slice(start, min(start + ROWS_AT_ONCE, len(ratings.users)))
    sizes = ratings.interactions.sizes[span] + ratings.impressions.sizes[span]
    stop = start + next(chunks(sizes, ROWS_AT_ONCE), slice(0)).stop
    return np.arange(start, stop), stop if stop < len(ratings.users) else None


def newest_of(ratings: Ratings, users: Ints) -> float:
    """The time of these users' latest impression or interaction; -inf without one."""
    stores = ratings.impressions, ratings.interactions
    return float(max(store.of(users).rows["time"].max(initial=-np.inf) for store in stores))


def sums_of(ratings: Ratings, users: Ints, since: float) -> Sums:
    sums, shown = Sums(), ratings.impressions.of(users)
    kinds = np.full(len(shown.users), IMPRESSIONS)
    impressions = _Named(
        shown.users, shown.rows["time"], shown.rows["order"], kinds, np.zeros(len(kinds))
    )
    origins: dict[Origin, int] = {}
    parts = []
    for store, named in (
        (ratings.impressions, impressions),
        (ratings.interactions, _clicks_and_purchases(ratings.interactions, users)),
    ):
        named = named.take((named.times >= since) & (named.labels > 0))
        labels, places = np.unique(named.labels, return_inverse=True)
        ids = store.details.labels.names_of(labels)
        found = list(map(origin_of, ids))
        for place, (id, origin) in enumerate(zip(ids, found, strict=True)):
            if origin and names_a_control(id):
                sums.note_control(origin, float(named.times[places == place].max()))
        numbers = [origins.setdefault(each, len(origins)) if each else -1 for each in found]
        parts.append(named._replace(labels=np.array(numbers, np.intp)[places]))
    events = _Named(*map(np.concatenate, zip(*parts, strict=True)))
    sums.malformed = int(np.count_nonzero(events.labels < 0))
    # An event of an experiment counts twice: for its variant, and for the pipeline as a whole.
    groups: dict[Origin, int] = {}
    whole = [groups.setdefault(Origin(each.pipeline), len(groups)) for each in origins]
    variant = [groups.setdefault(each, len(groups)) if each.experiment else -1 for each in origins]

    def grouped(group_of: list[int]) -> _Named:
        group = np.array([*group_of, -1])[events.labels]
        return events._replace(labels=group).take(group >= 0)

    _add_up(sums, list(groups), grouped(whole))
    _add_up(sums, list(groups), _by_first_variant(grouped(variant), list(groups)))
    return sums


def _by_first_variant(events: _Named, origins: list[Origin]) -> _Named:
    """With each user's events of an experiment given to the variant that they met first.

    A merged guest may have met two. Leaving such users out would bias an uneven split, since the
    smaller variant would lose a larger part of those who sign in.
    """
    experiments = np.unique([each.experiment for each in origins], return_inverse=True)[1]
    ranks = np.unique([each.pipeline for each in origins], return_inverse=True)[1]
    experiment = experiments[events.labels]
    order = np.lexsort((ranks[events.labels], events.times, experiment, events.users))
    is_first = np.any([np.diff(key[order], prepend=-1) for key in (events.users, experiment)], 0)
    labels = np.empty_like(events.labels)
    labels[order] = events.labels[order[is_first]][is_first.cumsum() - 1]
    return events._replace(labels=labels)


def _clicks_and_purchases(store: InteractionStore, users: Ints) -> _Named:
    """Those that stand, with each purchase that names no list given its last click's."""
    stored, tables = store.of(users), store.details.tables
    types = tables.types[stored.rows["detail"]]
    is_wanted = (types == PURCHASE) | (types == store.details.types.number("click"))
    stored = stored.take(is_wanted & (store.states(stored) == STANDS))
    details, times = stored.rows["detail"], stored.rows["time"]
    labels, is_purchase = tables.recommendations[details], tables.types[details] == PURCHASE
    labels = np.where(is_purchase & (labels == 0), _last_click(store, stored, is_purchase), labels)
    values = tables.values[details]
    values = np.where(is_purchase & (values != NO_VALUE), values, 0.0)
    return _Named(stored.users, times, labels, np.where(is_purchase, PURCHASES, CLICKS), values)


def _last_click(store: InteractionStore, stored: UserRows, is_purchase: Mask) -> Ints:
    """For each row, the list of the latest click on its item that is within the window; or 0."""
    users, items, times = stored.users, stored.rows["item"], stored.rows["time"]
    labels = store.details.tables.recommendations[stored.rows["detail"]]
    clicked = np.unique(labels[~is_purchase])
    valid = [origin_of(id) is not None for id in store.details.labels.names_of(clicked)]
    is_click = ~is_purchase & np.isin(labels, clicked[np.array(valid, np.bool_)])
    if not is_click.any():
        return np.zeros(len(labels), np.int32)
    # Clicks go before a purchase of the same time, and in an order that arrival does not change.
    order = np.lexsort((store.details.tables.label_hashes[labels], ~is_click, times, items, users))
    last = np.empty_like(order)
    last[order] = order[np.maximum.accumulate(np.arange(len(order)) * is_click[order])]
    is_own = is_click[last] & (users[last] == users) & (items[last] == items)
    found: Ints = np.where(is_own & (times - times[last] <= ATTRIBUTION_SECONDS), labels[last], 0)
    return found


def _add_up(sums: Sums, origins: list[Origin], events: _Named) -> None:
    """`events.labels` are places in `origins`."""
    if not len(events.users):
        return
    days = (events.times // DAY).astype(np.int64)
    (groups, users, days), daily = _merged((events.labels, events.users, days), _vectors(events))
    daily[:, USERS] = 1
    (groups_of_users, _), by_user = _merged((groups, users), daily)
    by_user[:, USERS] = 1
    bounds = np.flatnonzero(np.diff(groups_of_users, prepend=-1))
    for group, own in zip(groups_of_users[bounds], np.split(by_user, bounds[1:]), strict=True):
        sums.moments[origins[group]] = own.T @ own
    (groups, days), totals = _merged((groups, days), daily)
    for group, day, own in zip(groups.tolist(), days.tolist(), totals, strict=True):
        sums.days[origins[group]][day] = own


def _vectors(events: _Named) -> Floats:
    vectors = np.eye(len(FIGURES))[events.figures]
    vectors[:, REVENUE] = events.values
    return vectors


def _merged(keys: tuple[Ints, ...], vectors: Floats) -> tuple[list[Ints], Floats]:
    """The distinct keys in order, and the sum of the vectors of each."""
    order = np.lexsort(keys[::-1])
    ordered = [key[order] for key in keys]
    starts = np.flatnonzero(np.any([np.diff(key, prepend=-1) for key in ordered], axis=0))
    return [key[starts] for key in ordered], np.add.reduceat(vectors[order], starts)
