"""A file or a data frame with a row for each item or user becomes catalog events."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from streamrec import fields
from streamrec.catalog import CATALOG_TYPES, CatalogEvent, Record, Subject
from streamrec.errors import EventError, FileError
from streamrec.files import attributes, catalog_columns, columns, spreadsheet, typed
from streamrec.files.backup import load_object
from streamrec.files.names import label
from streamrec.files.options import CatalogOptions
from streamrec.files.records import SAMPLE_ROWS, read_head
from streamrec.files.scratch import Scratch, blaming, open_scratch
from streamrec.files.table import Report

_TOTALS = ("total", "totals", "grand total", "sum")
# Each row's place in the file, and its cells.
_Rows = dict[int, list[Any]]


def read_catalog(
    path: Any, subject: Subject = "item", options: CatalogOptions | None = None
) -> "CatalogFile":
    """Read a file, standard input for `-`, or a data frame. One that is ambiguous fails."""
    with open_scratch() as scratch:
        return CatalogFile(scratch, path, subject, options or CatalogOptions())


class CatalogFile(Report):
    """`events` has an upsert for each id. `replaced` counts rows that changed an earlier one."""

    def __init__(
        self, scratch: Scratch, path: Any, subject: Subject, options: CatalogOptions
    ) -> None:
        super().__init__(path)
        self._subject, self._options, self._delimiter, self.replaced = subject, options, "", 0
        with blaming(self.name), typed.open_table(scratch, self) as table:
            if isinstance(table, Path):
                names, rows = self._read_text(table)
            else:
                names, rows = self._read_objects(scratch, table)
            sample = [[str(c or "") for c in row] for row in list(rows.values())[:SAMPLE_ROWS]]
            roles = catalog_columns.choose(names, sample, subject, options)
            by_column = list(zip(*rows.values(), strict=True)) or [()] * len(names or ())
            found = self._attributes(names, by_column, roles)
        self.columns = {role: label(names, k) for role, k in roles.items()}
        self.attributes = {name: attributes.type_name(cells) for name, cells in found.items()}
        self.events = self._events(list(rows), {r: by_column[k] for r, k in roles.items()}, found)

    def _read_text(self, path: Path) -> tuple[list[str] | None, _Rows]:
        head = read_head(path, self._options, "catalog", catalog_columns.ROLES)
        names, self._delimiter, width = head.names, head.delimiter, head.least_width
        rows = {
            line: ["" if cell == spreadsheet.NULL else cell.strip() for cell in cells[:width]]
            for line, cells in head.rows(self, width, head.width)
            if cells != names
        }
        if not names and rows:
            return catalog_columns.as_grouplens(list(rows.values()), self._subject), rows
        return names and names[:width], rows

    def _read_objects(self, scratch: Scratch, table: object) -> tuple[list[str], _Rows]:
        objects, text = {}, "json" if table == "objects" else "to_json(record)"
        for line, each in scratch.db.execute(f"SELECT line, {text} FROM {table}").fetchall():
            try:
                # What is under `attributes` keeps its name.
                found = typed.leaves(load_object(each))
                objects[line] = {".".join(p).removeprefix("attributes."): v for p, v in found}
            except EventError as error:
                self.add_bad(line, str(error))
        types = {str(each["type"]) for each in objects.values() if "type" in each}
        if types and types <= {*CATALOG_TYPES, *fields.STATEMENT_TYPES}:
            raise FileError("these are events, as in an export; load them with `streamrec ingest`")
        typed.few_enough(names := list(dict.fromkeys(k for o in objects.values() for k in o)))
        return names, {line: list(map(each.get, names)) for line, each in objects.items()}

    def _attributes(
        self, names: list[str] | None, cells: list[Any], roles: columns.Roles
    ) -> dict[str, Sequence[Any]]:
        """Every column without a role, unless it is to be skipped or holds lists of objects."""
        skipped = {columns.find(column, names, len(cells)) for column in self._options.skip_column}
        for role in [role for role, k in roles.items() if role != "id" and k in skipped]:
            del roles[role]
        # An unnamed first column is a data frame's index.
        kept = [
            k for k in range(len(cells)) if k not in skipped and (not names or names[k].strip())
        ]
        for name, count in Counter(label(names, k) for k in kept).items():
            if count > 1:
                raise FileError(f"{count} columns are named {name!r}; rename or skip the others")
        kept = [k for k in kept if k not in roles.values()]
        skipped |= {k for k in kept if any(map(attributes.is_nested, cells[k]))}
        self.ignored = [label(names, k) for k in sorted(skipped)]
        found = {label(names, k): cells[k] for k in kept if k not in skipped}
        decimal = self._options.decimal
        for name in found if self._delimiter else ():
            found[name] = attributes.typed_column(name, found[name], self._delimiter, decimal)
        return found

    def _events(
        self, lines: list[int], named: dict[str, Sequence[Any]], others: dict[str, Sequence[Any]]
    ) -> list[CatalogEvent]:
        ids, records = named.pop("id"), dict[str, Record]()
        if self._delimiter and all(re.fullmatch(spreadsheet.WHOLE_FLOAT, id) for id in ids if id):
            ids = [id[:-2] for id in ids]
        separator = self._options.category_separator or attributes.category_separator(
            named.get("categories", ()), self.notes
        )
        for row, line in enumerate(lines):
            given = {role: cells[row] for role, cells in named.items()}
            try:
                name = spreadsheet.restore(ids[row]) if self._delimiter else ids[row]
                name = fields.parse_id(name, self._subject)
                if line == lines[-1] and given.get("title") == "" and name.lower() in _TOTALS:
                    raise EventError("this is a row of totals; remove it")
                given["categories"] = attributes.read_categories(given.get("categories"), separator)
                given["attributes"] = {key: cells[row] for key, cells in others.items()}
                if isinstance(given.get("text"), list):
                    given["text"] = "\n".join(str(part) for part in given["text"] if part)
                record = Record.parse(given)
                # A shop's row for a variant fills only the cells in which it differs.
                if name in records and (record := records[name].updated(record)).is_too_long():
                    raise EventError("together with its earlier rows, this record is too long")
            except EventError as error:
                self.add_bad(line, str(error))
                continue
            self.replaced += records.get(name, record) != record
            records[name] = record
        if self.replaced:
            self.notes.append(
                f"rows that changed an earlier one with the same id: {self.replaced:,}"
            )
        return [CatalogEvent("upsert", self._subject, *each) for each in records.items()]
