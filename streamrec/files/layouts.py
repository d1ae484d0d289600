"""Text tables with a row for each user: a matrix of ratings, or lists of items."""

import hashlib
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache, partial
from pathlib import Path

from streamrec.errors import FileError
from streamrec.files import columns, spreadsheet
from streamrec.files.cells import is_number
from streamrec.files.delimited import load_rows
from streamrec.files.names import is_usual, label, plain
from streamrec.files.options import GAPS, NO_COLUMN, ReadOptions
from streamrec.files.records import Head, Record, read_head
from streamrec.files.scratch import Scratch
from streamrec.files.spool import STANDARD_INPUT
from streamrec.files.table import Report, Table

_STARS = (1.0, 5.0)

# A line, its user and its items.
_Listed = tuple[int, str, list[str]]


def load(
    scratch: Scratch,
    path: Path,
    options: ReadOptions,
    report: Report,
    scale: tuple[float, float] | None,
) -> Table:
    head = read_head(path, options, options.layout)
    # What sets the unnamed users of this file apart from those of any other.
    prefix = Path(report.given).name.removesuffix(".gz").encode(errors="replace").decode()
    if report.given == STANDARD_INPUT:
        with path.open("rb") as file:
            prefix = hashlib.file_digest(file, "sha256").hexdigest()[:8]
    roles = ["user", "item"]
    if options.layout == "wide":
        load_rows(scratch, [*roles, "rating"], _wide(head, options, report, prefix))
    elif options.layout == "baskets":
        lists = _lists(head, options, report, prefix)
        load_rows(scratch, roles, ((at, user, item) for at, user, items in lists for item in items))
    else:
        rows = _ranked(_lists(head, options, report, prefix), *(scale or _STARS))
        load_rows(scratch, [*roles, "rating", "timestamp"], rows)
        report.columns |= dict.fromkeys(("rating", "timestamp"), "its place")
    return Table(spreadsheet.restore_all, delimiter=head.delimiter)


def _lists(head: Head, options: ReadOptions, report: Report, prefix: str) -> Iterator[_Listed]:
    usual = [name for name in head.names or () if is_usual(name, "user", "rating", "timestamp")]
    if options.header is None and len(usual) > 1:
        raise FileError(f"line {head.start} is a header; leave out --layout, or give --no-header")
    head.take_header(head.records[0] if options.header else None)
    user = None
    if options.user_column and options.user_column != NO_COLUMN:
        user = columns.find(options.user_column, head.names, len(head.records[0].cells))
    report.columns = {"user": _user_label(head.names, user), "item": "each cell"}
    for line, cells in head.rows(report, 1, sys.maxsize):
        who = f"{prefix}:{line}" if user is None else "".join(cells[user : user + 1]).strip()
        items = (cell.strip() for k, cell in enumerate(cells) if k != user)
        yield line, who, [item for item in items if item not in ("", options.missing)]


def _ranked(lists: Iterable[_Listed], low: float, high: float) -> Iterator[Sequence[object]]:
    """Ratings fall evenly over the scale, and each of a user's items comes a second later."""
    clocks: Counter[str] = Counter()
    for line, user, items in lists:
        distinct = list(dict.fromkeys(items))
        for place, item in enumerate(distinct):
            clocks[user] += 1
            rating = high - (high - low) * place / max(1, len(distinct) - 1)
            yield line, user, item, max(low, rating), clocks[user]


def _wide(head: Head, options: ReadOptions, report: Report, prefix: str) -> Iterator[list[object]]:
    head.take_header(_wide_header(head, options))
    names, width, sample = head.names, head.width, head.sample()
    if options.missing is None:
        _refuse_outlier_99(sample)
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

    item_label = "the header" if names else "column numbers"
    report.columns = {"user": _user_label(names, user), "item": item_label, "rating": "each cell"}
    report.ignored = [label(names, k) for k in skipped]
    seen, is_gap = dict[str, int](), lru_cache(10_000)(partial(_is_gap, options=options))
    for line, cells in head.rows(report, width, width):
        who = f"{prefix}:{line}" if user is None else cells[user]
        if who.strip() and seen.setdefault(who, line) != line:
            raise FileError(
                f"lines {seen[who]} and {line} have the same user {who!r}; leave out "
                "--layout wide if a row is one rating, or give --user-column NAME or none"
            )
        yield from ([line, who, items[k], cells[k]] for k in items if not is_gap(cells[k]))


def _wide_header(head: Head, options: ReadOptions) -> Record | None:
    if options.header is False:
        return None
    first = next((record for record in head.records if not record.is_title()), head.records[0])
    corner = "".join(first.cells[:1])
    is_named = plain(corner) in ("", "id", "name") or is_usual(corner, "user")
    has_words = not all(map(is_number, _filled(first.cells[1:], options)))
    return first if options.header or is_named or has_words else None


def _is_gap(cell: str, options: ReadOptions) -> bool:
    return cell.strip().casefold() in GAPS or options.is_missing(cell)


def _filled(cells: Iterable[str], options: ReadOptions) -> list[str]:
    return [cell for cell in cells if not _is_gap(cell, options)]


def _begins_with_counts(rows: Sequence[list[str]], options: ReadOptions) -> bool:
    """Whether each row begins with its number of ratings, as in the Jester data."""
    counted = all(row[0].strip() == str(len(_filled(row[1:], options))) for row in rows)
    return counted and len(rows) > 2


def _refuse_outlier_99(rows: Sequence[list[str]]) -> None:
    cells = {cell.strip().replace(",", ".") for row in rows for cell in row[1:]}
    sizes = sorted({abs(float(c)) for c in cells if c.lstrip("-").replace(".", "", 1).isdecimal()})
    if len(sizes) > 1 and sizes[-1] in (99, 999) and sizes[-2] <= 20:
        raise FileError(
            f"{sizes[-1]:g} lies far above every other rating; give --missing {sizes[-1]:g} "
            "if it marks a gap, or --missing '' if it is a rating"
        )


def _user_label(names: Sequence[str] | None, user: int | None) -> str:
    return "line numbers" if user is None else label(names, user)
