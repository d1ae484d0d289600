"""What every format is loaded into: the duckdb table `cells`, with a text column for each role."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

MAX_BAD_ROWS = 100


class BadRow(NamedTuple):
    line: int
    reason: str


@dataclass
class BadRows:
    """Counts every bad row, and keeps the earliest."""

    count: int = 0
    _kept: list[BadRow] = field(default_factory=list)

    def add(self, line: int, reason: str) -> None:
        self.count += 1
        self._kept.append(BadRow(line, reason))
        if len(self._kept) > 2 * MAX_BAD_ROWS:
            self._kept = self.earliest()

    def earliest(self) -> list[BadRow]:
        return sorted(self._kept)[:MAX_BAD_ROWS]


@dataclass
class Table:
    """How to understand the rows of `cells`, which are in file order."""

    # For each role that has a column in `cells`, where in the file it came from.
    columns: dict[str, str]
    ignored: list[str]
    # Turns a cell into the value that `fields.parse_id` takes.
    read_id: Callable[[str], object]
    # SQL for a row's place in the file, and what such a place is called.
    line: str = "line"
    unit: str = "line"
    # The delimiter of a text table, where spreadsheets' habits apply. None for typed formats.
    delimiter: str | None = None
    # The header cell of each role, by which a repeated header is known.
    header: dict[str, str] = field(default_factory=dict)
