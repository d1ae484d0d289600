"""A user's file, opened for reading as batches."""

from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from streamrec import fields
from streamrec.catalog import CatalogEvent
from streamrec.errors import FileError
from streamrec.events import Batch
from streamrec.files import layouts, orders, typed
from streamrec.files.backup import parse_extras
from streamrec.files.chunks import Chunk, Faults, Plan, TooManyCellsError
from streamrec.files.columns import DETAILS
from streamrec.files.delimited import load_long
from streamrec.files.event_types import NUMBER_OF, settle_types
from streamrec.files.numbers import number_reading
from streamrec.files.options import ReadOptions
from streamrec.files.scratch import Scratch, blaming, open_scratch
from streamrec.files.table import Report, Table
from streamrec.files.times import time_reading
from streamrec.threads import begin

_CHUNK_ROWS = 2**21
_ROLES = ("user", "item", "rating", "timestamp", "type", "behavior", *DETAILS)
_NUMBERS = (*NUMBER_OF.values(), "quantity", "value", "price")


@contextmanager
def read_ratings(
    path: Any,
    options: ReadOptions | None = None,
    scale: tuple[float, float] | None = None,
    event_types: Mapping[str, float] | None = None,
) -> Iterator["Source"]:
    """Open a file, standard input for `-`, or a data frame. One that is ambiguous fails here."""
    options = options or ReadOptions()
    with open_scratch() as scratch, ThreadPoolExecutor(1, "streamrec-files") as ahead:
        yield Source(scratch, ahead, path, options, scale, event_types or {})


class Source(Report):
    """The events of one file. Its bad rows are all known once `batches` has run out.

    `repeats` counts the lines of orders that are one interaction with an earlier line.
    A JSON file may also hold `settings` and a `catalog`, to be applied after the batches.
    """

    def __init__(
        self,
        scratch: Scratch,
        ahead: ThreadPoolExecutor,
        path: Any,
        options: ReadOptions,
        scale: tuple[float, float] | None,
        event_types: Mapping[str, float],
    ) -> None:
        super().__init__(path)
        self._scratch, self._ahead, self._options, self._scale = scratch, ahead, options, scale
        with blaming(self.name):
            with typed.open_table(scratch, self) as opened:
                table = self._load(opened)
            self.settings, catalog = parse_extras(table.extras, self)
            behaviors = {**fields.BEHAVIORS, **self.settings.event_types, **event_types}
            self._plan = self._decide(table, behaviors)
            self.catalog = self._unforgotten(catalog)
            self.rows = scratch.count("cells")
        self.columns = {role: self.columns[role] for role in _ROLES if role in self.columns}
        self.rows_read = self.repeats = 0

    def batches(self, size: int = _CHUNK_ROWS) -> Iterator[Batch]:
        """The good rows in file order, all dated. A file is read once."""
        if self.rows_read == self.rows:
            return
        # Each chunk is made while the caller deals with the one before.
        coming = begin(self._ahead, partial(self._read_chunk, self.rows_read, size))
        while self.rows_read < self.rows:
            with blaming(self.name):
                size, batch, bad = coming()
            self.rows_read += size
            if self.rows_read < self.rows:
                coming = begin(self._ahead, partial(self._read_chunk, self.rows_read, size))
            for line, reason in bad:
                self.add_bad(line, reason)
            batch, repeats = orders.add_up_repeats(batch)
            self.repeats += repeats
            if len(batch):
                yield batch

    def refuse_undated(self) -> None:
        """For a store with `expire_after`, which would drop rows of time 0 at once."""
        if self.rows and "timestamp" not in self.columns:
            raise FileError(
                f"{self.name}: there are no times, so expire_after would drop every row at once; "
                "add a column of them, or name it with --timestamp-column"
            )

    def _load(self, opened: Path | str) -> Table:
        scratch, options = self._scratch, self._options
        if isinstance(opened, str) and options.layout != "long":
            raise FileError(f"--layout {options.layout} reads text tables only; save this as CSV")
        if isinstance(opened, str):
            load = typed.load_json if opened == "objects" else typed.load_records
            return load(scratch, options, self)
        if options.layout == "long":
            return load_long(scratch, opened, options, self)
        if options.layout != "wide":
            # The numbers of a list are ours, so the flags on the file's own do not concern them.
            self._options = replace(options, decimal="point", time_format="epoch", missing=None)
        return layouts.load(scratch, opened, options, self, self._scale)

    def _decide(self, table: Table, behaviors: Mapping[str, float]) -> Plan:
        scratch, options, taken = self._scratch, self._options, self.columns
        usual_type = settle_types(scratch, self, options, behaviors)
        if clock := taken.pop("clock", None):
            taken["timestamp"] += f" and {clock}"
            scratch.db.execute(
                """UPDATE cells SET "timestamp" = trim("timestamp") || ' ' || trim(clock)
                WHERE trim("timestamp") <> '' AND trim(clock) <> ''"""
            )
        if options.type and "order" in taken:
            for role in taken.keys() & {"user", "timestamp"}:
                orders.fill_from_order(scratch, role)
        marks = table.delimiter, options.decimal
        readings = {r: number_reading(scratch, r, *marks) for r in _NUMBERS if r in taken}
        if "timestamp" in taken:
            readings["timestamp"] = time_reading(scratch, table, options)
        # Beside a type column, a value below 0 is no refund: an export would not come back whole.
        signs = ("quantity", "value", "price") if options.type else ("quantity",)
        signed = next((role for role in signs if role in taken), None)
        roles, integers = set(taken), scratch.integer_columns()
        user = fields.parse_id(options.user, "user") if options.user else ""
        plan = Plan(table, roles, integers, readings, behaviors, usual_type, user, signed)
        if signed and "order" in taken:
            plan.credit_notes = orders.credit_notes(scratch, table, signed)
        if "quantity" in taken:
            sales = orders.sales_with_returns(scratch, table, roles, readings, usual_type)
            plan.partial_returns, unmatched = orders.match_returns(sales, plan.credit_notes)
            if unmatched:
                self.notes.append(
                    f"returns whose purchase is not in this file: {unmatched:,}; where that is "
                    "stored, they cancel it whole, whatever their quantity"
                )
        return plan

    def _unforgotten(self, catalog: dict[int, CatalogEvent]) -> list[CatalogEvent]:
        """Without the users' records that a `forget` further down removes."""
        forgotten = {}
        if catalog and {"user", "type"} <= self.columns.keys():
            query = """SELECT "user" ->> '$', max(line) FROM cells
                WHERE lower(trim(type)) = 'forget' GROUP BY ALL"""
            forgotten = {("user", user): line for user, line in self._scratch.each(query)}
        return [e for line, e in catalog.items() if line > forgotten.get((e.subject, e.id), 0)]

    def _read_chunk(self, start: int, size: int) -> tuple[int, Batch, Faults]:
        """How many rows were read, which is at most `size`, and what they hold."""
        if "order" in self.columns and start + size < self.rows:
            # An order's lines stay together, so that its repeats are added up.
            size += self._scratch.count(
                f"""cells WHERE rowid BETWEEN {start + size} AND {start + size + 1000}
                AND "order" = (SELECT "order" FROM cells WHERE rowid = {start + size - 1})"""
            )
        size = min(size, self.rows - start)
        while True:
            chunk = Chunk(self._scratch, self._plan, start, start + size)
            try:
                return size, *chunk.read(self._options, self._scale)
            except TooManyCellsError:
                size //= 2
