"""Formats whose values have types: JSON and Parquet. Their ids are held as JSON text."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import duckdb

from streamrec.errors import FileError
from streamrec.files import columns, spool
from streamrec.files.backup import IS_EXTRA
from streamrec.files.delimited import load_rows
from streamrec.files.options import ReadOptions
from streamrec.files.records import read_lines
from streamrec.files.scratch import Scratch
from streamrec.files.table import BadRows, Table

_JSON_START = re.compile(r'^\s*(?:(\[)\s*)?\{\s*"(?:[^"\\\n]|\\.)*"\s*:', re.MULTILINE)
_MAX_KEYS = 1000
# pandas stores a data frame's index as a column of its own.
PANDAS_INDEX = "__index_level_"
# For each shape of file, what a place in it is called.
UNITS = {"parquet": "row", "array": "record", "lines": "line"}


@contextmanager
def open_table(given: str, folder: Path) -> Iterator[tuple[Path, str | None]]:
    """The input as a file in `folder`, and its shape: a key of `UNITS`, or None for text."""
    with spool.unchanged(given):
        path = spool.spool(given, folder)
        if spool.is_parquet(path):
            yield path, "parquet"
        else:
            path = spool.as_utf8(path)
            yield path, _json_shape(path)
    path.unlink()


def objects(scratch: Scratch, path: Path, shape: str, bad: BadRows) -> list[tuple[int, str]]:
    """Each row's place in the file, and the row as JSON."""
    if shape == "parquet":
        _open_parquet(scratch, path).create_view("parquet_row")
        rows = scratch.db.execute("SELECT to_json(parquet_row) FROM parquet_row")
        return [(at, text) for at, (text,) in enumerate(rows.fetchall(), 1)]
    line = _load_objects(scratch, path, shape, bad)
    return scratch.db.execute(f"SELECT {line}, json FROM objects").fetchall()


def few_enough(keys: list[str]) -> list[str]:
    if len(keys) > _MAX_KEYS:
        raise FileError(f"the objects have over {_MAX_KEYS} keys; write one object for each row")
    return keys


def _open_parquet(scratch: Scratch, path: Path) -> duckdb.DuckDBPyRelation:
    try:
        return scratch.db.read_parquet(str(path), hive_partitioning=False)
    except duckdb.Error:
        raise FileError("the Parquet data is damaged or cut short; fetch it again") from None


def load_parquet(scratch: Scratch, path: Path, options: ReadOptions) -> Table:
    file = _open_parquet(scratch, path)
    index = [k for k, name in enumerate(file.columns) if name.startswith(PANDAS_INDEX)]
    roles = columns.by_name(file.columns, options, index)

    def cell(role: str, k: int) -> str:
        value = f"decode(#{k + 1})" if str(file.types[k]) == "BLOB" else f"#{k + 1}"
        return f"CAST({f'to_json({value})' if role in ('user', 'item') else value} AS VARCHAR)"

    file.project(_projection(roles, cell)).create("cells")
    return _table(file.columns, roles, "rowid + 1", UNITS["parquet"])


def _json_shape(path: Path) -> str | None:
    """`lines` for an object a line, `array` for one array of them, and None if it is not JSON."""
    with path.open(encoding="utf_8") as file:
        start = _JSON_START.search(file.read(4096))
    # A title or a comment may come first, but no row of a table.
    if not start or re.search(r"^(?!\s*(#|//)).*[,;\t]", start.string[: start.start()], re.M):
        return None
    return "array" if start[1] else "lines"


def load_json(
    scratch: Scratch, path: Path, shape: str, options: ReadOptions, bad: BadRows
) -> Table:
    line = _load_objects(scratch, path, shape, bad)
    extras = scratch.db.execute(f"SELECT {line}, json FROM objects WHERE {IS_EXTRA}").fetchall()
    events = f"objects WHERE NOT ({IS_EXTRA})" if extras else "objects"
    keys = scratch.db.execute(
        f"SELECT DISTINCT unnest(json_keys(json)) AS key FROM {events} ORDER BY key LIMIT ?",
        [_MAX_KEYS + 1],
    ).fetchall()
    names = few_enough([key for (key,) in keys]) or (["user", "item"] if extras else [])
    roles = columns.by_name(names, options)
    pointers = ["/" + names[k].replace("~", "~0").replace("/", "~1") for k in roles.values()]

    def cell(role: str, _: int) -> str:
        value = f"picked[{list(roles).index(role) + 1}]"
        return f"CAST({value} AS VARCHAR)" if role in ("user", "item") else f"({value} ->> '$')"

    scratch.db.execute(
        f"""CREATE TABLE cells AS SELECT line, {_projection(roles, cell)}
        FROM (SELECT {line} AS line, json_extract(json, ?) AS picked FROM {events})""",
        [pointers],
    )
    scratch.db.execute("DROP TABLE objects")
    return replace(_table(names, roles, "line", UNITS[shape]), extras=extras)


def _load_objects(scratch: Scratch, path: Path, shape: str, bad: BadRows) -> str:
    """Fill the table `objects`, and return the SQL for an object's place in the file."""
    if shape == "array" and not spool.end(path).rstrip().endswith(b"]"):
        # duckdb would read it up to the cut without a word.
        raise FileError("the JSON array is cut short; fetch it again")
    try:
        (count,) = scratch.row(
            """CREATE TABLE objects AS
            FROM read_json_objects(?, format = ?, hive_partitioning = false)""",
            str(path),
            "array" if shape == "array" else "newline_delimited",
        )
        if shape == "array" or count == spool.count_lines(path):
            return "rowid + 1"
    except duckdb.InvalidInputException:
        if shape == "array":
            raise FileError("the JSON array is not valid; write one object a line") from None
    # There are empty or broken lines, so each line needs its number.
    lines = enumerate(map(str.strip, read_lines(path)), 1)
    load_rows(scratch, ["json"], (line for line in lines if line[1]))
    scratch.db.execute("CREATE OR REPLACE TABLE objects AS FROM cells WHERE json_valid(json)")
    broken = scratch.db.execute("SELECT line FROM cells WHERE NOT json_valid(json)").fetchnumpy()
    for line in broken["line"].tolist():
        bad.add(line, "this is not one whole JSON object")
    scratch.db.execute("DROP TABLE cells")
    if scratch.row("SELECT count(*) FROM objects WHERE starts_with(json, '{')") == (0,):
        raise FileError("no line is a whole JSON object; write one object a line, or one array")
    return "line"


def _projection(roles: columns.Roles, cell: Callable[[str, int], str]) -> str:
    return ", ".join(f'{cell(role, k)} AS "{role}"' for role, k in roles.items())


def _table(names: Sequence[str], roles: columns.Roles, line: str, unit: str) -> Table:
    taken = {role: names[k] for role, k in roles.items()}
    return Table(taken, [name for name in names if name not in taken.values()], _ids, line, unit)


def _ids(cells: list[str]) -> list[object]:
    # A whole number's id is its digits.
    return [cell if cell.isdigit() else _id(cell) for cell in cells]


def _id(cell: str) -> object:
    if cell.startswith('"') and "\\" not in cell:
        return cell[1:-1]
    try:
        return json.loads(cell)
    except (ValueError, RecursionError):
        return None
