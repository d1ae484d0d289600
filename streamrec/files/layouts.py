"""Text tables with a row for each user: a matrix of ratings, or lists of items."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache, partial
from pathlib import Path

from streamrec.errors import FileError
from streamrec.files import columns, spreadsheet
from streamrec.files.delimited import OPEN_QUOTE, load_rows
from streamrec.files.options import GAPS, NO_COLUMN, ReadOptions
from streamrec.files.records import Head, Record, read_lines, split
from streamrec.files.scratch import Scratch
from streamrec.files.spool import STANDARD_INPUT
from streamrec.files.table import BadRows, Table

_STARS = (1.0, 5.0)
_CORNERS = frozenset({"", "id", "name", *columns.USUAL_NAMES["user"]})
_LINE_NUMBERS = "line numbers"

# A line, its user and its items.
_Listed = tuple[int, str, list[str]]


def row_prefix(given: str, copy: Path) -> str:
    """What sets the unnamed users of this file apart from those of any other."""
    if given != STANDARD_INPUT:
        return Path(given).name.removesuffix(".gz").encode(errors="replace").decode()
    with copy.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:8]


def load_lists(
    scratch: Scratch,
    path: Path,
    options: ReadOptions,
    bad: BadRows,
    prefix: str,
    scale: tuple[float, float] | None,
) -> Table:
    """Baskets, whose items are all alike, or orders, whose items are ranked."""
    head = Head.read(path, options)
    header = head.records[0] if options.header else None
    names = header.cells if header else None
    user = None
    if options.user_column not in (None, NO_COLUMN):
        user = columns.find(str(options.user_column), names, len(head.records[0].cells))
    gaps = ("", options.missing)
    lists = (
        (
            line,
            f"{prefix}:{line}" if user is None else "".join(cells[user : user + 1]).strip(),
            [
                item
                for k, item in enumerate(map(str.strip, cells))
                if k != user and item not in gaps
            ],
        )
        for line, cells in _body(path, head, header, bad)
    )
    taken, rows = {"user": _user_label(names, user), "item": "each cell"}, _each_item(lists)
    if options.layout == "orders":
        taken |= dict.fromkeys(("rating", "timestamp"), "its place")
        rows = _ranked(lists, *(scale or _STARS))
    load_rows(scratch, list(taken), rows)
    return Table(taken, [], spreadsheet.restore_all, delimiter=head.delimiter)


def _each_item(lists: Iterable[_Listed]) -> Iterator[Sequence[object]]:
    return ((line, user, item) for line, user, items in lists for item in items)


def _ranked(lists: Iterable[_Listed], low: float, high: float) -> Iterator[Sequence[object]]:
    """Ratings fall evenly over the scale, and each of a user's items comes a second later."""
    clocks: Counter[str] = Counter()
    for line, user, items in lists:
        distinct = list(dict.fromkeys(items))
        for place, item in enumerate(distinct):
            clocks[user] += 1
            rating = high - (high - low) * place / max(1, len(distinct) - 1)
            yield line, user, item, max(low, rating), clocks[user]


def load_wide(
    scratch: Scratch, path: Path, options: ReadOptions, bad: BadRows, prefix: str
) -> Table:
    head = Head.read(path, options)
    header = _wide_header(head, options)
    names = header.cells if header else None
    width = len(names) if names else head.width()
    sample = [cells for _, cells in head.records if len(cells) == width and cells is not names]
    if options.missing is None:
        _refuse_stray_99(sample)
    user, skipped = None, []
    if options.user_column is None and not names and _begins_with_counts(sample, options):
        skipped = [0]
    elif options.user_column != NO_COLUMN:
        user = columns.find(options.user_column, names, width) if options.user_column else 0
    places = [k for k in range(width) if k not in (user, *skipped)]
    if not places:
        raise FileError("found only one column; give its --delimiter")
    items = {k: names[k] if names else str(n) for n, k in enumerate(places, 1)}
    for item, count in Counter(item.strip() for item in items.values()).items():
        if item and count > 1:
            raise FileError(f"the item {item!r} has {count} columns; keep one")

    def rows() -> Iterator[list[object]]:
        seen: dict[str, int] = {}
        is_gap = lru_cache(10_000)(partial(_is_gap, options=options))
        for line, cells in _body(path, head, header, bad):
            if len(cells) < width or "".join(cells[width:]).strip():
                bad.add(line, f"expected {width} cells, found {len(cells)}")
                continue
            who = f"{prefix}:{line}" if user is None else cells[user]
            if who.strip() and seen.setdefault(who, line) != line:
                raise FileError(
                    f"lines {seen[who]} and {line} have the same user {who!r}; leave out "
                    "--layout wide if a row is one rating, or give --user-column NAME or none"
                )
            for k, item in items.items():
                if not is_gap(cells[k]):
                    yield [line, who, item, cells[k]]

    load_rows(scratch, ["user", "item", "rating"], rows())
    taken = {
        "user": _user_label(names, user),
        "item": "the header" if names else "column numbers",
        "rating": "each cell",
    }
    ignored = [columns.label(names, k) for k in skipped]
    return Table(taken, ignored, spreadsheet.restore_all, delimiter=head.delimiter)


def _body(path: Path, head: Head, header: Record | None, bad: BadRows) -> Iterator[Record]:
    for record in split(read_lines(path), head.delimiter):
        if not record.cells:
            bad.add(record.line, OPEN_QUOTE)
        elif not header or record.line > header.line:
            yield record


def _wide_header(head: Head, options: ReadOptions) -> Record | None:
    if options.header is False:
        return None
    first = next((record for record in head.records if not record.is_title()), head.records[0])
    if options.header or not first.cells or columns.plain(first.cells[0]) in _CORNERS:
        return first
    return (
        first if any(not columns.is_number(c) for c in _filled(first.cells[1:], options)) else None
    )


def _is_gap(cell: str, options: ReadOptions) -> bool:
    return cell.strip().casefold() in GAPS or options.is_missing(cell)


def _filled(cells: Iterable[str], options: ReadOptions) -> list[str]:
    return [cell for cell in cells if not _is_gap(cell, options)]


def _begins_with_counts(rows: Sequence[list[str]], options: ReadOptions) -> bool:
    """Whether each row begins with its number of ratings, as in the Jester data."""
    counted = all(row[0].strip() == str(len(_filled(row[1:], options))) for row in rows)
    return counted and len(rows) > 2


def _refuse_stray_99(rows: Sequence[list[str]]) -> None:
    cells = {cell.strip().replace(",", ".") for row in rows for cell in row[1:]}
    sizes = sorted({abs(float(c)) for c in cells if c.lstrip("-").replace(".", "", 1).isdecimal()})
    if len(sizes) > 1 and sizes[-1] in (99, 999) and sizes[-2] <= 20:
        raise FileError(
            f"{sizes[-1]:g} lies far above every other rating; give --missing {sizes[-1]:g} "
            "if it marks a gap, or --missing '' if it is a rating"
        )


def _user_label(names: Sequence[str] | None, user: int | None) -> str:
    return _LINE_NUMBERS if user is None else columns.label(names, user)
