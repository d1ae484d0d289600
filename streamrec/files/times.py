"""Times as people write them. The whole column decides what an unclear one means."""

import reprlib
from collections.abc import Callable

import duckdb

from streamrec import fields
from streamrec.errors import EventError, FileError, unknown
from streamrec.files.numbers import Reading, plain_number
from streamrec.files.options import ReadOptions
from streamrec.files.scratch import Scratch
from streamrec.files.table import Table

_NAMED_FORMATS = ("day-first", "month-first", "epoch", "spreadsheet")

_NUMBER = plain_number('"timestamp"')
_TEXT = 'trim("timestamp"::VARCHAR)'
# Each unit begins a thousand times higher than the one before, as in `fields.in_seconds`.
_UNITS = (
    f"WHEN number < {fields.MILLISECONDS_FROM * 1e3**k} THEN number / {1e3**k}" for k in range(4)
)
_EPOCH = f"CASE WHEN number < 0 THEN NULL {' '.join(_UNITS)} END"
# Spreadsheets count days, and their day 25569 is 1970-01-01.
_DAYS = """try_cast(replace("timestamp"::VARCHAR, ',', '.') AS DOUBLE)"""
_SERIAL = f"CASE WHEN isfinite({_DAYS}) THEN round(({_DAYS} - 25569) * 86400) END"
_ISO = r"\d{4}[-/]\d\d?[-/]\d\d?([T ][\d:.]+{zone})?"
# The second way reads offsets, but is several times slower.
_YEAR_FIRST = [
    f"""CASE WHEN regexp_full_match("timestamp", '{_ISO.replace("{zone}", zone)}')
        THEN epoch(try_cast("timestamp" AS {kind})) END"""
    for zone, kind in (("(Z| UTC)?", "TIMESTAMP"), (r"[-+]\d\d(:?\d\d)?", "TIMESTAMPTZ"))
]

# With this, `14.03.2021, 10:00` and `Mar 14, 2021` need no patterns of their own.
_TIDIED = rf"""replace(replace(regexp_replace(
    regexp_replace({_TEXT}, '^(\d+)[-.](\d+)[-.](\d{{4}})|^(\d+)\.(\d+)\.(\d+)', '\1\4/\2\5/\3\6'),
    '( [-+]\d{{4}}) [A-Z].*', '\1'), ',', ''), chr(8239), ' ')"""
