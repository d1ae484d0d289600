"""A stretch of the table `cells` becomes a batch. Python sees distinct cells only, never rows."""

import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from streamrec import fields
from streamrec.errors import EventError
from streamrec.events import Batch, Ids, Kind
from streamrec.files.event_types import NUMBER_OF, kind_of, parse_type
from streamrec.files.numbers import Reading, plain_number
from streamrec.files.scratch import Scratch
from streamrec.files.table import Table

T = TypeVar("T")
Mask = NDArray[np.bool_]

# What the distinct cells of one column may take as Python strings, and what each adds to its text.
_MAX_DISTINCT_BYTES = 64 << 20
_STRING_BYTES = 64


class TooManyCellsError(Exception):
    """A chunk's distinct cells would take too much memory; a shorter one's may not."""


@dataclass
class Chunk:
    """The rows from `start` up to `stop`. `faults` collects the first fault of each."""

    scratch: Scratch
    table: Table
    start: int
    stop: int
    faults: dict[int, str] = field(default_factory=dict)

    @property
    def _rows(self) -> str:
        return f"cells WHERE rowid >= {self.start} AND rowid < {self.stop}"

    def batch(
        self, readings: dict[str, Reading], usual_type: str, behaviors: Mapping[str, float]
    ) -> Batch:
        """Every row as an event. A row in `faults` holds placeholders."""
        size = self.stop - self.start
        everywhere, times = np.ones(size, np.bool_), np.zeros(size)
        types = self._types(usual_type, behaviors, everywhere)
        kinds = np.array([kind_of(name) for name in types.names], np.uint8)[types.codes]
        users, items = self._ids("user", everywhere), self._ids("item", kinds != Kind.FORGET)
        ratings = self._values(types, readings, behaviors)
        if "timestamp" in readings:
            times = self._numbers("timestamp", readings["timestamp"], everywhere)
            self._refuse(np.flatnonzero(times < 0), "timestamp is before 1970")
        return Batch(kinds, users, items, ratings, times, everywhere)

    def lines(self) -> NDArray[np.int64]:
        return self._column(self.table.line)

    def fillers(self) -> Mask:
        """The rows of a text table that hold nothing, or repeat its header."""
        cells = ", ".join(f'"{role}"' for role in self.table.columns)
        test = f"trim(concat({cells})) = ''"
        if header := self.table.header:
            test += """ OR coalesce("user" = ? AND item = ?, false)"""
            return self._column(test, header["user"], header["item"])
        return self._column(test)

    def gaps(self, is_missing: Callable[[str], bool]) -> Mask:
        """The rows whose rating is the mark of a gap."""
        nowhere = np.zeros(self.stop - self.start, np.bool_)
        marks, codes = self._parsed("rating", lambda cell: is_missing(cell or ""), False, nowhere)
        return np.array(marks, np.bool_)[codes]

    def _types(self, usual: str, behaviors: Mapping[str, float], needed: Mask) -> Ids:
        if "type" not in self.table.columns:
            return Ids([usual], np.zeros(len(needed), np.int32))

        def parse(cell: str | None) -> str:
            return parse_type((cell or "").strip() or usual, behaviors)

        return Ids(*self._parsed("type", parse, "like", needed))

    def _values(
        self, types: Ids, readings: dict[str, Reading], behaviors: Mapping[str, float]
    ) -> NDArray[np.float64]:
        """Each row's rating or strength, and NaN where its type has neither."""
        values = np.array([behaviors.get(name, math.nan) for name in types.names])[types.codes]
        for name in NUMBER_OF.keys() & types.names:
            role, rows = NUMBER_OF[name], (np.array(types.names) == name)[types.codes]
            if role not in readings:
                self._refuse(np.flatnonzero(rows), f"a {name} needs a {role} column")
                continue
            numbers = self._numbers(role, readings[role], rows)
            if name == "dwell":
                self._refuse(np.flatnonzero(rows & (numbers < 0)), "seconds is below 0")
                rows &= numbers >= 0
                seconds, codes = np.unique(numbers[rows], return_inverse=True)
                strengths = [fields.parse_strength(name, s, behaviors) for s in seconds.tolist()]
                values[rows] = np.array(strengths)[codes]
            else:
                np.copyto(values, numbers, where=rows)
        return values

    def _ids(self, role: str, needed: Mask) -> Ids:
        def parse_all(cells: list[str]) -> list[str]:
            return fields.parse_ids(self.table.read_ids(cells), role)

        def parse(cell: str | None) -> str:
            return parse_all([cell])[0] if cell else fields.parse_id(cell, role)

        names, codes = self._parsed(role, parse, "", needed, parse_all)
        empty = len(names) - 1
        codes[~needed] = empty
        return Ids(names if (codes == empty).any() else names[:empty], codes)

    def _parsed(
        self,
        role: str,
        parse: Callable[[str | None], T],
        placeholder: T,
        needed: Mask,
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
        db = self.scratch.db
        db.execute(
            f"""CREATE OR REPLACE TABLE known AS
            SELECT DISTINCT "{role}" AS cell FROM {self._rows} AND "{role}" IS NOT NULL"""
        )
        (size,) = self.scratch.row(f"SELECT sum(strlen(cell) + {_STRING_BYTES}) FROM known")
        if (size or 0) > _MAX_DISTINCT_BYTES and self.stop - self.start > 1:
            raise TooManyCellsError
        cells = db.sql("FROM known").fetchnumpy()["cell"].tolist()
        found = db.sql(
            f"""SELECT place, known.rowid::INTEGER AS code
            FROM (SELECT rowid - {self.start} AS place, "{role}" AS cell FROM {self._rows})
            JOIN known USING (cell)"""
        ).fetchnumpy()
        codes = np.full(self.stop - self.start, len(cells), np.int32)
        # A join keeps no order.
        codes[found["place"]] = found["code"]
        return cells, codes

    def _numbers(self, role: str, reading: Reading, needed: Mask) -> NDArray[np.float64]:
        db = self.scratch.db
        cells = f"""SELECT "{role}", place, ({reading.sql}) AS value FROM (
            SELECT "{role}", rowid - {self.start} AS place, {plain_number(f'"{role}"')} AS number
            FROM {self._rows})"""
        found = db.sql(f"SELECT coalesce(value, 'nan') AS value FROM ({cells})").fetchnumpy()
        numbers = np.asarray(found["value"])
        if (np.isnan(numbers) & needed).any():
            others = db.execute(
                f'SELECT "{role}", list(place) FROM ({cells}) WHERE value IS NULL GROUP BY ALL'
            )
            for cell, listed in others.fetchall():
                rows = np.array(listed)
                try:
                    numbers[rows] = reading.parse(cell)
                except EventError as error:
                    self._refuse(rows[needed[rows]], str(error))
        return numbers

    def _refuse(self, rows: NDArray[Any], reason: str) -> None:
        for row in rows.tolist():
            self.faults.setdefault(row, reason)

    def _column(self, sql: str, *parameters: object) -> NDArray[Any]:
        result = self.scratch.db.execute(f"SELECT {sql} AS value FROM {self._rows}", parameters)
        return np.asarray(result.fetchnumpy()["value"])
