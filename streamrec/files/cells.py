"""What a sample of a column's cells says that it holds."""

import re
from collections.abc import Sequence

from streamrec import fields

_NUMBER = re.compile(r"[-+]?(\d[\d.,]*|\.\d+)(e[-+]?\d+)?", re.IGNORECASE)
_MONTH = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"
DATE = re.compile(
    rf"\d{{1,4}}([-/.])\d\d?\1\d{{1,4}}(\b|T)|(\w+,? )?(\d\d?[- ])?({_MONTH})[a-z]*[-. ]+\d", re.I
)
CLOCK = re.compile(r"\d\d?:\d\d")
# As epoch seconds this is 1973, and no rating or count is as large. The last is like 20240301.
_EPOCH = re.compile(r"\d{9,}([.,]\d*)?|\d\.\d+e\+?(0?[89]|1\d)|20\d\d[01]\d[0-3]\d", re.IGNORECASE)
_BUILT_IN_TYPES = {*fields.STATEMENT_TYPES, *fields.BEHAVIORS}


def is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell.strip()) is not None


def holds(cells: Sequence[str]) -> str | None:
    """The role that most of a column's filled cells would suit."""
    filled = [cell for cell in cells if cell != "0"] or cells
    if 2 * sum(bool(_EPOCH.fullmatch(cell) or DATE.match(cell)) for cell in filled) > len(filled):
        return "timestamp"
    if 2 * sum(cell.lower() in _BUILT_IN_TYPES for cell in cells) > len(cells):
        return "type"
    return "rating" if cells and 2 * sum(map(is_number, cells)) >= len(cells) else None


def are_times(name: str, cells: Sequence[str]) -> bool:
    """Whether a column of an unusual name may say when its rows happened."""
    if re.search("releas|birth|dob|sign_?up|regist|publi|expir|ship|deliver|version", name):
        return False
    is_named = re.search(r"date|time|_(at|on|ts)$", name)
    return holds(cells) == "timestamp" and bool(is_named or any(map(DATE.match, cells)))


def are_ids(name: str, cells: Sequence[str]) -> bool:
    """Whether a column of an unusual name may identify what a title beside it only describes."""
    if re.match("(review|rating|event|row|session|order|user|customer)_", name):
        return False
    are_codes = cells and all(re.fullmatch(r"[A-Za-z]{1,4}[-_]?\d{2,}\w*", cell) for cell in cells)
    return bool(are_codes or re.fullmatch(r"(.*_)?(ids?|uuid|uri|key)", name))


def may_be_amounts(cells: Sequence[str]) -> bool:
    """Whether a column is empty so far, or has a number, with or without a currency sign."""
    return not cells or any(re.fullmatch(r"\W*\d[\W\deE]*|NULL|\\N", cell) for cell in cells)


def unlike_ids(cells: Sequence[str]) -> bool:
    """Whether a column holds only small numbers, some with a fraction, as ratings do."""
    return all(re.fullmatch(r"-?\d\d?([.,]\d+)?", cell) for cell in cells) and not all(
        re.fullmatch(r"-?\d+([.,]0)?", cell) for cell in cells
    )
