"""Text tables with a row for each rating."""

import csv
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import duckdb

from streamrec.errors import FileError
from streamrec.files import columns, spreadsheet
from streamrec.files.options import ReadOptions
from streamrec.files.records import Head, Record, read_lines, split
from streamrec.files.scratch import Scratch
from streamrec.files.spool import count_lines
from streamrec.files.table import BadRows, Table

OPEN_QUOTE = "a quote is out of place; write a quote inside a quoted cell twice"


def load_long(scratch: Scratch, path: Path, options: ReadOptions, bad: BadRows) -> Table:
    head = Head.read(path, options)
    header = head.header(options)
    names = header.cells if header else None
    start = header.line if header else 0
    width = len(names) if names else head.width()
    body = [record for record in head.records if record.line > start]
    rows = [record.cells for record in body if len(record.cells) == width]
    empty = [k for k in range(width) if rows and not any(row[k].strip() for row in rows)]
    if names:
        roles = columns.by_name(names, options, empty)
        roles |= columns.clock_beside_date(names, rows, roles)
    else:
        _refuse_baskets(body, rows)
        roles = columns.by_position(rows, options)
    table = Table(
        {role: columns.label(names, k) for role, k in roles.items()},
        [columns.label(names, k) for k in range(width) if k not in (*roles.values(), *empty)],
        spreadsheet.restore_all,
        delimiter=head.delimiter,
        header={role: names[k] for role, k in roles.items()} if names else {},
    )
    for line, cells in head.records:
        if line < start and len(cells) == width and _is_rating(cells, roles):
            bad.add(line, f"this row stands above the header on line {start}")

    if _load_regular(scratch, path, head, start, width, roles):
        table.line = f"rowid + {start + 1}"
    else:
        # Empty names at the end of a header come from a trailing delimiter, which rows may lack.
        least = max(k for k in range(width) if not names or names[k].strip() or k in roles.values())
        records = (
            record for record in split(read_lines(path), head.delimiter) if record[0] > start
        )
        full, indexes = full_rows(records, least + 1, width, bad), list(roles.values())
        load_rows(scratch, list(roles), ([at, *[row[k] for k in indexes]] for at, row in full))
    _mend_float_ids(scratch)
    if clock := table.columns.pop("clock", None):
        table.columns["timestamp"] += f" and {clock}"
        scratch.db.execute(
            """UPDATE cells SET "timestamp" = trim("timestamp") || ' ' || trim(clock)
            WHERE trim("timestamp") <> '' AND trim(clock) <> ''"""
        )
    return table


def load_rows(scratch: Scratch, roles: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Fill `cells` from rows that hold a line number and then a cell for each role."""
    tidy = scratch.folder / "tidy"
    with tidy.open("w", encoding="utf_8", newline="") as file:
        csv.writer(file, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n").writerows(rows)
    types = {"line": "BIGINT"} | dict.fromkeys(roles, "VARCHAR")
    _read_csv(scratch, tidy, "*", types, delim=",", new_line="\\n", max_line_size=1 << 24)
    tidy.unlink()


def _load_regular(
    scratch: Scratch, path: Path, head: Head, start: int, width: int, roles: columns.Roles
) -> bool:
    """Let duckdb read the file itself, which holds if each line turns out to be one full row."""
    picked = ", ".join(f'c{k} AS "{role}"' for role, k in roles.items())
    types = {f"c{k}": "VARCHAR" for k in range(width)}
    try:
        _read_csv(scratch, path, picked, types, delim=head.delimiter, skip=start)
    except (duckdb.InvalidInputException, duckdb.BinderException):
        return False
    expected = [
        [cells[k].strip() for k in roles.values()]
        for line, cells in head.records
        if line > start and len(cells) == width
    ]
    found = scratch.db.execute("FROM cells LIMIT ?", [len(expected)]).fetchall()
    agree = [[(cell or "").strip() for cell in row] for row in found] == expected
    return agree and scratch.row("SELECT count(*) FROM cells") == (count_lines(path) - start,)


def _read_csv(
    scratch: Scratch, path: Path, picked: str, types: dict[str, str], **dialect: object
) -> None:
    quote = '"' if len(str(dialect["delim"])) == 1 else ""
    settings = {"columns": types, "quote": quote, "escape": quote, **dialect}
    scratch.db.execute(
        f"""CREATE OR REPLACE TABLE cells AS SELECT {picked} FROM read_csv(
            $path, auto_detect = false, header = false, strict_mode = true,
            hive_partitioning = false, {", ".join(f'"{name}" = ${name}' for name in settings)})""",
        {"path": str(path), **settings},
    )


def _mend_float_ids(scratch: Scratch) -> None:
    """A column of nothing but `42.0` and the like holds numbers, and the number 42 is `42`."""
    for column in ('"user"', "item"):
        others = f"FROM cells WHERE NOT regexp_full_match(trim({column}), ?) LIMIT 1"
        if not scratch.db.execute(others, [spreadsheet.WHOLE_FLOAT]).fetchall():
            scratch.db.execute(f"UPDATE cells SET {column} = trim({column})[:-3]")


def full_rows(records: Iterable[Record], least: int, width: int, bad: BadRows) -> Iterator[Record]:
    """The records with at least `least` cells, and nothing past `width`. The others are bad."""
    for record in records:
        line, cells = record
        if len(cells) >= least and not "".join(cells[width:]).strip():
            yield record
        else:
            bad.add(line, f"expected {width} cells, found {len(cells)}" if cells else OPEN_QUOTE)


def _refuse_baskets(records: Sequence[Record], regular: Sequence[Sequence[str]]) -> None:
    """Without a header, only plain signs of ratings excuse many rows of another length."""
    width = len(regular[0])
    odd = [record for record in records if len(record.cells) != width]
    if len(odd) > len(records) / 10 and not columns.look_rated(regular):
        raise FileError(
            f"there is no header, and rows differ in length (line {odd[0].line} has "
            f"{len(odd[0].cells)} cells, most have {width}); add a header, "
            "or give --layout baskets if each line is a list of items"
        )


def _is_rating(cells: Sequence[str], roles: columns.Roles) -> bool:
    return "rating" in roles and columns.is_number(cells[roles["rating"]])
