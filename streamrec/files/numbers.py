"""Ratings as people write them: `4.5`, `4,5`, `1,200` and `1.200`."""

import re
from collections.abc import Callable
from typing import NamedTuple

from streamrec import fields
from streamrec.errors import FileError
from streamrec.files.options import DecimalMark, ReadOptions
from streamrec.files.scratch import Scratch
from streamrec.files.table import Table

# Whole numbers with a mark between thousands, for each decimal mark.
_GROUPED = {"point": r"[-+]?[1-9]\d{0,2}(,\d{3})+", "comma": r"[-+]?[1-9]\d{0,2}(\.\d{3})+"}


class Reading(NamedTuple):
    """How a column becomes numbers: `sql` takes the plain cells, and `parse` those it left NULL."""

    sql: str
    parse: Callable[[str | None], float]


def plain_number(column: str) -> str:
    """SQL for a cell as a number. duckdb alone would read `4_5` as 45."""
    return f"CASE WHEN NOT contains({column}, '_') THEN try_cast({column} AS DOUBLE) END"


def rating_reading(scratch: Scratch, table: Table, options: ReadOptions) -> Reading:
    mark = options.decimal or _decimal_mark(scratch, table)
    thousands, decimal = (",", ".") if mark == "point" else (".", ",")
    grouped = re.compile(rf"{_GROUPED[mark]}(\{decimal}\d+)?")

    def parse(cell: str | None) -> float:
        if cell and grouped.fullmatch(cell.strip()):
            cell = cell.replace(thousands, "")
        if cell and re.fullmatch(rf"\s*[-+]?\d*\{decimal}\d+([eE][-+]?\d+)?\s*", cell):
            cell = cell.replace(decimal, ".")
        return fields.parse_rating(cell)

    number = plain_number("rating")
    plain = f"NOT contains(rating, '{thousands}') AND abs({number}) <= {fields.MAX_RATING}"
    return Reading(f"CASE WHEN {plain} THEN {number} END", parse)


def _decimal_mark(scratch: Scratch, table: Table) -> DecimalMark:
    """Decide by the whole column, in which one `4,5` settles what `1,234` means."""
    # A point sets off thousands only where commas are not the delimiter.
    continental = table.delimiter == ";"
    comma, point, doubtful = scratch.row(
        r"""SELECT
            bool_or(regexp_full_match(cell, '[-+]?[\d.]*,\d+([eE][-+]?\d+)?|\d+(\.\d{3}){2,}'))
                FILTER (NOT doubtful),
            bool_or(regexp_full_match(cell, '[-+]?[\d,]*\.\d+([eE][-+]?\d+)?|\d+(,\d{3}){2,}'))
                FILTER (NOT doubtful),
            min(cell) FILTER (doubtful AND (contains(cell, ',') OR ?))
        FROM (
            SELECT cell, regexp_full_match(cell, '[-+]?[1-9]\d{0,2}[.,]\d{3}') AS doubtful
            FROM (SELECT trim(rating) AS cell FROM (SELECT DISTINCT rating FROM cells
                WHERE contains(rating, ',') OR contains(rating, '.'))))""",
        continental,
    )
    if doubtful and bool(comma) == bool(point):
        raise FileError(
            f"the rating {doubtful} may have decimals or thousands; "
            "give --decimal point or --decimal comma"
        )
    return "comma" if comma else "point"
