"""What every format is loaded into: the duckdb table `cells`, with a text column for each role."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from streamrec.errors import FileError
from streamrec.files.spool import STANDARD_INPUT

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


class Report:
    """How a file was read."""

    def __init__(self, path: str) -> None:
        self.name = "standard input" if path == STANDARD_INPUT else path
        self.columns: dict[str, str] = {}
        """Which column was taken for each role."""
        self.ignored: list[str] = []
        """The columns that were not read."""
        self.unit = "line"
        """What `BadRow.line` counts: a `line`, a Parquet `row` or a JSON array's `record`."""
        self._bad = BadRows()

    @property
    def bad(self) -> list[BadRow]:
        """The earliest bad rows."""
        return self._bad.earliest()

    @property
    def bad_count(self) -> int:
        return self._bad.count

    def refuse_bad_rows(self, command: str = "ingest") -> None:
        """For work that should not go on without every row."""
        for line, reason in self.bad:
            raise FileError(
                f"{self.name}, {self.unit} {line}: {reason}; mend it, or list all "
                f"{self.bad_count:,} bad rows with `streamrec {command} --dry-run`"
            )


@dataclass
class Table:
    """How to understand the rows of `cells`, which are in file order."""

    # For each role that has a column in `cells`, where in the file it came from.
    columns: dict[str, str]
    ignored: list[str]
    # Turns cells into the values that `fields.parse_ids` takes.
    read_ids: Callable[[list[str]], Sequence[object]]
    # SQL for a row's place in the file, and what such a place is called.
    line: str = "line"
    unit: str = "line"
    # The delimiter of a text table, where spreadsheets' habits apply. None for typed formats.
    delimiter: str | None = None
    # The header cell of each role, by which a repeated header is known.
    header: dict[str, str] = field(default_factory=dict)
    # The lines of a JSON file that `backup.parse_extras` reads, and that are not in `cells`.
    extras: list[tuple[int, str]] = field(default_factory=list)