_DAY_OR_MONTH = r"^\s*(\d\d?)[-/.](\d\d?)[-/.]\d{2}"
_ORDERED = {"day-first": ["%d/%m/%y", "%d/%m/%Y"], "month-first": ["%m/%d/%y", "%m/%d/%Y"]}
_CLEAR = ["%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%d-%b-%y", "%d-%b-%Y", "%a %d %b %Y"]
_CLEAR += ["%Y/%m/%d", "%Y-%m-%d"]
_CLOCKS = ["", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p", " %H:%M:%S.%f"]
_CLOCKS += [" %H:%M:%S %z", " %H:%M:%S GMT", " %H:%M:%S UTC", " %H:%M:%S.%f %z"]


def time_reading(scratch: Scratch, table: Table, options: ReadOptions) -> Reading:
    """An empty cell is time 0, like a row of a file without times."""
    form = options.time_format
    if form and "%" in form:
        return _by_pattern(scratch, form)
    if form and form not in _NAMED_FORMATS:
        raise FileError(
            unknown("--time-format", form, [*_NAMED_FORMATS, "a pattern like %d.%m.%Y"])
        )
    least, most, texts = scratch.row(
        f"""SELECT min(number), max(number), count("timestamp") - count(plain) FROM (
            SELECT "timestamp", {_NUMBER} AS plain, coalesce(plain, {_DAYS}) AS number
            FROM cells)"""
    )
    if form is None and least is not None and (pattern := _compact(scratch, least, most)):
        return _by_pattern(scratch, pattern)
    # These are the day numbers of 1970 to 2099.
    if form is None and table.delimiter and least and 25_569 <= least <= most <= 73_050:
        raise FileError(
            f"times such as {least:g} may be a spreadsheet's day numbers or seconds in 1970; "
            "give --time-format spreadsheet or --time-format epoch"
        )
    ways = [_SERIAL if form == "spreadsheet" else _EPOCH]
    if texts:
        order = form if form in _ORDERED else _day_or_month_first(scratch)
        ways += [*_YEAR_FIRST, *_spelled(scratch, _ORDERED[order])]
    return _reading(ways)


def _spelled(scratch: Scratch, ordered: list[str]) -> list[str]:
    """SQL for the other spellings. Each miss costs time, so the first text's own comes first."""
    patterns = [date + clock for date in ordered + _CLEAR for clock in _CLOCKS]
    tries = ", ".join(f"try_strptime(cell, '{pattern}') IS NOT NULL" for pattern in patterns)
    (fits,) = scratch.row(
        f"""SELECT [{tries}] FROM (SELECT {_TIDIED} AS cell FROM cells
            WHERE "timestamp" IS NOT NULL AND {_NUMBER} IS NULL LIMIT 1)"""
    )
    likely = [pattern for pattern, fit in zip(patterns, fits, strict=True) if fit]
    # Patterns with an offset give another type, so they are tried apart.
    groups = [[p for p in patterns if ("%z" in p) == offset] for offset in (False, True)]
    return [
        f"epoch(try_strptime({_TIDIED}, {group!r}))" for group in (likely[:1], *groups) if group
    ]


def _by_pattern(scratch: Scratch, pattern: str) -> Reading:
    scratch.db.execute("SET VARIABLE pattern = ?", [pattern])
    way = f"epoch(try_strptime({_TEXT}, getvariable('pattern')))"

    def refuse(cell: str) -> float:
        raise EventError(f"timestamp {reprlib.repr(cell)} does not fit {pattern}")

    try:
        scratch.db.execute(f"SELECT {way} FROM cells LIMIT 0")
    except duckdb.Error:
        raise FileError(f"--time-format {pattern!r} is not a strptime pattern") from None
    return _reading([way], refuse)


def _reading(ways: list[str], parse: Callable[[str], float] = fields.parse_time) -> Reading:
    seconds = f"""coalesce({", ".join(ways)}, CASE WHEN "timestamp" IS NULL THEN 0 END)"""
    return Reading(seconds, lambda cell: parse(cell) if cell and cell.strip() else 0.0)


def _compact(scratch: Scratch, least: float, most: float) -> str | None:
    """The pattern of a column of numbers such as 20210314, if every one of them is a date."""
    for digits, pattern in fields.COMPACT_DATES.items():
        if least / 10 ** (digits - 4) >= 1970 and most / 10 ** (digits - 4) < 2100:
            dates = f"try_strptime({_TEXT}, '{pattern}') IS NOT NULL"
            if scratch.row(f"SELECT bool_and({dates}) FROM cells WHERE {_NUMBER} > 0") == (True,):
                return pattern
    return None


def _day_or_month_first(scratch: Scratch) -> str:
    day_first, month_first, unclear = scratch.row(
        """SELECT min(cell) FILTER (a > 12 AND b <= 12), min(cell) FILTER (b > 12 AND a <= 12),
            min(cell) FILTER (a <> b AND a <= 12 AND b <= 12)
        FROM (SELECT "timestamp" AS cell, regexp_extract(cell, $1, 1)::INTEGER AS a,
                regexp_extract(cell, $1, 2)::INTEGER AS b
            FROM cells WHERE regexp_matches("timestamp", $1))""",
        _DAY_OR_MONTH,
    )
    remedy = "give --time-format day-first or --time-format month-first"
    if day_first and month_first:
        raise FileError(
            f"{day_first[:30]!r} has the day first but {month_first[:30]!r} the month; {remedy}"
        )
    if unclear and not (day_first or month_first):
        raise FileError(f"day and month are ambiguous in dates such as {unclear[:30]!r}; {remedy}")
    return "month-first" if month_first else "day-first"
