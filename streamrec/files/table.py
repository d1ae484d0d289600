"""What every format is loaded into: the duckdb table `cells`, with a column for each role."""

import os
from bisect import insort
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from streamrec import fields
from streamrec.errors import FileError
from streamrec.files.spool import STANDARD_INPUT

MAX_BAD_ROWS = 100
ID_ROLES = ("user", "item", "order", "recommendation", "behavior")
# Cells are text, but these roles may be integers, which take half as long to load and to read.
INTEGER_ROLES = ("user", "item", "rating", "timestamp")


class BadRow(NamedTuple):
    line: int
    reason: str


class Report:
    """How a file was read."""

    def __init__(self, given: Any) -> None:
        self.given = os.fspath(given) if isinstance(given, os.PathLike) else given
        name = self.given if isinstance(self.given, str) else "the data frame"
        self.name = "standard input" if name == STANDARD_INPUT else name
        self.columns: dict[str, str] = {}
        """Which column was taken for each role."""
        self.ignored: list[str] = []
        """The columns that were not read."""
        self.notes: list[str] = []
        """What the file's owner should check."""
        self.unit = "line"
        """What `BadRow.line` counts: a `line`, a `row` or a JSON array's `record`."""
        self.bad: list[BadRow] = []
        """The earliest bad rows."""
        self.bad_count = 0

    def add_bad(self, line: int, reason: str) -> None:
        self.bad_count += 1
        insort(self.bad, BadRow(line, reason))
        del self.bad[MAX_BAD_ROWS:]

    def refuse_bad_rows(self, command: str = "ingest") -> None:
        """For work that should not go on without every row."""
        for line, reason in self.bad:
            raise FileError(
                f"{self.name}, {self.unit} {line}: {reason}; fix it, or list all "
                f"{self.bad_count:,} bad rows with `streamrec {command} --dry-run`"
            )


@dataclass
class Table:
    """How to understand the rows of `cells`, which are in file order."""

    # Turns cells into the values that `fields.parse_ids` takes.
    read_ids: Callable[[list[str]], Sequence[object]]
    # SQL for a row's place in the file.
    line: str = "line"
    # The delimiter of a text table, where spreadsheets' habits apply. None for typed formats.
    delimiter: str | None = None
    # The header cell of each column of ids, by which a repeated header is known.
    header: dict[str, str] = field(default_factory=dict)
    # The lines of a JSON file that `backup.parse_extras` reads, and that are not in `cells`.
    extras: list[tuple[int, str]] = field(default_factory=list)

    def read_id(self, cell: str | None, role: str) -> str:
        """The id in a cell, which is empty for a gap."""
        value = self.read_ids([cell])[0] if cell else ""
        return "" if value == "" or fields.is_missing(value) else fields.parse_id(value, role)
