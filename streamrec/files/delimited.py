"""Text tables with a row for each event."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path

import duckdb

from streamrec.errors import FileError
from streamrec.files import columns, spreadsheet
from streamrec.files.cells import holds, is_number
from streamrec.files.names import label
from streamrec.files.options import ReadOptions
from streamrec.files.records import Head, read_head
from streamrec.files.scratch import Scratch
from streamrec.files.spool import count_lines
from streamrec.files.table import ID_ROLES, INTEGER_ROLES, Report, Table


def load_long(scratch: Scratch, path: Path, options: ReadOptions, report: Report) -> Table:
    head = read_head(path, options)
    names, start, width = head.names, head.start, head.width
    if names and width == 1 and not options.user:
        raise FileError("found only one column; give its --delimiter")
    if not names:
        _refuse_baskets(head)
    roles, report.ignored = columns.for_events(names, head.sample(), options)
    report.columns = {role: label(names, k) for role, k in roles.items()}
    table = Table(spreadsheet.restore_all, delimiter=head.delimiter)
    table.header = {role: names[k] for role, k in roles.items() if names and role in ID_ROLES}
    for line, cells in head.records if "rating" in roles else ():
        if line < start and len(cells) == width and is_number(cells[roles["rating"]]):
            report.add_bad(line, f"this row stands above the header on line {start}")
    integers = dict(_integer_types(head.sample(), roles))
    load = partial(_load_regular, scratch, head, roles)
    if (integers and load(integers)) or load({}):
        table.line = f"rowid + {start + 1}"
    else:
        rows = head.rows(report, max(head.least_width, max(roles.values()) + 1), width)
        indexes = list(roles.values())
        load_rows(scratch, list(roles), ([at, *[row[k] for k in indexes]] for at, row in rows))
    for role in sorted((roles.keys() & ID_ROLES) - scratch.integer_columns()):
        _restore_numeric_ids(scratch, role, table.header.get(role, ""), report)
    return table


def load_rows(scratch: Scratch, roles: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Fill `cells` from rows that hold a line number and then a cell for each role."""
    tidy = scratch.folder / "tidy"
    with tidy.open("w", encoding="utf_8", newline="") as file:
        csv.writer(file, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n").writerows(rows)
    types = {"line": "BIGINT"} | dict.fromkeys(roles, "VARCHAR")
    _read_csv(scratch, tidy, "*", types, delim=",", new_line="\\n", max_line_size=1 << 24)
    tidy.unlink()


def _integer_types(sample: list[list[str]], roles: columns.Roles) -> Iterator[tuple[str, str]]:
    """The roles whose first cells are all whole numbers, written plainly, each with its type."""
    for role in roles.keys() & INTEGER_ROLES:
        cells = [cell for row in sample if (cell := row[roles[role]])]
        if cells and all(re.fullmatch("0|[1-9][0-9]{0,17}", cell) for cell in cells):
            yield role, "INTEGER" if max(map(int, cells)) < 2e9 else "BIGINT"


def _load_regular(
    scratch: Scratch, head: Head, roles: columns.Roles, integers: dict[str, str]
) -> bool:
    """Let duckdb read the file itself, which holds if each line turns out to be one full row.

    Each cell of `integers` must be spelled as its number is: `007` is another id than `7`.
    """
    cells = {role: f"c{k}" for role, k in roles.items()}
    for role, kind in integers.items():
        cell, number = cells[role], f"try_cast({cells[role]} AS {kind})"
        cells[role] = f"if({number}::VARCHAR IS DISTINCT FROM {cell}, error('text'), {number})"
    picked = ", ".join(f'{cell} AS "{role}"' for role, cell in cells.items())
    types = {f"c{k}": "VARCHAR" for k in range(head.width)}
    try:
        _read_csv(scratch, head.path, picked, types, delim=head.delimiter, skip=head.start)
    except (duckdb.InvalidInputException, duckdb.BinderException):
        return False
    body = [cells for line, cells in head.records if line > head.start and len(cells) >= head.width]
    found = scratch.each("SELECT COLUMNS(*)::VARCHAR FROM cells LIMIT ?", len(body))
    expected = [[cells[k].strip() for k in roles.values()] for cells in body]
    agree = [[(cell or "").strip() for cell in row] for row in found] == expected
    return agree and scratch.count("cells") == count_lines(head.path) - head.start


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


def _restore_numeric_ids(scratch: Scratch, role: str, name: str, report: Report) -> None:
    """Among ids that are numbers, `NULL` and its like are gaps, and `42.0` is `42`."""
    column, words = f'"{role}"', [spreadsheet.NULL, *spreadsheet.NULL_WORDS]

    def all_match(pattern: str) -> bool:
        others = f"NOT regexp_full_match(trim({column}), ?) AND trim({column}) NOT IN ? LIMIT 1"
        return not scratch.count(f"cells WHERE {others}", pattern, ["", name.strip(), *words])

    # Cells are not trimmed, and only short ones are compared, as this reads the whole column.
    found = f"strlen({column}) < 7 AND {column} >= ' ' AND {column} NOT BETWEEN '0' AND ':'"
    if scratch.count(f"cells WHERE {found} AND trim({column}) IN ? LIMIT 1", words):
        gaps = words if all_match(r"-?\d+(\.0)?") else [spreadsheet.NULL]
        scratch.db.execute(f"UPDATE cells SET {column} = NULL WHERE trim({column}) IN ?", [gaps])
        repeated = f"SELECT trim({column}) AS id FROM cells WHERE id IN ? GROUP BY ALL"
        for (word,) in scratch.each(f"{repeated} HAVING count(*) > 1", words):
            report.notes.append(f"{word!r} is one {role}; if it marks a gap, empty those cells")
    if all_match(spreadsheet.WHOLE_FLOAT):
        scratch.db.execute(f"UPDATE cells SET {column} = regexp_replace({column}, '\\.0 *$', '')")


def _refuse_baskets(head: Head) -> None:
    """Without a header, only plain signs of ratings excuse many rows of another length."""
    rows = head.sample()
    odd = [record for record in head.records if record.cells[: head.width + 1] not in rows]
    held = [holds([cell.strip() for cell in cells]) for cells in zip(*rows, strict=True)]
    whole = all(cell.strip().isdecimal() for row in rows for cell in row)
    rated = held[2:3] == ["rating"] and (not whole or "timestamp" in held)
    if len(odd) > len(head.records) / 10 and not rated and "type" not in held[2:]:
        raise FileError(
            f"there is no header, and rows differ in length (line {odd[0].line} has "
            f"{len(odd[0].cells)} cells, most have {head.width}); add a header, "
            "or give --layout baskets if each line is a list of items"
        )
