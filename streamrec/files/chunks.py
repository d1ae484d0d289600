"""A stretch of the table `cells` becomes a batch. Python sees distinct cells only, never rows."""

import math
import time
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from streamrec import fields
from streamrec.errors import EventError
from streamrec.events import PURCHASE, REFUND, UNTYPED, Batch, Ids, Kind, distinct_integers
from streamrec.files.event_types import NUMBER_OF, kind_of, parse_type
from streamrec.files.numbers import Reading, plain_number
from streamrec.files.options import GAPS, ReadOptions
from streamrec.files.orders import prefixed, replaced, rows_of
from streamrec.files.scratch import Scratch
from streamrec.files.table import Table

T = TypeVar("T")
Mask = NDArray[np.bool_]
# The line and the fault of each bad row.
Faults = Iterable[tuple[int, str]]

# What the distinct cells of one column may take as Python strings, and what each adds to its text.
_MAX_DISTINCT_BYTES = 64 << 20
_STRING_BYTES = 64


class TooManyCellsError(Exception):
    """A chunk's distinct cells would take too much memory; a shorter one's may not."""


@dataclass
class Plan:
    """What has been decided by the whole file."""

    table: Table
    roles: Set[str]
    integers: Set[str]
    readings: dict[str, Reading]
    behaviors: Mapping[str, float]
    # The type of a row that names none, and the user of a file that is one person's.
    usual_type: str
    user: str
    # The role whose numbers make a purchase a refund if they are below 0.
    signed: str | None
    credit_notes: Set[str] = frozenset()
    partial_returns: Sequence[int] = ()


