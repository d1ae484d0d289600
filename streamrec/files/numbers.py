"""Numbers as people write them: `4.5`, `4,5`, `1,200` and `1.200`."""

import re
import unicodedata
from collections.abc import Callable, Iterable
from typing import NamedTuple

from streamrec import fields
from streamrec.errors import FileError
from streamrec.files.options import DecimalMark
from streamrec.files.scratch import Scratch

CURRENCY = "[$€£¥₹₩₽₺]"
_MARKS = {"point": (",", "."), "comma": (".", ",")}
# Whole numbers with a mark between thousands, for each decimal mark.
_GROUPED = {"point": r"[-+]?[1-9]\d{0,2}(,\d{3})+", "comma": r"[-+]?[1-9]\d{0,2}(\.\d{3})+"}
# Which decimal mark a number shows.
_EVIDENCE = re.compile(
    r"[-+]?(?:(?P<either>[1-9]\d{0,2}[.,]\d{3})"
    r"|(?P<comma>[\d.]*,\d+([eE][-+]?\d+)?|\d+(\.\d{3}){2,})"
    r"|(?P<point>[\d,]*\.\d+([eE][-+]?\d+)?|\d+(,\d{3}){2,}))"
)


class Reading(NamedTuple):
    """How a column becomes numbers: `sql` takes the plain cells, and `parse` those it left NULL.

    In `sql`, `number` stands for the cell's `plain_number`.
    """

    sql: str
    parse: Callable[[str | None], float]


def plain_number(column: str) -> str:
    """SQL for a cell as a number. duckdb alone would read `4_5` as 45."""
    return f"CASE WHEN NOT ({has_sign(column, '_')}) THEN try_cast({column} AS DOUBLE) END"


def has_sign(column: str, sign: str) -> str:
    """SQL that costs nothing for a column of integers."""
    return f"typeof({column}) = 'VARCHAR' AND contains({column}::VARCHAR, '{sign}')"


def bare(cell: str) -> str:
    """A cell such as `1 249,50 €` without its currency and spaces. `(5)` and `5-` are `-5`."""
    number = re.sub(CURRENCY, "", unicodedata.normalize("NFKC", cell), count=1).strip()
    number = re.sub(r"^(?:\((\d.*)\)|−(.+)|(\d.*)-)$", r"-\1\2\3", number)
    is_spaced = re.fullmatch(r"[-+]?\d{1,3}( \d{3})+([.,]\d+)?", number)
    return number.replace(" ", "") if is_spaced else number


def number_reading(
    scratch: Scratch, role: str, delimiter: str | None, mark: DecimalMark | None
) -> Reading:
    if not mark and (delimiter == ";" or scratch.count(f"cells WHERE {has_sign(role, ',')}")):
        cells = scratch.each(f"SELECT DISTINCT {role}::VARCHAR FROM cells WHERE {role} NOT NULL")
        mark = decimal_mark((cell for (cell,) in cells), delimiter, role)
    plain = f"abs(number) <= {fields.MAX_RATING}"
    if mark == "comma":
        plain += f" AND NOT ({has_sign(role, '.')})"
    return Reading(f"CASE WHEN {plain} THEN number END", number_parser(mark or "point", role))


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


def decimal_mark(cells: Iterable[str], delimiter: str | None, role: str) -> DecimalMark:
    """Decide by a whole column, in which one `4,5` settles what `1,234` means."""
    marks, doubtful = set[str | None](), list[str]()
    for cell in cells:
        if found := _EVIDENCE.fullmatch(number := bare(cell).replace(" ", "")):
            marks.add(found.lastgroup)
            # A point sets off thousands only where commas are not the delimiter.
            if found.lastgroup == "either" and ("," in number or delimiter == ";"):
                doubtful = [min([number, *doubtful])]
    if doubtful and ("comma" in marks) == ("point" in marks):
        raise FileError(
            f"the {role} {doubtful[0]} may have decimals or thousands; "
            "give --decimal point or --decimal comma"
        )
    return "comma" if "comma" in marks else "point"
