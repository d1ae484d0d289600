"""A catalog's cells as values. In a text table, the whole column decides what type they have."""

import ast
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress

from streamrec.catalog import LEVEL_SEPARATOR, Attribute, parse_categories
from streamrec.errors import EventError
from streamrec.files import numbers
from streamrec.files.cells import is_number
from streamrec.files.options import GAPS, DecimalMark

_NO_CATEGORY = "(no genres listed)"
_TRUTHS = {"true": True, "false": False}
# These are labels, though they may be all digits.
_CODE_NAME = re.compile(
    r"(^|[\W_])(id|zip|postcode|code|phone|isbn|ean|upc|gtin|sku|occupation)\d*$|(?-i:[a-z]I[dD]$)"
    r"|zipcode|postalcode|barcode",
    re.IGNORECASE,
)
_LEADING_ZERO = re.compile(r"[-+]?0\d")
_SPREADSHEET_ERROR = re.compile(r"#N/A|#[A-Z/0]+[!?]")
_MAX_LIST_LENGTH = 10_000


def typed_column(
    name: str, cells: Sequence[str], delimiter: str, decimal: DecimalMark | None
) -> Sequence[Attribute | None]:
    """Numbers or truth values if every cell that is no gap is one, and otherwise the text."""
    filled = {cell for cell in set(cells) if not _is_gap(cell)}
    if not filled or _CODE_NAME.search(name):
        return cells
    if all(cell.lower() in _TRUTHS for cell in filled):
        return [_TRUTHS.get(cell.lower()) for cell in cells]
    # Prices in two currencies are not on one scale.
    currencies = set(re.findall(numbers.CURRENCY, "".join(filled)))
    if len(currencies) > 1 or not all(map(_is_amount, filled)):
        return cells
    parse = numbers.number_parser(decimal or numbers.decimal_mark(filled, delimiter, name), name)
    try:
        parsed = {cell: parse(cell) for cell in filled}
    except EventError:
        return cells
    values = {cell: int(n) if n.is_integer() else n for cell, n in parsed.items()}
    return [values.get(cell) for cell in cells]


def _is_gap(cell: str) -> bool:
    return cell.casefold() in GAPS or _SPREADSHEET_ERROR.fullmatch(cell) is not None


def _is_amount(cell: str) -> bool:
    return is_number(number := numbers.bare(cell)) and not _LEADING_ZERO.match(number)


def type_name(values: Iterable[object]) -> str:
    """What a column has been read as, for a user to check."""
    types = set(map(type, values)) - {type(None)}
    is_numeric = types and types <= {int, float}
    return "true/false" if types == {bool} else "number" if is_numeric else "text"


def read_categories(given: object, separator: str | None) -> list[str]:
    """Besides what events take: a list as a data frame prints it, and a list of paths."""
    if isinstance(given, str) and given.startswith("[") and len(given) < _MAX_LIST_LENGTH:
        with suppress(ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
            given = ast.literal_eval(given)
    if isinstance(given, str) and separator:
        given = given.split(separator)
    if isinstance(given, list):
        given = [
            LEVEL_SEPARATOR.join(map(str, each)) if isinstance(each, list) else each
            for each in given
        ]
    return [name for name in parse_categories(given) if name != _NO_CATEGORY]


def category_separator(cells: Iterable[object], notes: list[str]) -> str | None:
    """A comma or a semicolon, if most of the parts that it sets off also stand in other cells."""
    texts = {cell for cell in cells if isinstance(cell, str) and not cell.startswith("[")}
    for mark in () if re.search("[|>]", "".join(texts)) else ",;":
        counts = Counter(part.strip() for text in texts for part in set(text.split(mark)))
        if parts := [part.strip() for text in texts if mark in text for part in text.split(mark)]:
            if 2 * sum(counts[part] > 1 for part in parts) > len(parts):
                notes.append(
                    f"categories were split at {mark!r}; --category-separator '|' keeps them whole"
                )
                return mark
            notes.append(
                f"categories hold {mark!r}; to split them, give --category-separator {mark!r}"
            )
    return None


def is_nested(cell: object) -> bool:
    return isinstance(cell, list) and any(isinstance(each, dict | list) for each in cell)
