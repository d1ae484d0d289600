"""The lines of orders: guests, refunds, and the value of each."""

from collections.abc import Set
from contextlib import suppress
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from streamrec.errors import EventError
from streamrec.events import PURCHASE, REFUND, Batch, Ids
from streamrec.files.scratch import Scratch
from streamrec.files.table import Table


def rows_of(ids: Ids, names: Set[str]) -> NDArray[np.bool_]:
    return np.array([name in names for name in ids.names], np.bool_)[ids.codes]


def replaced(ids: Ids, rows: NDArray[np.bool_], others: Ids | str) -> Ids:
    """With other ids in some rows."""
    if not rows.any():
        return ids
    others = Ids([others], np.zeros(1, np.int32)) if isinstance(others, str) else others
    codes = ids.codes.copy()
    codes[rows] = len(ids.names) + others.codes
    return Ids([*ids.names, *others.names], codes).take(slice(None))


def with_guests(users: Ids, orders: Ids) -> Ids:
    """An order without a user is a user of its own."""
    if "" not in users.names:
        return users
    rows = rows_of(users, {""}) & ~rows_of(orders, {""})
    own = orders.take(rows)
    return replaced(users, rows, Ids([f"guest:{name}" for name in own.names], own.codes))


def fill_from_order(scratch: Scratch, role: str) -> None:
    """Some shops write an order's user and time on its first line only."""
    if scratch.count(f'cells WHERE "{role}" IS NULL LIMIT 1'):
        scratch.db.execute(
            f"""UPDATE cells SET "{role}" = cell FROM (
                SELECT "order" AS number, min("{role}") AS cell FROM cells
                WHERE trim("order") NOT IN ('', '""', 'null')
                GROUP BY ALL HAVING min("{role}") = max("{role}"))
            WHERE "order" = number AND "{role}" IS NULL"""
        )


def credit_notes(scratch: Scratch, table: Table, signed: str) -> set[str]:
    """The orders that hold only refunds, in a file with purchases.

    Such a number is the refund's own. As its order, it would match no purchase to cancel.
    """
    negative = f"""coalesce(regexp_matches("{signed}", '^\\D*[-−(]|-\\s*$'), false)"""
    if not 0 < scratch.count(f"cells WHERE {negative}") < scratch.count("cells"):
        return set()
    found = scratch.db.sql(f'SELECT "order" FROM cells GROUP BY ALL HAVING bool_and({negative})')
    notes = set()
    for (cell,) in found.fetchall():
        with suppress(EventError):  # its rows are bad ones
            notes.add(table.read_id(cell, "order"))
    return notes


def add_up_repeats(batch: Batch) -> tuple[Batch, int]:
    """Lines that differ in nothing but value are one interaction, so each gets their total.

    Also returns how many lines repeat an earlier one.
    """
    if batch.types is None or not {PURCHASE, REFUND} & {*batch.types.names}:
        return batch, 0
    rows = np.flatnonzero(rows_of(batch.types, {PURCHASE, REFUND}))
    parts = [ids.codes for ids in (batch.users, batch.items, batch.types, batch.column("orders"))]
    parts.append(batch.times.view(np.int64))
    # Few lines repeat, and a hash finds those several times as fast as sorting all five columns.
    hashes = sum(part * np.int64(1_000_003**k % 2**63) for k, part in enumerate(parts, 1))[rows]  # type: ignore[index]
    ordered = np.sort(hashes)
    rows = rows[np.isin(hashes, ordered[1:][ordered[1:] == ordered[:-1]])]
    distinct, groups = np.unique([part[rows] for part in parts], axis=1, return_inverse=True)
    if batch.values is not None:
        values, known = batch.values.copy(), ~np.isnan(batch.values[rows])
        totals = np.bincount(groups, np.nan_to_num(values[rows]))
        values[rows[known]] = totals[groups[known]].round(10)
        batch = replace(batch, values=values)
    return batch, len(rows) - distinct.shape[1]
