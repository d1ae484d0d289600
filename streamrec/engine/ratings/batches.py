"""Converts between a `Batch` and what `Ratings` stores: on the way in, and for a dump."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from streamrec.attribution import report_start
from streamrec.engine.ratings.details import (
    IMPRESSION,
    NO_VALUE,
    RATED,
    REFUND,
    TOMBSTONE,
    UNTYPED,
    Details,
)
from streamrec.engine.ratings.interaction_rules import STANDS, Arrivals, UserRows
from streamrec.engine.ratings.interactions import InteractionStore, RowChange
from streamrec.engine.ratings.pool import RATE, STRENGTH_STEPS, UNRATE
from streamrec.engine.ratings.two_way import RatingMatrix, Writes
from streamrec.events import IMPRESSION as IMPRESSION_NAME
from streamrec.events import Batch, Ids, Kind
from streamrec.jit.arrays import as_numbers, as_plain
from streamrec.jit.sort import group
from streamrec.jit.types import Array
from streamrec.plugin import Ints, Mask, Scope

Rows = Ints | slice


class Numbered(NamedTuple):
    """A batch with its users' and items' numbers, and which of its events are to be applied."""

    batch: Batch
    users: Ints
    items: Ints
    kept: Mask


def after_last(forgets: Ints, users: Ints) -> Mask:
    """The events that come after all of their user's `forgets`, which are row numbers."""
    forgotten, from_end = np.unique(users[forgets[::-1]], return_index=True)
    places = forgotten.searchsorted(users).clip(max=len(forgotten) - 1)
    last = np.where(forgotten[places] == users, forgets[::-1][from_end][places], -1)
    return np.greater(np.arange(len(users)), last)


def store_interactions(
    numbered: Numbered,
    matrix: RatingMatrix,
    interactions: InteractionStore,
    impressions: InteractionStore,
) -> tuple[Writes | None, RowChange | None]:
    """Store a batch's behaviour and tombstones. Returns its statements, and the changed rows."""
    batch, users, items, kept = numbered
    is_behavior = batch.kinds == Kind.BEHAVIOR.value
    is_statement, is_behavior = kept & ~is_behavior, kept & is_behavior
    if batch.types and IMPRESSION_NAME in batch.types.names:
        is_shown = np.array([name == IMPRESSION_NAME for name in batch.types.names])
        is_shown = is_behavior & is_shown.take(batch.types.codes)
        is_behavior &= ~is_shown
        if is_shown.any():
            shown = replace(batch, orders=batch.recommendations, values=None, recommendations=None)
            _store(impressions, numbered._replace(batch=shown), _rows(is_shown), matrix)
            impressions.drop_before(report_start(float(batch.times[is_shown].max())))

    is_tombstone = is_statement & (batch.kinds == Kind.UNRATE.value)
    concerned, times, change = is_behavior | is_tombstone, batch.times, None
    if (is_undated := is_tombstone & ~batch.dated).any():
        concerned |= is_statement & np.isin(users, users[is_undated])
    if concerned.any():
        change, stored_times = _store(interactions, numbered, rows := _rows(concerned), matrix)
        if is_undated.any():  # the matrix must date its tombstones as the store has
            times = times.copy()
            times[is_undated] = stored_times[is_undated[rows]]
    if not is_statement.any():
        return None, change
    columns = users, items, batch.ratings, times, batch.kinds.astype(np.uint16), batch.dated
    rows = _rows(is_statement)
    return Writes._make([column[rows] for column in columns]), change


def _rows(chosen: Mask) -> Rows:
    return slice(None) if chosen.all() else np.flatnonzero(chosen)


def _store(
    store: InteractionStore, numbered: Numbered, rows: Rows, matrix: RatingMatrix
) -> tuple[RowChange, Array]:
    """Also returns the times that the events are stored with."""
    batch, details = numbered.batch, store.details
    arrivals = Arrivals(
        as_numbers(numbered.items[rows]),
        _labels(details, batch.orders, rows, len(batch.kinds[rows])),
        _details(details, batch, rows),
        np.array(batch.times[rows], np.float64),
        as_plain(batch.dated[rows], np.bool_),
    )
    by_item = group(arrivals.items, matrix.items.scratch)[2]
    users, offsets, order = group(numbered.users[rows].take(by_item), matrix.users.scratch)
    by_user = users, offsets, by_item.take(order)
    return store.add(by_user, arrivals, matrix.users.pool, matrix.items.scratch), arrivals.times


def _part(column: Ids, rows: Rows) -> Ids:
    return column if isinstance(rows, slice) else column.take(rows)


