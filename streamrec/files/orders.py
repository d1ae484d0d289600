"""The lines of orders: guests, refunds, and the value of each."""

import math
from collections.abc import Iterable, Iterator, Mapping, Set
from contextlib import suppress
from dataclasses import replace
from itertools import groupby
from operator import itemgetter
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamrec.errors import EventError
from streamrec.events import PURCHASE, REFUND, Batch, Ids
from streamrec.files.numbers import Reading, plain_number
from streamrec.files.options import GAPS
from streamrec.files.scratch import Scratch
from streamrec.files.table import Table

_NEGATIVE = """coalesce(regexp_matches("{}", '^\\D*[-−(]|-\\s*$'), false)"""


class Sale(NamedTuple):
    time: float
    is_return: bool
    row: int
    order: str
    units: float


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


def prefixed(ids: Ids, rows: NDArray[np.bool_], prefix: str, orders: Ids) -> Ids:
    """With ids made of their orders in some rows."""
    own = orders.take(rows)
    return replaced(ids, rows, Ids([prefix + name for name in own.names], own.codes))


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
    negative = _NEGATIVE.format(signed)
    if not 0 < scratch.count(f"cells WHERE {negative}") < scratch.count("cells"):
        return set()
    notes, query = set(), f'SELECT "order" FROM cells GROUP BY ALL HAVING bool_and({negative})'
    for (cell,) in scratch.each(query):
        with suppress(EventError):  # its rows are bad ones
            notes.add(table.read_id(cell, "order"))
    return notes


def sales_with_returns(
    scratch: Scratch, table: Table, roles: Set[str], readings: Mapping[str, Reading], usual: str
) -> Iterator[list[Sale]]:
    """For each user and item with a return, all its lines: by time, and purchases first."""
    absent = "".join(f', NULL AS "{r}"' for r in {"user", "order", "type", "timestamp"} - roles)
    clock = readings.get("timestamp", Reading("0", lambda _: 0))
    cells = f"""(SELECT *, coalesce(nullif(lower(trim(type::VARCHAR)), ''), $1) AS kind,
            (trim(item::VARCHAR), coalesce(nullif(trim("user"::VARCHAR), ''), "order")) AS pair,
            {plain_number('"timestamp"')} AS number
        FROM (SELECT rowid AS place, *{absent} FROM cells) WHERE kind IN {PURCHASE, REFUND})"""
    returns = f"{cells} WHERE kind = '{REFUND}' OR {_NEGATIVE.format('quantity')}"
    if not scratch.count(f"{returns} LIMIT 1", usual):
        return
    query = f"""SELECT pair, place, kind, "order", quantity, {clock.sql}, "timestamp"::VARCHAR
        FROM {cells} WHERE pair IN (SELECT pair FROM {returns}) ORDER BY pair"""
    for _, lines in groupby(scratch.each(query, usual), itemgetter(0)):
        sales = []
        for _, row, kind, order, quantity, time, time_cell in lines:
            with suppress(EventError):  # a bad row is not stored
                is_gap = (quantity or "").strip().casefold() in GAPS
                units = math.nan if is_gap else readings["quantity"].parse(quantity)
                time = clock.parse(time_cell) if time is None else time
                is_return, order = kind == REFUND or units < 0, table.read_id(order, "order")
                sales.append(Sale(time, is_return, row, order, abs(units)))
        yield sorted(sales)


def match_returns(groups: Iterable[list[Sale]], notes: Set[str]) -> tuple[list[int], int]:
    """The rows of returns that leave some of their purchase, and how many have no purchase.

    A return concerns the purchase that the engine would cancel: its order's, or else the latest.
    """
    partial, unmatched = [], 0
    for sales in groups:
        left: dict[object, float] = {}
        for time, is_return, row, order, units in sales:
            if not is_return:
                left[order or time] = left.get(order or time, 0) + units
                continue
            bought = order if order and order not in notes else next(reversed(left), None)
            unmatched += bought not in left
            if (kept := round(left.get(bought, 0) - units, 9)) > 0:
                left[bought] = kept
                partial.append(row)
            else:
                left.pop(bought, None)
    return partial, unmatched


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
