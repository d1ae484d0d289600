"""Ids in CSV cells, where spreadsheets and spaces around them would change them."""

import re

from streamrec.errors import EventError

_FORMULA_SIGNS = ("=", "+", "-", "@")
# What a spreadsheet leaves of a long number, such as an ISBN. Many ids then look the same.
_ROUNDED = re.compile(r"\d[.,]\d+E\+\d\d")
# What a data frame makes of whole numbers, once their column has a gap.
WHOLE_FLOAT = r"\d+\.0"
# What databases, R and data frames write for a missing value.
NULL = "\\N"
NULL_WORDS = ("NULL", "null", "Null", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "None", "<NA>")
_MISTAKABLE = re.compile(
    "|".join([_ROUNDED.pattern, WHOLE_FLOAT, *map(re.escape, (NULL, *NULL_WORDS))])
)


def protect(name: str) -> str:
    """The cell for an id: `'=1+1` stays text in a spreadsheet, and `' a '` keeps its spaces."""
    return name if re.fullmatch("-[0-9]+", name) else _marked(name)


def _marked(name: str) -> str:
    core = name.strip("'")
    if core != core.strip().lstrip("\ufeff") or _holds_rows(core):
        return f"'{name}'"
    return f"'{name}" if core.startswith(_FORMULA_SIGNS) or _MISTAKABLE.fullmatch(core) else name


def restore(cell: str) -> str:
    """The id in a cell: the reverse of `protect`, without the spaces around it."""
    cell = cell.strip()
    if cell.startswith("'"):
        return next((name for name in (cell[1:], cell[1:-1]) if _marked(name) == cell), cell)
    if _holds_rows(cell):
        raise EventError("an id holds the rows below it; close the quote that this line opens")
    if "E+" in cell and _ROUNDED.fullmatch(cell):
        raise EventError(f"id {cell} was rounded by a spreadsheet; save its column as text")
    return cell


def restore_all(cells: list[str]) -> list[str]:
    """`restore` of each. As a rule none holds anything to look into."""
    text = "".join(cells)
    return list(map(restore if any(mark in text for mark in "'\n+") else str.strip, cells))


def _holds_rows(cell: str) -> bool:
    """Two unmatched quotes make one cell of all that lies between them."""
    return "\n" in cell and any(mark in cell.partition("\n")[2] for mark in ",;\t|")
