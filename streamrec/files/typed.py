"""Tables whose values have types: JSON, Parquet and data frames. Ids are held as JSON text."""

import json
import re
from collections.abc import Callable, Iterator, Mapping, Sized
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import duckdb

from streamrec.errors import FileError
from streamrec.files import columns, spool
from streamrec.files.backup import IS_EXTRA
from streamrec.files.delimited import load_rows
from streamrec.files.options import ReadOptions
from streamrec.files.records import SAMPLE_ROWS, read_lines
from streamrec.files.scratch import Scratch
from streamrec.files.table import ID_ROLES, INTEGER_ROLES, Report, Table

_JSON_START = re.compile(r'^\s*(?:(\[)\s*)?\{\s*"(?:[^"\\\n]|\\.)*"\s*:', re.MULTILINE)
_MAX_FIELDS = 1000


@contextmanager
def open_table(scratch: Scratch, report: Report) -> Iterator[Path | str]:
    """A text table's path, or else the name of a table or view with its rows' places in `line`.

    That is `objects` with a column `json`, or `records` with the struct `record`.
    """
    if not isinstance(given := report.given, str):
        # A named index of pandas is a column. Rows are counted from 0, as in Python.
        is_indexed = any(getattr(getattr(given, "index", None), "names", ()))
        scratch.db.execute(f"SET pandas_analyze_sample = {2**40}")
        scratch.db.register("source", given.reset_index() if is_indexed else given)
        yield _records(scratch, report, first=0)
        return
    with spool.unchanged(given):
        path = spool.spool(given, scratch.folder)
        if spool.is_parquet(path):
            parts = str(path / "**" / "*.parquet" if path.is_dir() else path)
            options: Any = {"hive_partitioning": path.is_dir(), "union_by_name": True}
            try:
                scratch.db.read_parquet(parts, **options).create_view("source")
            except duckdb.Error:
                raise FileError(f"the Parquet data {spool.DAMAGED}") from None
            yield _records(scratch, report, first=1)
        else:
            yield _load_objects(scratch, spool.as_utf8(path, report.notes), report)


def _records(scratch: Scratch, report: Report, first: int) -> str:
    report.unit = "row"
    # pandas stores an unnamed index as a column of its own.
    scratch.db.execute(
        f"""SET VARIABLE first = {first};
        CREATE VIEW records AS SELECT row_number() OVER () + {first - 1} AS line, record
        FROM (SELECT COLUMNS(lambda name: name NOT LIKE '__index_level_%') FROM source) AS record"""
    )
    return "records"


def _load_objects(scratch: Scratch, path: Path, report: Report) -> Path | str:
    """Fill `objects` from a file of an object a line, or one array of them, if it is that."""
    with path.open(encoding="utf_8") as file:
        start = _JSON_START.search(file.read(4096))
    # A title or a comment may come first, but no row of a table.
    if not start or re.search(r"^(?!\s*(#|//)).*[,;\t]", start.string[: start.start()], re.M):
        return path
    if is_array := bool(start[1]):
        report.unit = "record"
        if not spool.end(path).rstrip().endswith(b"]"):
            # duckdb would read it up to the cut without a word.
            raise FileError("the JSON array is cut short; fetch it again")
    try:
        (count,) = scratch.row(
            """CREATE TABLE texts AS
            FROM read_json_objects(?, format = ?, hive_partitioning = false)""",
            str(path),
            "array" if is_array else "newline_delimited",
        )
        if is_array or count == spool.count_lines(path):
            scratch.db.execute("CREATE VIEW objects AS SELECT rowid + 1 AS line, json FROM texts")
            return "objects"
    except duckdb.InvalidInputException:
        if is_array:
            raise FileError("the JSON array is not valid; write one object a line") from None
    # There are empty or broken lines, so each line needs its number.
    lines = enumerate(map(str.strip, read_lines(path)), 1)
    load_rows(scratch, ["json"], (line for line in lines if line[1]))
    scratch.db.execute("CREATE TABLE objects AS FROM cells WHERE json_valid(json)")
    for (line,) in scratch.each("SELECT line FROM cells WHERE NOT json_valid(json)"):
        report.add_bad(line, "this is not one whole JSON object")
    if not scratch.count("objects WHERE starts_with(json, '{')"):
        raise FileError("no line is a whole JSON object; write one object a line, or one array")
    return "objects"


