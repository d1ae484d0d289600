"""The records of a text table, each with its line number, and where the table begins."""

import csv
import re
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

from streamrec.errors import FileError
from streamrec.files import columns
from streamrec.files.options import ReadOptions

# In order of preference: the later ones also occur inside ids and numbers.
_DELIMITERS = ("::", "\t", ";", ",", "|", " ")
_SPELLED = {"tab": "\t", "\\t": "\t", "space": " "}
HEAD_LINES = 500
TITLE_LINES = 30
_MAX_LINE = 1 << 24
_MAX_LINES_IN_QUOTES = 200


class Record(NamedTuple):
    line: int
    # Empty where a quote was left open.
    cells: list[str]

    def is_title(self) -> bool:
        """A title has one cell, though a spreadsheet pads it to the table's width."""
        return not "".join(self.cells[1:]).strip()


@dataclass(frozen=True)
class Head:
    """The first records of a file, split at its delimiter."""

    delimiter: str
    records: list[Record]

    @classmethod
    def read(cls, path: Path, options: ReadOptions) -> "Head":
        first = list(islice(read_lines(path), HEAD_LINES))
        # The items of a list often hold spaces.
        words = options.has_lists and re.search(r"[^\d\s]", "".join(first))
        marks = delimiters(options.delimiter, spaces=not words)
        if options.layout == "orders" and not options.delimiter:
            marks = [*marks, ">"]
        heads = [cls(mark, list(split(first, mark))) for mark in marks]
        head = max(heads, key=lambda head: head._fit(options))
        if not head.records:
            raise FileError("the file is empty")
        return head

    def _fit(self, options: ReadOptions) -> tuple[bool, ...]:
        """A delimiter fits best if it reveals a header, else ratings, else any columns."""
        rows = [record.cells for record in self.records]
        if options.layout != "long":
            split_rows = sum(len(row) > 1 for row in rows)
            return (split_rows > (0 if options.has_lists else len(rows) / 2),)
        rated = sum(
            len(row) > 2 and columns.is_number(row[2]) and not re.search("[;,\t]", row[0] + row[1])
            for row in rows
        )
        header = self.header(options)
        named = header is not None and columns.count_known(header.cells, options) > 1
        spaces = self.delimiter == " "
        return named and not spaces, rated > len(rows) / 2, self.width() > 1

    def width(self) -> int:
        """The most common number of cells."""
        widths = Counter(len(record.cells) for record in self.records)
        return max(widths, key=lambda width: (widths[width], width), default=0)

    def header(self, options: ReadOptions) -> Record | None:
        """The record that names the columns, below any title."""
        if options.header is False:
            return None
        top = [record for record in self.records[:TITLE_LINES] if not record.is_title()]
        known = [columns.count_known(record.cells, options) for record in top]
        if max(known, default=0) > 1:
            return top[known.index(max(known))]
        full = [record for record in top if len(record.cells) == self.width()]
        if not full:
            return None
        first, *rest = (record.cells for record in full)
        named = columns.count_known(first, options) and _heads(first, rest)
        return full[0] if options.header or named or unlike_the_rest(first, rest) else None


def delimiters(given: str | None, spaces: bool) -> Sequence[str]:
    """The delimiters to choose from."""
    if given:
        return [_SPELLED.get(given, given)]
    return _DELIMITERS if spaces else _DELIMITERS[:-1]


def _heads(first: list[str], rest: list[list[str]]) -> bool:
    """Whether a row with one usual name is a header, not a rating of an item called `Book`."""
    return not any(map(columns.is_number, first)) or (
        columns.plain(first[0]) in columns.USUAL_NAMES["user"]
        and all(row[0] != first[0] for row in rest)
    )


def unlike_the_rest(first: list[str], rest: list[list[str]]) -> bool:
    """Whether a row has words above numbers, or the empty corner of a matrix."""
    if rest and not first[0].strip() and len({row[0] for row in rest}) == len(rest):
        return True
    below = [[cell for cell in cells if cell.strip()] for cells in zip(*rest, strict=True)]
    return not any(map(columns.is_number, first)) and any(
        re.fullmatch(r"\D+", name) and cells and all(map(columns.is_number, cells))
        for name, cells in zip(first, below, strict=False)
    )


def read_lines(path: Path) -> Iterator[str]:
    with path.open(encoding="utf_8", newline="") as file:
        while line := file.readline(_MAX_LINE):
            if len(line) == _MAX_LINE:
                raise FileError(f"a line is longer than the limit of {_MAX_LINE:,} characters")
            yield line


def split(lines: Iterable[str], delimiter: str) -> Iterator[Record]:
    """Every record that holds something. A stray quote spoils its own line only."""
    source, ahead, number = iter(lines), deque[str](), 0
    while line := ahead.popleft() if ahead else next(source, ""):
        number += 1
        if '"' not in line or len(delimiter) > 1:
            cells = line.split() if delimiter == " " else line.rstrip("\r\n").split(delimiter)
            if "".join(cells).strip():
                yield Record(number, cells)
            continue
        ahead.extend(islice(source, _MAX_LINES_IN_QUOTES - len(ahead)))
        start = line.strip() if delimiter == " " else line
        reader = csv.reader(
            chain([start], ahead), delimiter=delimiter, skipinitialspace=True, strict=True
        )
        try:
            cells = next(reader)
        except csv.Error:
            # Most programs that write tabs never quote, so there a quote is part of the text.
            yield Record(number, line.rstrip("\r\n").split("\t") if delimiter == "\t" else [])
            continue
        if "".join(cells).strip():
            yield Record(number, cells)
        for _ in range(reader.line_num - 1):
            ahead.popleft()
            number += 1
