"""A stretch of the table `cells` becomes a batch. Python sees distinct cells only, never rows."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from streamrec import fields
from streamrec.errors import EventError, unknown
from streamrec.events import Batch, Ids, Kind
from streamrec.files.numbers import Reading
from streamrec.files.scratch import Scratch
from streamrec.files.table import Table

KINDS = {kind.name.lower(): kind for kind in Kind}

T = TypeVar("T")
Mask = NDArray[np.bool_]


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

    def batch(self, readings: dict[str, Reading]) -> Batch:
        """Every row as an event. A row in `faults` holds placeholders."""
        size = self.stop - self.start
        everywhere = np.ones(size, np.bool_)
        kinds = self._kinds(everywhere)
        users, items = self._ids("user", everywhere), self._ids("item", kinds != Kind.FORGET)
        ratings, times, rated = np.full(size, math.nan), np.zeros(size), kinds == Kind.RATE
        if "rating" in readings:
            ratings = np.where(rated, self._numbers("rating", readings["rating"], rated), math.nan)
        else:
            self._refuse(np.flatnonzero(rated), "rating is missing")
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
        marks, codes = self._distinct("rating", lambda cell: is_missing(cell or ""), False, nowhere)
        return np.array(marks, np.bool_)[codes]

    def _kinds(self, needed: Mask) -> NDArray[np.uint8]:
        usual = Kind.RATE if "rating" in self.table.columns else Kind.LIKE
        if "type" not in self.table.columns:
            return np.full(len(needed), usual, np.uint8)

        def parse(cell: str | None) -> Kind:
            name = (cell or "").strip().lower()
            if name and name not in KINDS:
                raise EventError(unknown("event type", name[:40], KINDS))
            return KINDS.get(name, usual)

        kinds, codes = self._distinct("type", parse, usual, needed)
        return np.array(kinds, np.uint8)[codes]

    def _ids(self, role: str, needed: Mask) -> Ids:
        read = self.table.read_id
        names, codes = self._distinct(
            role, lambda cell: fields.parse_id(cell and read(cell), role), "", needed
        )
        empty = len(names) - 1
        codes[~needed] = empty
        return Ids(names if (codes == empty).any() else names[:empty], codes)

    def _distinct(
        self, role: str, parse: Callable[[str | None], T], placeholder: T, needed: Mask
    ) -> tuple[list[T], NDArray[np.int32]]:
        """Parse each distinct cell once. The last value is that of an empty cell."""
        db, column = self.scratch.db, f'"{role}"'
        db.execute(
            f"""CREATE OR REPLACE TYPE known AS ENUM (
            SELECT DISTINCT {column} FROM {self._rows} AND {column} IS NOT NULL)"""
        )
        (cells,) = self.scratch.row("SELECT enum_range(NULL::known)")
        codes = self._column(f"coalesce(enum_code({column}::known)::INTEGER, {len(cells)})")
        values, reasons = [], {}
        for code, cell in enumerate([*cells, None]):
            try:
                values.append(parse(cell))
            except EventError as error:
                values.append(placeholder)
                reasons[code] = str(error)
        refused = np.zeros(len(values), np.bool_)
        refused[list(reasons)] = True
        for row in np.flatnonzero(refused[codes] & needed).tolist():
            self.faults.setdefault(row, reasons[codes[row]])
        return values, codes

    def _numbers(self, role: str, reading: Reading, needed: Mask) -> NDArray[np.float64]:
        numbers = self._column(f"coalesce({reading.sql}, 'nan')")
        if (np.isnan(numbers) & needed).any():
            others = self.scratch.db.execute(
                f"""SELECT "{role}", list(rowid - {self.start}) FROM {self._rows}
                AND ({reading.sql}) IS NULL GROUP BY ALL"""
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
