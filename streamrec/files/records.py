"""The records of a text table, each with its line number, and where the table begins."""

import csv
import re
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

from streamrec.errors import FileError
from streamrec.files.cells import is_number
from streamrec.files.names import is_usual, plain
from streamrec.files.options import Options
from streamrec.files.table import Report

# In order of preference: the later ones also occur inside ids and numbers.
_DELIMITERS = ("::", "\t", ";", ",", "|")
_SPELLED = {"tab": "\t", "\\t": "\t", "space": " "}
_EVENT_ROLES = ("user", "item", "item name", "rating", "timestamp", "type")
_OPEN_QUOTE = "a quote is out of place; close the quote, and write a quote inside it twice"
SAMPLE_ROWS = 500
_TITLE_LINES = 30
_MAX_LINE = 1 << 24
_MAX_LINES_IN_QUOTES = 200


class Record(NamedTuple):
    line: int
    # Empty where a quote was left open.
    cells: list[str]

    def is_title(self) -> bool:
        """A title has one cell, though a spreadsheet pads it to the table's width."""
        return not "".join(self.cells[1:]).strip()


def read_head(
    path: Path, options: Options, layout: str = "long", roles: Sequence[str] = _EVENT_ROLES
) -> "Head":
    """At the delimiter that fits best. The usual names of `roles` tell a header."""
    first = list(islice(read_lines(path), SAMPLE_ROWS))
    # Titles, and the items of a list, often hold spaces.
    spaced = layout in ("long", "wide") or not re.search(r"[^\d\s]", "".join(first))
    marks = [*_DELIMITERS, *" " * spaced, *">" * (layout == "orders")]
    if options.delimiter:
        marks = [_SPELLED.get(options.delimiter, options.delimiter)]
    heads = (Head(path, mark, list(split(first, mark)), options, roles) for mark in marks)
    head = max(heads, key=lambda head: head.fit(layout))
    if not head.records:
        raise FileError("the file is empty")
    return head


class Head:
    """The first records of a file at one delimiter, and the one that names the columns."""

    def __init__(
        self, path: Path, mark: str, records: list[Record], options: Options, roles: Sequence[str]
    ) -> None:
        self.path, self.delimiter, self.records, self._roles = path, mark, records, roles
        self._flagged = {plain(c) for c in options.named_columns().values() if not c.isdecimal()}
        widths = Counter(len(cells) for _, cells in records)
        self._usual = usual = max(widths, key=lambda width: (widths[width], width), default=0)
        # Rows may end with a delimiter that the header lacks.
        if usual > 1 and widths[usual - 1]:
            self._usual -= not any(row[-1].strip() for _, row in records if len(row) == usual)
        self.take_header(None if options.header is False else self._find_header(options.header))

    def take_header(self, header: Record | None) -> None:
        """`start` is how many lines stand above the first row."""
        self.start = header.line if header else 0
        self.names: list[str] | None = header.cells if header else None
        self.width = len(self.names) if self.names else self._usual
        # Empty names at the end of a header come from a trailing delimiter, which rows may lack.
        named = [k for k in range(self.width) if not self.names or self.names[k].strip()]
        self.least_width = max(named, default=0) + 1

    def sample(self) -> list[list[str]]:
        body = (row for line, row in self.records if line > self.start and row != self.names)
        return [row[: self.width] for row in body if _fits(row, self.width, self.width)]

    def rows(self, report: Report, least: int, most: int) -> Iterator[Record]:
        """All records below the header. Those with too few or too many cells are bad."""
        for line, cells in split(read_lines(self.path), self.delimiter):
            if line > self.start and _fits(cells, least, most):
                yield Record(line, cells)
            elif line > self.start:
                reason = f"expected {most} cells, found {len(cells)}" if cells else _OPEN_QUOTE
                report.add_bad(line, reason)

    def count_known(self, cells: Sequence[str]) -> int:
        """How many of the cells are usual names for a column, or were given in a flag."""
        names = set(cells[:100])
        return sum(is_usual(name, *self._roles) or plain(name) in self._flagged for name in names)

    def fit(self, layout: str) -> tuple[bool, ...]:
        """A delimiter fits best if it reveals a header, else ratings, else any columns."""
        rows = [record.cells for record in self.records]
        if layout not in ("long", "catalog"):
            return (sum(len(row) > 1 for row in rows) > (len(rows) / 2 if layout == "wide" else 0),)
        rated = sum(
            len(row) > 2 and is_number(row[2]) and not re.search("[;,\t]", row[0] + row[1])
            for row in rows
        )
        is_split = self._usual > 1 and self.delimiter != " "
        named = self.delimiter != " " and self.count_known(self.names or []) > 1
        regular = is_split and len(self.sample()) + bool(self.names) > 0.6 * len(rows)
        return named, rated > len(rows) / 2, regular, self._usual > 1

    def _find_header(self, promised: bool | None) -> Record | None:
        top = [r for r in self.records[:_TITLE_LINES] if self._usual == 1 or not r.is_title()]
        known = [self.count_known(record.cells) for record in top]
        if max(known, default=0) > 1:
            return top[known.index(max(known))]
        full = [record for record in top if _fits(record.cells, self._usual, self._usual)]
        if not full:
            return None
        first, *rest = (record.cells for record in full)
        # One usual name may also be an item that is called `Book`, beside its rating.
        heads_users = is_usual(first[0], "user") and all(row[0] != first[0] for row in rest)
        named = self.count_known(first) and (heads_users or not any(map(is_number, first)))
        return full[0] if promised or named or _unlike_the_rest(first, rest) else None


