"""Writes many users' recommendations to one file, a part at a time, for `recommend --all`."""

import csv
import json
import os
import re
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from streamrec.errors import FileError
from streamrec.files import spreadsheet
from streamrec.files.scratch import blaming, open_scratch

Part = Mapping[str, Any]
"""What one call of `recommend_many` gave."""
Table = dict[str, list[Any]]

_OWN_COLUMNS = ("user", "rank", "item", "score", "source", "pipeline", "id", "because")
_NUMBER = re.compile(r"-?[0-9]+(\.[0-9]+)?")


def write_lists(path: str | os.PathLike[str], parts: Iterable[Part]) -> int:
    """Write a row for each user and item, and return how many. The file appears whole or not at
    all, in the format that its name ends in. There must be a part, which may be empty."""
    with blaming(os.fspath(path)):
        target = Path(path).resolve()
        if (write := _WRITERS.get(Path(path).suffix.lower())) is None:
            raise FileError(f"cannot tell the format; end the name in {', '.join(_WRITERS)}")
        if target.exists() and not target.is_file():
            raise FileError("this is a folder, a pipe or a device; name a file")
        with TemporaryDirectory(prefix=".streamrec-", dir=target.parent) as folder:
            sizes: list[int] = []
            write(partial := Path(folder, "lists"), _tables(parts, sizes))
            if target.exists():
                shutil.copymode(target, partial)
            partial.replace(target)
    return sum(sizes)


def _tables(parts: Iterable[Part], sizes: list[int]) -> Iterator[Table]:
    """The parts that have rows, or else one empty table. Each of `fields` becomes a column."""
    names: dict[str, None] = {}
    for part in parts:
        users, ranks = part["user"].tolist(), list[int]()
        for at, user in enumerate(users):
            ranks.append(ranks[-1] + 1 if at and user == users[at - 1] else 1)
        table = {"user": users, "rank": ranks}
        plain = "item", "score", "source", "pipeline", "id"
        table |= {name: part[name].tolist() for name in plain if name in part}
        if "because" in part:
            table["because"] = [list(map(asdict, reasons)) for reasons in part["because"]]
        # An experiment's variants may differ in their fields. The first rows settle the columns.
        own = dict.fromkeys(name for fields in part.get("fields", ()) for name in fields)
        if not sizes:
            names = own
        if late := [name for name in own if name not in names]:
            raise FileError(f"only later users' variant has the field {late[0]!r}; give --fields")
        for name in names:
            column = f"item_{name}" if name.lower() in _OWN_COLUMNS else name
            table[column] = [fields.get(name) for fields in part["fields"]]
        if users:
            sizes.append(len(users))
            yield table
    if not sizes:
        yield table


def _write_csv(path: Path, tables: Iterable[Table]) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        for number, table in enumerate(tables):
            if not number:
                writer.writerow(map(spreadsheet.protect, table))
            columns = (_cells(name, values) for name, values in table.items())
            writer.writerows(zip(*columns, strict=True))


def _cells(name: str, values: list[Any]) -> Iterable[Any]:
    """A column in which no text can become a spreadsheet's formula."""
    if name in ("rank", "score"):
        return values
    texts = list(map(_as_text, values))
    is_id = name in ("user", "item")
    cells = {
        text: text if not is_id and _NUMBER.fullmatch(text) else spreadsheet.protect(text)
        for text in set(texts)
        if text is not None
    }
    return [text and cells[text] for text in texts]


def _as_text(value: Any) -> str | None:
    if value is None or isinstance(value, str):
        return value
    return json.dumps(value, ensure_ascii=False)


def _write_json_lines(path: Path, tables: Iterable[Table]) -> None:
    with path.open("w", encoding="utf-8") as file:
        for table in tables:
            rows = (dict(zip(table, row, strict=True)) for row in zip(*table.values(), strict=True))
            file.writelines(f"{json.dumps(row)}\n" for row in rows)


def _write_parquet(path: Path, tables: Iterable[Table]) -> None:
    """By way of JSON Lines, as a column's type is known only once all its values are."""
    types: dict[str, set[type]] = {}

    def numbered() -> Iterator[Table]:
        for table in tables:
            for name, values in table.items():
                types.setdefault(name, set()).update(map(type, values))
            yield {f"c{at}": values for at, values in enumerate(table.values())}

    with open_scratch() as scratch:
        lines, written = scratch.folder / "lists.jsonl", scratch.folder / "output"
        _write_json_lines(lines, numbered())
        columns = {f"c{at}": _sql_type(held) for at, held in enumerate(types.values())}
        quoted = (name.replace('"', '""') for name in types)
        named = ", ".join(f'c{at} AS "{name}"' for at, name in enumerate(quoted))
        source = "read_json($lines, format = 'newline_delimited', columns = $columns)"
        scratch.db.execute(
            f"COPY (SELECT {named} FROM {source}) TO $written (FORMAT parquet, COMPRESSION zstd)",
            {"lines": str(lines), "columns": columns, "written": str(written)},
        )
        shutil.copyfile(written, path)


def _sql_type(held: set[type]) -> str:
    fitting: Sequence[tuple[set[type], str]] = (
        (set(), "VARCHAR"),
        ({bool}, "BOOLEAN"),
        ({int}, "BIGINT"),
        ({int, float}, "DOUBLE"),
    )
    return next((name for fits, name in fitting if held - {type(None)} <= fits), "VARCHAR")


_WRITERS = {".csv": _write_csv, ".parquet": _write_parquet, ".jsonl": _write_json_lines}