def _labels(details: Details, column: Ids | None, rows: Rows, size: int) -> Ints:
    return details.number_labels(_part(column, rows)) if column else np.zeros(size, np.int32)


def _details(details: Details, batch: Batch, rows: Rows) -> Ints:
    kinds, strengths = batch.kinds[rows], batch.ratings[rows] * STRENGTH_STEPS
    size = len(kinds)
    types = (
        details.number_types(_part(batch.types, rows))
        if batch.types
        else np.full(size, UNTYPED, np.int32)
    )
    if (is_statement := kinds != Kind.BEHAVIOR.value).any():
        types[is_statement] = np.where(kinds[is_statement] == UNRATE, TOMBSTONE, RATED)
    # Refunds and impressions have no strength, whatever a setting says.
    strengths[is_statement | (types == REFUND) | (types == IMPRESSION)] = 0
    values = np.full(size, NO_VALUE)
    if batch.values is not None:
        np.fmax(values, batch.values[rows], out=values)
    recommendations = _labels(details, batch.recommendations, rows, size)
    return details.number(types, np.rint(strengths).astype(np.int32), values, recommendations)


def dump(
    matrix: RatingMatrix,
    stores: Sequence[InteractionStore],
    users: Ints,
    scope: Scope,
    standing: bool,
) -> Batch:
    """Tombstones come first, as whatever stands beside one of the same time came after it."""
    stated = matrix.statements(users)
    if (is_tombstone := stated.kinds == UNRATE).any():
        stated = stated.take(~is_tombstone)  # the interactions have them too
    ratings = np.where(stated.kinds == RATE, stated.values, np.nan)
    ids = _ids(matrix, stated.users, stated.items)
    parts = [Batch(stated.kinds.astype(np.uint8), *ids, ratings, stated.times, stated.dated)]
    for store in stores:
        if not len((stored := store.of(users)).rows):
            continue
        details = store.details
        types = details.tables.types[stored.rows["detail"]]
        is_behavior = details.chosen(scope.events)[types] & (types != TOMBSTONE)
        if standing:
            has_strength = details.tables.strengths[stored.rows["detail"]] > 0
            is_behavior &= has_strength & (store.states(stored) == STANDS)
        elif (types == TOMBSTONE).any():
            parts.insert(0, _tombstones(matrix, stored.take(types == TOMBSTONE)))
        if is_behavior.any():
            parts.append(_behavior(matrix, details, stored.take(is_behavior)))
    return joined(parts)


def joined(parts: Sequence[Batch]) -> Batch:
    """`Batch.join` for dumps, whose users and items have the same names: an engine's, so many."""
    if len(parts) == 1:
        return parts[0]
    nameless = [
        replace(p, users=Ids((), p.users.codes), items=Ids((), p.items.codes)) for p in parts
    ]
    whole, first = Batch.join(nameless), parts[0]
    users, items = (
        Ids(first.users.names, whole.users.codes),
        Ids(first.items.names, whole.items.codes),
    )
    return replace(whole, users=users, items=items)


def _ids(matrix: RatingMatrix, users: Ints, items: Ints) -> tuple[Ids, Ids]:
    return (
        Ids(matrix.users.vocabulary.names, as_numbers(users)),
        Ids(matrix.items.vocabulary.names, as_numbers(items)),
    )


def _tombstones(matrix: RatingMatrix, stored: UserRows) -> Batch:
    size, ids = len(stored.rows), _ids(matrix, stored.users, stored.rows["item"])
    kinds, times = np.full(size, Kind.UNRATE, np.uint8), stored.rows["time"].copy()
    return Batch(kinds, *ids, np.full(size, np.nan), times, np.ones(size, np.bool_))


def _behavior(matrix: RatingMatrix, details: Details, stored: UserRows) -> Batch:
    rows, size = stored.rows, len(stored.rows)
    types, strengths, values, recommendations = (c[rows["detail"]] for c in details.tables[:4])
    orders = as_numbers(rows["order"])
    if types[0] == IMPRESSION:
        orders, recommendations = recommendations, orders

    def named(names: Sequence[str], codes: Ints) -> Ids | None:
        return Ids(names, codes).take(slice(None)) if codes.any() else None

    return Batch(
        np.full(size, Kind.BEHAVIOR, np.uint8),
        *_ids(matrix, stored.users, rows["item"]),
        strengths / STRENGTH_STEPS,
        rows["time"].copy(),
        np.ones(size, np.bool_),
        named(["", *details.types.names[1:]], types),
        named(details.labels.names, orders),
        np.where(values > NO_VALUE, values, np.nan) if values.max() > NO_VALUE else None,
        named(details.labels.names, recommendations),
    )
