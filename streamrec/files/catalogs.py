"""A file with a row for each item or user becomes catalog events."""

import os
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from streamrec import fields
from streamrec.catalog import CATALOG_TYPES, CatalogEvent, Record, Subject
from streamrec.errors import EventError, FileError
from streamrec.files import catalog_columns, columns, spreadsheet, typed
from streamrec.files.attributes import flattened, read_categories, type_name, typed_column
from streamrec.files.backup import load_object
from streamrec.files.delimited import full_rows
from streamrec.files.options import CatalogOptions
from streamrec.files.records import read_lines, split
from streamrec.files.scratch import Scratch, blaming, open_scratch
from streamrec.files.table import Report


@dataclass
class _Sheet:
    """A whole file by columns. `delimiter` is None unless it is a text table."""

    names: list[str]
    roles: columns.Roles
    lines: list[int]
    columns: list[Sequence[Any]]
    delimiter: str | None = None


def read_catalog(
    path: str | os.PathLike[str], subject: Subject = "item", options: CatalogOptions | None = None
) -> "CatalogFile":
    """Read a file, or standard input for `-`. A file that is ambiguous anywhere fails."""
    with open_scratch() as scratch:
        return CatalogFile(scratch, os.fspath(path), subject, options or CatalogOptions())


class CatalogFile(Report):
    """`events` has an upsert for each id. `replaced` counts rows that a later, other one beat."""

    def __init__(
        self, scratch: Scratch, path: str, subject: Subject, options: CatalogOptions
    ) -> None:
        super().__init__(path)
        self._subject, self._options = subject, options
        self.replaced = 0
        with blaming(self.name), typed.open_table(path, scratch.folder) as (file, shape):
            sheet = self._read_objects(scratch, file, shape) if shape else self._read_text(file)
            attributes = self._attributes(scratch, sheet)
        self.columns = {role: sheet.names[k] for role, k in sheet.roles.items()}
        self.attributes = {name: type_name(cells) for name, cells in attributes.items()}
        self.events = self._events(sheet, attributes)

    def _read_text(self, path: Path) -> _Sheet:
        subject, options = self._subject, self._options
        head, header = catalog_columns.read_head(path, subject, options)
        start, width = (header.line, len(header.cells)) if header else (0, head.width())
        sample = [cells for _, cells in head.records if len(cells) == width]
        names = header.cells if header else catalog_columns.grouplens_names(sample, subject)
        if names:
            roles = catalog_columns.by_name(names, subject, options)
        else:
            roles = catalog_columns.by_position(sample, subject, options)
        # An unnamed first column is a data frame's index, and last ones are trailing delimiters.
        labels = [
            columns.label(names, k) if not names or names[k].strip() or k in roles.values() else ""
            for k in range(width)
        ]
        least = max(k for k, label in enumerate(labels) if label) + 1
        body = (
            record
            for record in split(read_lines(path), head.delimiter)
            if record.line > start and not (header and record.cells == header.cells)
        )
        rows = list(full_rows(body, least, width, self._bad))
        cells: list[Sequence[Any]] = [[row.cells[k].strip() for row in rows] for k in range(least)]
        if all(re.fullmatch(spreadsheet.WHOLE_FLOAT, cell) for cell in cells[roles["id"]] if cell):
            cells[roles["id"]] = [cell[:-2] for cell in cells[roles["id"]]]
        return _Sheet(labels[:least], roles, [row.line for row in rows], cells, head.delimiter)

    def _read_objects(self, scratch: Scratch, path: Path, shape: str) -> _Sheet:
        self.unit, objects = typed.UNITS[shape], {}
        for line, text in typed.objects(scratch, path, shape, self._bad):
            try:
                objects[line] = dict(flattened(load_object(text)))
            except EventError as error:
                self._bad.add(line, str(error))
        types = {str(each["type"]) for each in objects.values() if "type" in each}
        if types and types <= {*CATALOG_TYPES, *fields.STATEMENT_TYPES}:
            raise FileError("these are events, as in an export; load them with `streamrec ingest`")
        keys = dict.fromkeys(key for each in objects.values() for key in each)
        names = typed.few_enough([key for key in keys if not key.startswith(typed.PANDAS_INDEX)])
        roles = catalog_columns.by_name(names, self._subject, self._options)
        cells: list[Sequence[Any]] = [[o.get(name) for o in objects.values()] for name in names]
        return _Sheet(names, roles, list(objects), cells)

    def _attributes(self, scratch: Scratch, sheet: _Sheet) -> dict[str, Sequence[Any]]:
        """Every named column that has no role and is not to be skipped."""
        names, options = sheet.names, self._options
        skipped = [columns.find(column, names, len(names)) for column in options.skip_column]
        self.ignored = [names[k] for k in skipped]
        sheet.roles = {
            role: k for role, k in sheet.roles.items() if role == "id" or k not in skipped
        }
        kept = [k for k, name in enumerate(names) if name and k not in skipped]
        for name, count in Counter(names[k] for k in kept).items():
            if count > 1:
                raise FileError(f"{count} columns are named {name!r}; rename or skip the others")
        found = {names[k]: sheet.columns[k] for k in kept if k not in sheet.roles.values()}
        if not sheet.delimiter:
            return found
        return {
            name: typed_column(scratch, name, cells, sheet.delimiter, options.decimal)
            for name, cells in found.items()
        }

    def _events(self, sheet: _Sheet, attributes: dict[str, Sequence[Any]]) -> list[CatalogEvent]:
        records: dict[str, Record] = {}
        separator = self._options.category_separator
        for row, line in enumerate(sheet.lines):
            given = {role: sheet.columns[k][row] for role, k in sheet.roles.items()}
            cell = given.pop("id")
            try:
                name = spreadsheet.restore(cell) if sheet.delimiter else cell
                name = fields.parse_id(name, self._subject)
                given["categories"] = read_categories(given.get("categories"), separator)
                given["attributes"] = {key: cells[row] for key, cells in attributes.items()}
                record = Record.parse(given)
            except EventError as error:
                self._bad.add(line, str(error))
                continue
            self.replaced += records.get(name, record) != record
            records[name] = record
        return [CatalogEvent("upsert", self._subject, *each) for each in records.items()]
