"""Numbers as people write them: `4.5`, `4,5`, `1,200` and `1.200`."""

import re
import unicodedata
from collections.abc import Callable
from typing import NamedTuple

from streamrec import fields
from streamrec.errors import FileError
from streamrec.files.options import DecimalMark
from streamrec.files.scratch import Scratch

CURRENCY = "[$€£¥₹₩₽₺]"
_MARKS = {"point": (",", "."), "comma": (".", ",")}
# Whole numbers with a mark between thousands, for each decimal mark.
_GROUPED = {"point": r"[-+]?[1-9]\d{0,2}(,\d{3})+", "comma": r"[-+]?[1-9]\d{0,2}(\.\d{3})+"}


class Reading(NamedTuple):
    """How a column becomes numbers: `sql` takes the plain cells, and `parse` those it left NULL.

    In `sql`, `number` stands for the cell's `plain_number`.
    """

    sql: str
    parse: Callable[[str | None], float]


def plain_number(column: str) -> str:
    """SQL for a cell as a number. duckdb alone would read `4_5` as 45."""
    return f"CASE WHEN NOT contains({column}, '_') THEN try_cast({column} AS DOUBLE) END"


def bare(cell: str) -> str:
    """A cell such as `1 249,50 €` without its currency and spaces. `(5)` and `5-` are `-5`."""
    number = re.sub(CURRENCY, "", unicodedata.normalize("NFKC", cell), count=1).strip()
    number = re.sub(r"^(?:\((\d.*)\)|−(.+)|(\d.*)-)$", r"-\1\2\3", number)
    is_spaced = re.fullmatch(r"[-+]?\d{1,3}( \d{3})+([.,]\d+)?", number)
    return number.replace(" ", "") if is_spaced else number


def number_reading(role: str, mark: DecimalMark) -> Reading:
    plain = f"abs(number) <= {fields.MAX_RATING}"
    if mark == "comma":
        plain += f" AND NOT contains({role}, '.')"
    return Reading(f"CASE WHEN {plain} THEN number END", number_parser(mark, role))


def number_parser(mark: DecimalMark, role: str) -> Callable[[str | None], float]:
    thousands, decimal = _MARKS[mark]
    grouped = re.compile(rf"{_GROUPED[mark]}(\{decimal}\d+)?")
    fraction = re.compile(rf"\s*[-+]?\d*\{decimal}\d+([eE][-+]?\d+)?\s*")

    def parse(cell: str | None) -> float:
        if cell and grouped.fullmatch(cell := bare(cell)):
            cell = cell.replace(thousands, "")
        if cell and fraction.fullmatch(cell):
            cell = cell.replace(decimal, ".")
        return fields.parse_rating(cell, role)

    return parse


def decimal_mark(scratch: Scratch, column: str, delimiter: str | None, role: str) -> DecimalMark:
    """Decide by the whole column of `cells`, in which one `4,5` settles what `1,234` means."""
    # A point sets off thousands only where commas are not the delimiter.
    continental = delimiter == ";"
    if not continental and not scratch.count(f"cells WHERE contains({column}, ',') LIMIT 1"):
        return "point"
    comma, point, doubtful = scratch.row(
        r"""SELECT
            bool_or(regexp_full_match(cell, '[-+]?[\d.]*,\d+([eE][-+]?\d+)?|\d+(\.\d{3}){2,}'))
                FILTER (NOT doubtful),
            bool_or(regexp_full_match(cell, '[-+]?[\d,]*\.\d+([eE][-+]?\d+)?|\d+(,\d{3}){2,}'))
                FILTER (NOT doubtful),
            min(cell) FILTER (doubtful AND (contains(cell, ',') OR ?))
        FROM (
            SELECT cell, regexp_full_match(cell, '[-+]?[1-9]\d{0,2}[.,]\d{3}') AS doubtful
            FROM (SELECT regexp_replace(raw, ?, '', 'g') AS cell FROM (SELECT DISTINCT """
        f"{column} AS raw FROM cells)))",
        continental,
        rf"{CURRENCY}|[\s\p{{Z}}()−]|-$",
    )
    if doubtful and bool(comma) == bool(point):
        raise FileError(
            f"the {role} {doubtful} may have decimals or thousands; "
            "give --decimal point or --decimal comma"
        )
    return "comma" if comma else "point"