@dataclass
class Chunk:
    """The rows from `start` up to `stop`. `faults` collects the first fault of each."""

    scratch: Scratch
    plan: Plan
    start: int
    stop: int
    faults: dict[int, str] = field(default_factory=dict)

    @property
    def _rows(self) -> str:
        return f"cells WHERE rowid >= {self.start} AND rowid < {self.stop}"

    def read(self, options: ReadOptions, scale: tuple[float, float] | None) -> tuple[Batch, Faults]:
        """The good rows, and what is wrong with the others."""
        batch, table, readings = self._batch(), self.plan.table, self.plan.readings
        faults = batch.faults(scale, time.time()) | self.faults
        skipped = np.zeros(len(batch), np.bool_)
        # A repeated header is a fault wherever it stands in the place of a number.
        if table.delimiter and (faults or (table.header and not readings)):
            skipped |= self._fillers()
        if options.missing is not None and "rating" in readings:
            gaps, codes = self._parsed("rating", lambda c: options.is_missing(c or ""), False, True)
            skipped |= np.array(gaps)[codes] & (batch.kinds == Kind.RATE)
        bad = [row for row in faults if not skipped[row]]
        lines = self._column(table.line)[bad].tolist() if bad else []
        skipped[bad] = True
        good = batch.take(~skipped) if skipped.any() else batch
        return good, zip(lines, map(faults.__getitem__, bad), strict=True)

    def _batch(self) -> Batch:
        """Every row as an event. A row in `faults` holds placeholders."""
        size, roles = self.stop - self.start, self.plan.roles
        everywhere, times, types = np.ones(size, np.bool_), np.zeros(size), self._types()
        kinds = np.array([kind_of(name) for name in types.names], np.uint8)[types.codes]
        behaves = kinds == Kind.BEHAVIOR.value
        users, items = self._ids("user", everywhere), self._ids("item", kinds != Kind.FORGET.value)
        orders = self._ids("order", behaves) if "order" in roles else None
        if orders and "" in users.names:  # an order without a user is a user of its own
            users = prefixed(users, rows_of(users, {""}) & ~rows_of(orders, {""}), "guest:", orders)
        for role, ids in ("user", users), ("item", items):
            if "" in ids.names:
                needed = (kinds != Kind.FORGET.value) | (role == "user")
                self._refuse(np.flatnonzero(rows_of(ids, {""}) & needed), f"{role} is missing")
        ratings = self._ratings(types)
        if "timestamp" in roles:
            times = self._numbers("timestamp", everywhere)
            self._refuse(np.flatnonzero(times < 0), "timestamp is before 1970")
        batch = Batch(kinds, users, items, ratings, times, everywhere)
        return self._with_details(batch, types, orders, behaves) if behaves.any() else batch

    def _with_details(self, batch: Batch, types: Ids, orders: Ids | None, behaves: Mask) -> Batch:
        """With what only behaviour has: its type, order, value and recommendation."""
        plan, sold = self.plan, rows_of(types, {PURCHASE, REFUND})
        rows = {"quantity": sold, "price": sold, "value": behaves}
        numbers = {r: self._numbers(r, rows[r], optional=True) for r in rows if r in plan.roles}
        values = numbers.get("value")
        if "price" in numbers:
            values = (numbers["price"] * np.nan_to_num(numbers.get("quantity", 1), nan=1)).round(10)
        if plan.partial_returns:  # under an order that no purchase has, they cancel nothing
            some = np.isin(np.arange(self.start, self.stop), plan.partial_returns)
            orders = orders or batch.column("orders")
            orders = prefixed(orders, some, "partial:", orders)
        if plan.signed and (refunds := sold & (numbers[plan.signed] < 0)).any():
            types = replaced(types, refunds, REFUND)
            batch.ratings[refunds] = plan.behaviors[REFUND]
            values = None if values is None else np.where(refunds, np.abs(values), values)
            orders = orders and replaced(orders, refunds & rows_of(orders, plan.credit_notes), "")
        if values is not None:
            self._refuse(np.flatnonzero(np.abs(values) > fields.MAX_RATING), "value is too large")
        if "behavior" in plan.roles:
            untyped = rows_of(types, {UNTYPED})
            types = replaced(types, untyped, self._ids("behavior", untyped).take(untyped))
        named = ["" if name in fields.STATEMENT_TYPES else name for name in types.names]
        types = Ids(named, types.codes)
        lists = self._ids("recommendation", behaves) if "recommendation" in plan.roles else None
        return replace(batch, types=types, orders=orders, values=values, recommendations=lists)

    def _fillers(self) -> Mask:
        """The rows of a text table that hold nothing, or repeat its header."""
        cells, header = ", ".join(f'"{role}"' for role in self.plan.roles), self.plan.table.header
        repeats = " AND ".join(f'"{role}"::VARCHAR = ?' for role in header) or "false"
        test = f"trim(concat({cells})) = '' OR coalesce({repeats}, false)"
        return self._column(test, *header.values())

    def _types(self) -> Ids:
        if "type" not in self.plan.roles:
            return Ids([self.plan.usual_type], np.zeros(self.stop - self.start, np.int32))

        def parse(cell: str | None) -> str:
            return parse_type((cell or "").strip() or self.plan.usual_type, self.plan.behaviors)

        names, codes = self._parsed("type", parse, "like", True)
        distinct = Ids.of(names)
        return Ids(distinct.names, distinct.codes[codes])

    def _ratings(self, types: Ids) -> NDArray[np.float64]:
        """Each row's rating or strength, and NaN where its type has neither."""
        behaviors = self.plan.behaviors
        values = np.array([behaviors.get(name, math.nan) for name in types.names])[types.codes]
        for name in NUMBER_OF.keys() & types.names:
            role, rows = NUMBER_OF[name], rows_of(types, {name})
            if role not in self.plan.roles:
                self._refuse(np.flatnonzero(rows), f"a {name} needs a {role} column")
                continue
            numbers = self._numbers(role, rows)
            if name == "dwell":
                self._refuse(np.flatnonzero(rows & (numbers < 0)), "seconds is below 0")
                rows &= numbers >= 0
                seconds, codes = np.unique(numbers[rows], return_inverse=True)
                strengths = [fields.parse_strength(name, s, behaviors) for s in seconds.tolist()]
                values[rows] = np.array(strengths)[codes]
            else:
                np.copyto(values, numbers, where=rows)
        return values

    def _ids(self, role: str, wanted: Mask) -> Ids:
        """An id is empty where it is missing, bad or not wanted."""
        if role not in self.plan.roles:
            return Ids([self.plan.user], np.zeros(len(wanted), np.int32))

        def parse_all(cells: list[str]) -> list[str]:
            return fields.parse_ids(self.plan.table.read_ids(cells), role)

        parse = partial(self.plan.table.read_id, role=role)
        names, codes = self._parsed(role, parse, "", wanted, parse_all)
        empty = len(names) - 1
        codes[~wanted] = empty
        return Ids(names if (codes == empty).any() else names[:empty], codes)

    def _parsed(
        self,
        role: str,
        parse: Callable[[str | None], T],
        placeholder: T,
        needed: Mask | bool,
        parse_all: Callable[[list[str]], list[T]] = lambda _: [],
    ) -> tuple[list[T], NDArray[np.int32]]:
        """Parse each distinct cell once, in bulk if none is bad. An empty cell's value is last."""
        cells, codes = self._distinct(role)
        values, reasons = [], {}
        with suppress(EventError):
            values = parse_all(cells)
        for cell in [*cells[len(values) :], None]:
            try:
                values.append(parse(cell))
            except EventError as error:
                reasons[len(values)] = str(error)
                values.append(placeholder)
        for row in np.flatnonzero(np.isin(codes, list(reasons)) & needed).tolist():
            self.faults.setdefault(row, reasons[codes[row]])
        return values, codes

    def _distinct(self, role: str) -> tuple[list[str], NDArray[np.int32]]:
        """The distinct cells, and each row's place among them: past the end, if it is empty."""
        if role in self.plan.integers:
            numbers, codes = distinct_integers(self._column(f'coalesce("{role}", -1)'))
            if numbers[0] >= 0:
                return list(map(str, numbers.tolist())), codes
        db, column = self.scratch.db, f'"{role}"::VARCHAR AS cell FROM {self._rows}'
        db.execute(f"CREATE OR REPLACE TABLE known AS SELECT DISTINCT {column} AND cell NOT NULL")
        (size,) = self.scratch.row(f"SELECT sum(strlen(cell) + {_STRING_BYTES}) FROM known")
        if (size or 0) > _MAX_DISTINCT_BYTES and self.stop - self.start > 1:
            raise TooManyCellsError
        cells = db.sql("FROM known").fetchnumpy()["cell"].tolist()
        found = db.sql(
            f"""SELECT place, known.rowid::INTEGER AS code
            FROM (SELECT rowid - {self.start} AS place, {column}) JOIN known USING (cell)"""
        ).fetchnumpy()
        codes = np.full(self.stop - self.start, len(cells), np.int32)
        # A join keeps no order.
        codes[found["place"]] = found["code"]
        return cells, codes

    def _numbers(self, role: str, needed: Mask, optional: bool = False) -> NDArray[np.float64]:
        """An `optional` number is NaN at a gap, and where it is not needed."""
        db, reading = self.scratch.db, self.plan.readings[role]
        cells = f"""SELECT "{role}", place, ({reading.sql}) AS parsed FROM (
            SELECT "{role}", rowid - {self.start} AS place, {plain_number(f'"{role}"')} AS number
            FROM {self._rows})"""
        found = db.sql(f"SELECT coalesce(parsed, 'nan') AS value FROM ({cells})").fetchnumpy()
        numbers = np.asarray(found["value"])
        if (np.isnan(numbers) & needed).any():
            others = f'SELECT "{role}"::VARCHAR, list(place) FROM ({cells}) WHERE parsed IS NULL'
            for cell, listed in self.scratch.each(f"{others} GROUP BY ALL"):
                rows = np.array(listed)
                try:
                    numbers[rows] = reading.parse(cell)
                except EventError as error:
                    if not optional or (cell or "").strip().casefold() not in GAPS:
                        self._refuse(rows[needed[rows]], str(error))
        return np.where(needed, numbers, math.nan) if optional else numbers

    def _refuse(self, rows: NDArray[Any], reason: str) -> None:
        for row in rows.tolist():
            self.faults.setdefault(row, reason)

    def _column(self, sql: str, *parameters: object) -> NDArray[Any]:
        result = self.scratch.db.execute(f"SELECT {sql} AS value FROM {self._rows}", parameters)
        return np.asarray(result.fetchnumpy()["value"])