def leaves(nested: Mapping[str, Any], *path: str) -> Iterator[tuple[tuple[str, ...], Any]]:
    """The path and the value of every field, however deep it lies in dicts or duckdb's structs."""
    for name, value in nested.items():
        if getattr(value, "id", None) == "struct":
            value = dict(value.children)
        if isinstance(value, dict):
            yield from leaves(value, *path, name)
        else:
            yield (*path, name), value


def few_enough(names: Sized) -> None:
    if len(names) > _MAX_FIELDS:
        raise FileError(f"the objects have over {_MAX_FIELDS} keys; write one object for each row")


def load_records(scratch: Scratch, options: ReadOptions, report: Report) -> Table:
    found = list(leaves(dict(scratch.db.sql("SELECT record FROM records").types[0].children)))

    def cell(role: str, k: int) -> str:
        value = ".".join('"' + name.replace('"', '""') + '"' for name in ("record", *found[k][0]))
        if role in INTEGER_ROLES and str(found[k][1]) in ("INTEGER", "BIGINT"):
            return value
        value = f"decode({value})" if str(found[k][1]) == "BLOB" and role else value
        return f"CAST({f'to_json({value})' if role in ID_ROLES else value} AS VARCHAR)"

    def select(roles: list[tuple[str, int]]) -> str:
        return f"SELECT {', '.join(cell(role, k) for role, k in roles)} FROM records"

    _load(scratch, [".".join(path) for path, _ in found], select, options, report)
    return Table(_ids, line="rowid + getvariable('first')")


def load_json(scratch: Scratch, options: ReadOptions, report: Report) -> Table:
    extras = scratch.db.execute(f"SELECT line, json FROM objects WHERE {IS_EXTRA}").fetchall()
    events = f"objects WHERE NOT ({IS_EXTRA})" if extras else "objects"
    # The keys alone are cheaper, and are enough where no object is nested.
    is_flat = not scratch.count(f"(FROM {events}) WHERE json::VARCHAR LIKE '%{{%{{%' LIMIT 1")
    shape = "json_keys(json)" if is_flat else "json_structure(json)"
    found: dict[tuple[str, ...], object] = {}
    for (keys,) in scratch.each(f"SELECT DISTINCT {shape} FROM {events}"):
        given = dict.fromkeys(keys) if is_flat else json.loads(keys)
        found.update(leaves(given) if isinstance(given, dict) else ())
        few_enough(found)
    paths = sorted(found) or [("user",), ("item",)]

    def select(roles: list[tuple[str, int]]) -> str:
        steps = ([n.replace("~", "~0").replace("/", "~1") for n in paths[k]] for _, k in roles)
        pointers = ", ".join("'/" + "/".join(each).replace("'", "''") + "'" for each in steps)
        cells = ", ".join(
            f"CAST(picked[{at}] AS VARCHAR)" if role in ID_ROLES else f"(picked[{at}] ->> '$')"
            for at, (role, _) in enumerate(roles, 1)
        )
        picked = f"SELECT line, json_extract(json, [{pointers}]) AS picked FROM {events}"
        return f"SELECT {cells}, line FROM ({picked})"

    _load(scratch, [".".join(path) for path in paths], select, options, report)
    scratch.db.execute("DROP TABLE IF EXISTS texts")
    return Table(_ids, extras=extras)


def _load(
    scratch: Scratch,
    names: list[str],
    select: Callable[[list[tuple[str, int]]], str],
    options: ReadOptions,
    report: Report,
) -> None:
    """Choose the columns by a sample, and fill `cells`. `select` gives SQL for some columns."""
    sample = scratch.db.sql(f"{select([('', k) for k in range(len(names))])} LIMIT {SAMPLE_ROWS}")
    rows = [[cell or "" for cell in row[: len(names)]] for row in sample.fetchall()]
    roles, report.ignored = columns.for_events(names, rows, options)
    report.columns = {role: names[k] for role, k in roles.items()}
    aliases = ", ".join(f'"{role}"' for role in roles)
    scratch.db.execute(
        f"CREATE OR REPLACE TABLE cells AS FROM ({select(list(roles.items()))}) AS _({aliases})"
    )


def _ids(cells: list[str]) -> list[object]:
    return list(map(_id, cells))


def _id(cell: str) -> object:
    if cell.isdigit() or (cell.startswith('"') and "\\" not in cell):
        return cell.strip('"')
    try:
        return json.loads(cell)
    except (ValueError, RecursionError):
        return None
