"""Writes many users' recommendations to one file, a part at a time, for `recommend --all`."""

import csv
import json
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict
from itertools import groupby
from pathlib import Path
from typing import Any

from streamrec.errors import FileError
from streamrec.files import spreadsheet
from streamrec.files.export import copy_out, replacing
from streamrec.files.scratch import open_scratch

Table = dict[str, list[Any]]

_OWN_COLUMNS = ("user", "rank", "item", "score", "source", "pipeline", "id", "because")
_NUMBER = re.compile(r"-?[0-9]+(\.[0-9]+)?")
_SQL_TYPES = {"bool": "BOOLEAN", "int": "BIGINT", "float": "DOUBLE", "float int": "DOUBLE"}


def write_lists(path: str | os.PathLike[str], parts: Iterable[Mapping[str, Any]]) -> int:
    """Write the rows that calls of `recommend_many` gave, and return how many. The file appears
    whole or not at all, in the format that its name ends in. There must be a part."""
    sizes: list[int] = []
    with replacing(path) as partial:
        _WRITERS[partial.suffix](partial, _tables(parts, sizes))
    return sum(sizes)


def _tables(parts: Iterable[Mapping[str, Any]], sizes: list[int]) -> Iterator[Table]:
    """The parts that have rows, or else one empty table. Each of `fields` becomes a column."""
    names: dict[str, None] = {}
    for part in parts:
        ranks = [rank for _, rows in groupby(part["user"]) for rank, _ in enumerate(rows, 1)]
        table = {"user": part["user"].tolist(), "rank": ranks}
        table |= {name: part[name].tolist() for name in _OWN_COLUMNS[2:] if name in part}
        if "because" in part:
            table["because"] = [list(map(asdict, reasons)) for reasons in part["because"]]
        # An experiment's variants may differ in their fields. The first rows settle the columns.
        own = dict.fromkeys(name for fields in part.get("fields", ()) for name in fields)
        names = names if sizes else own
        if late := [name for name in own if name not in names]:
            raise FileError(f"only later users' variant has the field {late[0]!r}; give --fields")
        for name in names:
            column = f"item_{name}" if name.lower() in _OWN_COLUMNS else name
            table[column] = [fields.get(name) for fields in part["fields"]]
        if ranks:
            sizes.append(len(ranks))
            yield table
    if not sizes:
        yield table


def _write_csv(path: Path, tables: Iterable[Table]) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        for number, table in enumerate(tables):
            if not number:
                writer.writerow(map(spreadsheet.protect, table))
            writer.writerows(zip(*map(_cells, table, table.values()), strict=True))


def _cells(name: str, values: list[Any]) -> Iterable[Any]:
    """A column in which no text can become a spreadsheet's formula."""
    if name in ("rank", "score"):
        return values
    texts = [v if isinstance(v, str | None) else json.dumps(v, ensure_ascii=False) for v in values]
    risky = (t for t in set(texts) if t and (name in ("user", "item") or not _NUMBER.fullmatch(t)))
    cells = {text: spreadsheet.protect(text) for text in risky}
    return [text and cells.get(text, text) for text in texts]


def _write_json_lines(path: Path, tables: Iterable[Table]) -> None:
    with path.open("w", encoding="utf-8") as file:
        for table in tables:
            rows = (dict(zip(table, row, strict=True)) for row in zip(*table.values(), strict=True))
            file.writelines(f"{json.dumps(row)}\n" for row in rows)


def _write_parquet(path: Path, tables: Iterable[Table]) -> None:
    """By way of JSON Lines, as a column's type is known only once all its values are."""
    types = defaultdict[str, set[str]](set)

    def numbered(table: Table) -> Table:
        for name, values in table.items():
            types[name] |= {kind.__name__ for kind in set(map(type, values))} - {"NoneType"}
        return {f"c{at}": values for at, values in enumerate(table.values())}

    with open_scratch() as scratch, path.open("wb") as file:
        _write_json_lines(lines := scratch.folder / "lists.jsonl", map(numbered, tables))
        kinds = (_SQL_TYPES.get(" ".join(sorted(held)), "VARCHAR") for held in types.values())
        columns = {f"c{at}": kind for at, kind in enumerate(kinds)}
        scratch.db.read_json(str(lines), format="newline_delimited", columns=columns).to_view("t")
        named = ", ".join('"' + name.replace('"', '""') + '"' for name in types)
        copy_out(scratch, f"FROM t AS _({named})", ".parquet", file)


_WRITERS = {".csv": _write_csv, ".parquet": _write_parquet, ".jsonl": _write_json_lines}