def _fits(cells: list[str], least: int, most: int) -> bool:
    return len(cells) >= max(least, 1) and not "".join(cells[most:]).strip()


def _unlike_the_rest(first: list[str], rest: list[list[str]]) -> bool:
    """Whether a row has words above numbers, or the empty corner of a matrix."""
    if rest and not first[0].strip() and len({row[0] for row in rest}) == len(rest):
        return True
    below = [[cell for cell in cells if cell.strip()] for cells in zip(*rest, strict=False)]
    return not any(map(is_number, first)) and any(
        re.fullmatch(r"\D+", name) and cells and all(map(is_number, cells))
        for name, cells in zip(first, below, strict=False)
    )


def read_lines(path: Path) -> Iterator[str]:
    with path.open(encoding="utf_8", newline="") as file:
        while line := file.readline(_MAX_LINE):
            if len(line) == _MAX_LINE:
                raise FileError(f"a line is longer than the limit of {_MAX_LINE:,} characters")
            yield line


def split(lines: Iterable[str], delimiter: str) -> Iterator[Record]:
    """Every record that holds something. An unmatched quote spoils its own line only."""
    source, ahead, number, width = iter(lines), deque[str](), 0, 0
    while line := ahead.popleft() if ahead else next(source, ""):
        number, more = number + 1, 0
        cells = line.split() if delimiter == " " else line.rstrip("\r\n").split(delimiter)
        if '"' in line and len(delimiter) == 1:
            ahead.extend(islice(source, _MAX_LINES_IN_QUOTES - len(ahead)))
            text = chain([line.strip() if delimiter == " " else line], ahead)
            reader = csv.reader(text, delimiter=delimiter, skipinitialspace=True, strict=True)
            try:
                quoted, more = next(reader), reader.line_num - 1
            except csv.Error:
                quoted = []
            below = (each.split(delimiter) for each in islice(ahead, more))
            if not quoted or any(_is_like(row, cells, width or len(quoted)) for row in below):
                # Most programs that write tabs never quote, so there a quote is part of the text.
                yield Record(number, cells if delimiter == "\t" else [])
                continue
            cells = quoted
        if "".join(cells).strip():
            width = len(cells)
            yield Record(number, cells)
        for _ in range(more):
            ahead.popleft()
            number += 1


def _is_like(inner: list[str], first: list[str], width: int) -> bool:
    """Whether a line inside quotes is a row of the table, like the line that opened them."""
    return len(first) >= width == len(inner) > 1 and all(
        (cell[:1] != " " or above[:1] == " ")
        and not (is_number(above) and re.fullmatch(r"\D+", cell.strip()))
        and not above.startswith("\"'")
        for cell, above in zip(inner, first, strict=False)
    )
