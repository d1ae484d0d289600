"""The quick way through a text table in which no cell is quoted, missing or open to doubt.

Most large files are like that. At the first cell that is not, the whole file is left to duckdb,
so this module decides nothing and reports nothing.
"""

import math
import pickle
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from streamrec import fields
from streamrec.errors import EventError
from streamrec.events import Batch, Ids, Kind
from streamrec.files import spool, spreadsheet
from streamrec.files.columns import Roles
from streamrec.files.grid import Grid, IrregularError, Texts, distinct
from streamrec.files.options import ReadOptions
from streamrec.files.records import read_lines
from streamrec.stream.ahead import THREADS, map_ahead
from streamrec.stream.frames import narrowed

# A block is a batch, and large so that few ids recur in the next. A piece fits the CPU's cache.
_BLOCK_ROWS, _BLOCK_BYTES, _PIECE_BYTES = 2_000_000, 96 * 2**20, 2**20
_MAX_LINE_BYTES = 2**16
# Later blocks wait on disk until the whole file is known to be simple.
_BLOCKS_IN_MEMORY = 10
_RATING = re.compile(r"-?\d{1,9}(\.\d+)?", re.ASCII)
# Where semicolons are the delimiter, a point may set off thousands.
_THOUSANDS = re.compile(r".*\.\d{3}")
# Numbers outside this range may be dates such as 20210314, or a spreadsheet's days.
_EARLIEST_TIME, _TIME_DIGITS = 1e8, 13


@dataclass(frozen=True)
class Blocks:
    """Every row of a file as an event, in order."""

    first_line: int
    rows: int
    _waiting: list[Batch | Path]
    """With ratings and times in narrower types."""

    def __iter__(self) -> Iterator[Batch]:
        while self._waiting:
            block = self._waiting.pop(0)
            batch = pickle.loads(block.read_bytes()) if isinstance(block, Path) else block
            yield replace(
                batch, ratings=batch.ratings.astype(float), times=batch.times.astype(float)
            )


@dataclass(frozen=True)
class SimpleReader:
    delimiter: str
    width: int
    roles: Roles
    header: Mapping[str, str]

    def read(self, path: Path, skipped_lines: int, options: ReadOptions) -> Blocks | None:
        """None if the file is not simple. `path` is in a private folder, which this writes to."""
        if not self._applies(options):
            return None
        waiting: list[Batch | Path] = []
        rows = 0
        try:
            batches = map_ahead(partial(self._batch, path), _blocks(path, skipped_lines))
            for at, batch in enumerate(batches):
                rows += len(batch)
                waiting.append(batch if at < _BLOCKS_IN_MEMORY else _put_aside(batch, path, at))
        except (IrregularError, EventError):
            return None
        return Blocks(skipped_lines + 1, rows, waiting)

    def _applies(self, options: ReadOptions) -> bool:
        flags = options.type, options.missing, options.decimal, options.time_format
        return (
            self.delimiter in (",", ";", "\t", "|")
            and self.roles.keys() <= {"user", "item", "rating", "timestamp"}
            and all(flag is None for flag in flags)
        )

    def _batch(self, path: Path, block: range) -> Batch:
        pieces = map(self._columns, _pieces(path, block))
        users, items, ratings, times = map(np.concatenate, zip(*pieces, strict=True))
        return Batch(
            np.full(len(users), Kind.RATE if "rating" in self.roles else Kind.LIKE, np.uint8),
            self._ids(users, "user"),
            self._ids(items, "item"),
            ratings,
            times,
            np.ones(len(users), np.bool_),
        )

    def _columns(self, lines: bytes) -> tuple[NDArray[Any], ...]:
        grid, roles = Grid.of(lines, self.delimiter, self.width), self.roles
        ratings = self._ratings(grid) if "rating" in roles else np.full(len(grid), np.nan)
        times = self._times(grid) if "timestamp" in roles else np.zeros(len(grid))
        return (
            grid.texts(roles["user"]),
            grid.texts(roles["item"]),
            narrowed(ratings)[1],
            narrowed(times)[1],
        )

    def _ids(self, texts: Texts, role: str) -> Ids:
        cells, codes = distinct(texts)
        names = spreadsheet.restore_all(cells)
        may_be_floats = re.fullmatch(spreadsheet.WHOLE_FLOAT, cells[0].strip())
        if may_be_floats or not all(names) or (self.header and self.header[role] in cells):
            raise IrregularError
        return Ids(names, codes)

    def _ratings(self, grid: Grid) -> NDArray[np.float64]:
        cells, codes = distinct(grid.texts(self.roles["rating"]))
        is_doubtful = self.delimiter == ";" and any(map(_THOUSANDS.fullmatch, cells))
        if is_doubtful or not all(map(_RATING.fullmatch, cells)):
            raise IrregularError
        return np.array(list(map(float, cells))).take(codes)

    def _times(self, grid: Grid) -> NDArray[np.float64]:
        times = grid.whole_numbers(self.roles["timestamp"], _TIME_DIGITS)
        if times.min() < _EARLIEST_TIME:
            raise IrregularError
        return np.divide(times, 1000, out=times, where=times >= fields.MILLISECONDS_FROM)


def _blocks(path: Path, skipped_lines: int) -> list[range]:
    """The bytes of the rows, in equal stretches that keep all threads busy to the end."""
    start = sum(len(line.encode()) for line in islice(read_lines(path), skipped_lines))
    tail = spool.end(path)
    stop = path.stat().st_size - len(tail) + len(tail.rstrip(b"\r\n"))
    most = min(_BLOCK_ROWS * (len(tail) + 1) // (tail.count(b"\n") + 1), _BLOCK_BYTES)
    count = THREADS * math.ceil((stop - start) / (THREADS * most))
    size = max(math.ceil((stop - start) / max(count, 1)), _PIECE_BYTES)
    with path.open("rb") as file:
        return list(_stretches(file, range(start, stop), size))


def _pieces(path: Path, block: range) -> Iterator[bytes]:
    with path.open("rb") as file:
        for piece in _stretches(file, block, _PIECE_BYTES):
            file.seek(piece.start)
            lines = file.read(len(piece))
            yield lines if lines.endswith(b"\n") else lines + b"\n"


def _stretches(file: BinaryIO, whole: range, size: int) -> Iterator[range]:
    """Parts of `size` bytes, and then up to the end of the line."""
    start = whole.start
    while start < whole.stop:
        file.seek(start + size)
        if len(file.readline(_MAX_LINE_BYTES)) == _MAX_LINE_BYTES:
            raise IrregularError
        yield range(start, start := min(file.tell(), whole.stop))


def _put_aside(batch: Batch, beside: Path, number: int) -> Path:
    path = beside.with_name(f"block-{number}")
    with path.open("wb") as file:
        pickle.dump(batch, file, pickle.HIGHEST_PROTOCOL)
    return path
