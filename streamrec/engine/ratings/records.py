"""Reads back what users did: as arrays for components, and as rows for `history` and the like."""

import math
from typing import Any

import numpy as np

from streamrec.engine.ratings.details import FIXED_TYPES, LIKED, NO_VALUE, RATED, TOMBSTONE
from streamrec.engine.ratings.entries import EVERY_REPEAT, entries_of
from streamrec.engine.ratings.interaction_rules import REFUNDED, STANDS, VOID
from streamrec.engine.ratings.interactions import InteractionStore
from streamrec.engine.ratings.matrix import Ratings
from streamrec.engine.ratings.pool import IMPLICIT, RATE, STRENGTH_STEPS, UNRATE, strengths_of
from streamrec.jit.arrays import as_numbers, offsets_of, readonly
from streamrec.jit.types import Array
from streamrec.plugin import Floats, Interactions, Ints

Row = dict[str, Any]


def interactions_of(ratings: Ratings, users: Ints) -> Interactions:
    """These users' ratings, likes and the interactions that count, each user's in time order."""
    pool, store = ratings.users.pool, ratings.interactions
    offsets, at = ratings.users.positions(users)
    if ratings.scope.orders or not store.sizes[users].any():
        return of_entries(offsets, pool.ids[at], pool.values[at], pool.times[at], pool.kinds[at])
    places = np.arange(len(users), dtype=np.int32)
    stored = store.of(users)._replace(users=places.repeat(store.sizes[users]))
    owners, items, times, kinds, sources = entries_of(
        store, stored, EVERY_REPEAT.within(ratings.scope)
    )
    rows, tables = stored.rows.take(sources), store.details.tables
    types, values = tables.types[rows["detail"]], tables.values[rows["detail"]]
    values[values == NO_VALUE] = np.nan
    columns = [
        owners,
        items,
        times,
        kinds,
        ratings.implied.values(kinds),
        types,
        rows["order"],
        values,
    ]
    if (is_statement := pool.kinds[at] < IMPLICIT).any():
        owners, at = places.repeat(np.diff(offsets))[is_statement], at[is_statement]
        stated = owners, pool.ids[at], pool.times[at], pool.kinds[at], pool.values[at]
        more: list[Array] = [*stated, *_statement_details(pool.kinds[at])]
        columns = [np.concatenate(both) for both in zip(columns, more, strict=True)]
    order = np.lexsort((columns[2], columns[0])) if len(users) > 1 else columns[2].argsort()
    owners, items, times, kinds, implied, *details = (column.take(order) for column in columns)
    offsets = offsets_of(np.bincount(owners, minlength=len(users)))
    types, orders, values = details
    return Interactions(
        *(offsets, items, times, strengths_of(kinds), implied, kinds == RATE),
        *(types, store.details.types.names, orders, values),
    )


def of_entries(
    offsets: Ints, items: Ints, values: Floats, times: Floats, kinds: Array
) -> Interactions:
    """Ratings and likes as `Interactions`."""
    types, orders, no_values = _statement_details(kinds)
    columns = map(readonly, (items, times, strengths_of(kinds), values, kinds == RATE, types))
    return Interactions._make((offsets, *columns, FIXED_TYPES, orders, no_values))


def _statement_details(kinds: Array) -> tuple[Ints, Ints, Floats]:
    types = as_numbers(np.where(kinds == RATE, RATED, LIKED))
    return types, np.zeros(len(kinds), np.int32), np.full(len(kinds), np.nan)


def history_rows(ratings: Ratings, user: str) -> list[Row]:
    """One row an item, newest first: its rating or like, or else its behaviour's strongest type."""
    by_item: dict[str, list[Row]] = {}
    for row, state in _behavior(ratings, ratings.interactions, user):
        if state == STANDS:
            by_item.setdefault(row["item"], []).append(row)
    rows = {}
    for item, own in by_item.items():
        strongest = min(own, key=lambda row: (-row["strength"], row["type"]))
        rows[item] = {key: strongest[key] for key in ("item", "type", "rating", "strength")} | {
            "timestamp": own[-1]["timestamp"],
            "count": sum(row["type"] == strongest["type"] for row in own),
        }
    rows |= {row["item"]: row | {"count": 1} for row in _statements(ratings, user)}
    return sorted(rows.values(), key=lambda row: (-row["timestamp"], row["item"]))


def interaction_rows(ratings: Ratings, user: str) -> list[Row]:
    """All that a user did and was shown, newest first."""
    absent = {"order": None, "value": None, "recommendation": None, "refunded": False}
    rows = [row | absent for row in _statements(ratings, user)]
    rows += [row for row, _ in _behavior(ratings, ratings.interactions, user)]
    for row, _ in _behavior(ratings, ratings.impressions, user):
        rows.append(row | {"order": None, "recommendation": row["order"]})
    return sorted(
        rows,
        key=lambda row: (
            *(-row["timestamp"], row["item"], row["type"]),
            *(row["order"] or "", row["recommendation"] or ""),
        ),
    )


def _numbers(ratings: Ratings, user: str) -> Ints:
    number = ratings.users.vocabulary.number(user)
    return np.array([number] if number >= 0 else [], np.int32)


def _statements(ratings: Ratings, user: str) -> list[Row]:
    _, *columns, _ = ratings.statements(_numbers(ratings, user))
    names = ratings.items.vocabulary.names
    return [
        {
            "item": names[item],
            "type": "rate" if kind == RATE else "like",
            "timestamp": time,
            "rating": value if kind == RATE else None,
            "strength": None,
        }
        for item, value, time, kind in zip(*(column.tolist() for column in columns), strict=True)
        if kind != UNRATE
    ]


def _behavior(ratings: Ratings, store: InteractionStore, user: str) -> list[tuple[Row, int]]:
    """The user's rows with their states, by item and then by time."""
    stored, details = store.of(_numbers(ratings, user)), store.details
    if not len(stored.rows):
        return []
    items, labels = ratings.items.vocabulary.names, details.labels.names
    chosen = details.chosen(ratings.scope.events)
    chosen[TOMBSTONE] = False
    tables = (column[stored.rows["detail"]].tolist() for column in details.tables[:4])
    return [
        (
            {
                "item": items[item],
                "type": details.types.names[kind],
                "timestamp": time,
                "rating": None,
                "strength": strength / STRENGTH_STEPS,
                "order": labels[order] or None,
                "value": value if math.isfinite(value) else None,
                "recommendation": labels[recommendation] or None,
                "refunded": state == REFUNDED,
            },
            state,
        )
        for (item, order, _, time), state, kind, strength, value, recommendation in zip(
            stored.rows.tolist(), store.states(stored).tolist(), *tables, strict=True
        )
        if state != VOID and chosen[kind]
    ]
