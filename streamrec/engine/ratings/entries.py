"""Derives from stored interactions the entries that a rating matrix holds under some `Scope`.

A write's effect on any matrix or total is the difference between the entries of the groups that it
changed, before and after. So types, repeats, orders and refunds need no patching code of their own.
"""

from typing import NamedTuple

import numpy as np

from streamrec.engine.ratings.details import Tables
from streamrec.engine.ratings.interaction_rules import STANDS, VOID, UserRows, group_end, judge
from streamrec.engine.ratings.interactions import InteractionStore, RowChange
from streamrec.engine.ratings.pool import IMPLICIT
from streamrec.engine.ratings.vocabulary import Vocabulary
from streamrec.events import Ids
from streamrec.jit.compile import bare
from streamrec.jit.types import Array
from streamrec.plugin import Floats, Ints, Mask, Scope

EVERY_REPEAT = Scope(repeats=True, latest=2**31 - 1)


class Entries(NamedTuple):
    """Sorted by owner, item and time. The kind `IMPLICIT` itself marks an item only as seen."""

    owners: Ints
    items: Ints
    times: Floats
    kinds: Array
    sources: Ints
    """The row of the interaction whose time each entry has."""

    @classmethod
    def blank(cls, size: int) -> "Entries":
        dtypes = np.int32, np.int32, np.float64, np.uint16, np.int32
        return cls._make([np.empty(size, dtype) for dtype in dtypes])

    def take(self, rows: slice | Array) -> "Entries":
        return Entries._make([column[rows] for column in self])


def entries_of(
    store: InteractionStore, stored: UserRows, scope: Scope, orders: Vocabulary | None = None
) -> Entries:
    """Under a scope of orders, the owners are numbered by `orders`."""
    entries, details = Entries.blank(len(stored.rows)), store.details
    if not len(stored.rows):
        return entries
    latest = scope.latest if scope.repeats else EVERY_REPEAT.latest if scope.orders else 0
    states = np.empty(len(stored.rows), np.uint8)
    size = _derive(stored, details.tables, details.chosen(scope.events), latest, states, entries)
    entries = entries.take(slice(size))
    if not scope.orders or not size:
        return entries
    assert orders is not None
    owners = orders.add(_order_names(store, entries, stored.rows["order"][entries.sources]))
    by_order = np.lexsort((entries.kinds, entries.times, entries.items, owners))
    entries = entries._replace(owners=owners).take(by_order)
    return entries if scope.repeats else _one_for_each_pair(entries)


def difference(
    store: InteractionStore, change: RowChange, scope: Scope, orders: Vocabulary | None = None
) -> tuple[Entries, Entries]:
    """The entries that go, and those that come."""
    before, after = (entries_of(store, rows, scope, orders) for rows in change)
    if not len(before.items) or not len(after.items):
        return before, after
    goes, comes = np.ones(len(before.items), np.bool_), np.ones(len(after.items), np.bool_)
    _unmark_common(before, after, goes, comes)
    return before.take(goes), after.take(comes)


def _order_names(store: InteractionStore, entries: Entries, labels: Ints) -> Ids:
    """A name for each entry's order: its user with the order id or, without one, with the time."""
    keys = np.where(labels > 0, -labels, entries.times)
    order = np.lexsort((keys, entries.owners))
    is_first = _starts(entries.owners[order], keys[order])
    codes, firsts = np.empty(len(order), np.int32), order[is_first]
    codes[order] = is_first.cumsum() - 1
    names = store.details.labels.names
    columns = (column[firsts].tolist() for column in (entries.owners, labels, entries.times))
    return Ids(
        [
            f"{user} #{names[label]}" if label else f"{user} {time!r}"
            for user, label, time in zip(*columns, strict=True)
        ],
        codes,
    )


def _one_for_each_pair(entries: Entries) -> Entries:
    starts = np.flatnonzero(_starts(entries.owners, entries.items))
    latest = entries.take(np.append(starts[1:], len(entries.items)) - 1)
    return latest._replace(kinds=np.maximum.reduceat(entries.kinds, starts))


def _starts(first: Array, second: Array) -> Mask:
    """Where a run of equal pairs begins."""
    return np.append(True, (first[1:] != first[:-1]) | (second[1:] != second[:-1]))


@bare
def _derive(
    stored: UserRows, tables: Tables, chosen: Mask, latest: int, states: Array, entries: Entries
) -> int:
    """Fill `entries` from the rows of the `chosen` types, and return how many there are.

    A group gives its `latest` interactions that stand and have a strength. With a `latest` of 0 it
    gives one entry, of their greatest strength and latest time, or else one that means "seen".
    """
    rows, first, found = stored.rows, 0, 0
    while first < len(rows):
        stop = group_end(stored, first)
        judge(rows[first:stop], tables.types, states[first:stop])
        counted, strongest, last, seen = 0, 0, -1, -1
        for k in range(first, stop):
            detail = rows[k]["detail"]
            if chosen[tables.types[detail]] and states[k] != VOID:
                seen = k
                if states[k] == STANDS and tables.strengths[detail]:
                    counted, last = counted + 1, k
                    strongest = max(strongest, tables.strengths[detail])
                    continue
            states[k] = VOID
        if latest:
            for k in range(first, stop):
                if states[k] == STANDS:
                    counted -= 1
                    if counted < latest:
                        found = _put(entries, found, stored, k, tables.strengths[rows[k]["detail"]])
        elif seen >= 0:
            found = _put(entries, found, stored, last if counted else seen, strongest)
        first = stop
    return found


@bare
def _put(entries: Entries, at: int, stored: UserRows, source: int, strength: int) -> int:
    entries.owners[at], entries.items[at] = stored.users[source], stored.rows[source]["item"]
    entries.times[at], entries.kinds[at] = stored.rows[source]["time"], IMPLICIT + strength
    entries.sources[at] = source
    return at + 1


@bare
def _unmark_common(before: Entries, after: Entries, goes: Mask, comes: Mask) -> None:
    """Walk both lists together. A match that ties make it miss only costs a needless patch."""
    a = b = 0
    while a < len(goes) and b < len(comes):
        old = before.owners[a], before.items[a], before.times[a], before.kinds[a]
        new = after.owners[b], after.items[b], after.times[b], after.kinds[b]
        if old == new:
            goes[a] = comes[b] = False
        a, b = a + (1 if old <= new else 0), b + (1 if new <= old else 0)
