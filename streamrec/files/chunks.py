"""A stretch of the table `cells` becomes a batch. Python sees distinct cells only, never rows."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from streamrec import fields
from streamrec.errors import EventError
from streamrec.events import Batch, Ids, Kind
from streamrec.files.event_types import NUMBER_OF, kind_of, parse_type
from streamrec.files.numbers import Reading
from streamrec.files.scratch import Scratch
from streamrec.files.table import Table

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
        marks, codes = self._distinct("rating", lambda cell: is_missing(cell or ""), False, nowhere)
        return np.array(marks, np.bool_)[codes]

    def _types(self, usual: str, behaviors: Mapping[str, float], needed: Mask) -> Ids:
        if "type" not in self.table.columns:
            return Ids([usual], np.zeros(len(needed), np.int32))

        def parse(cell: str | None) -> str:
            return parse_type((cell or "").strip() or usual, behaviors)

        return Ids(*self._distinct("type", parse, "like", needed))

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
