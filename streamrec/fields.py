"""Parses ids, ratings and times, alike for the Python API, HTTP, files and the log."""

import math
import re
import reprlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, date, datetime
from numbers import Integral, Number, Real
from typing import Any, TypeVar

from streamrec.errors import EventError

T = TypeVar("T")

MAX_ID_LENGTH = 1024
MAX_RATING = 1e15
MAX_SECONDS_AHEAD = 86_400.0
# As seconds this is the year 5138 and as milliseconds 1973, so larger numbers are milliseconds.
# Microseconds and nanoseconds each begin a thousand times higher.
MILLISECONDS_FROM = 1e11
MAX_EPOCH = 1e20
# For each number of digits, the pattern of a date without punctuation, such as 20240301.
COMPACT_DATES = {8: "%Y%m%d", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
# What Go prints after an offset: the zone's name, and a monotonic clock's reading.
ZONE_NAME = r" ?([-+]\d\d:?\d\d)( [A-Z]+| [-+]\d+)?( m=.*)?$"

STATEMENT_TYPES = ("rate", "unrate", "forget", "like", "behavior")
"""The values of an event's `type` that name a `Kind`, in the order of their numbers."""
BEHAVIORS = {
    "view": 0.1,
    "click": 0.25,
    "cart": 0.75,
    "purchase": 1.0,
    "dwell": 0.75,
    "refund": 0.0,
    "impression": 0.0,
}
"""The built-in types of behaviour, and their strengths."""
FULL_DWELL_SECONDS = 300


def is_missing(value: object) -> bool:
    """Whether a value is None or one of a data frame's gaps: NaN, `NaT` or `pd.NA`."""
    if value is None or type(value).__name__ in ("NAType", "NaTType"):
        return True
    is_scalar = isinstance(value, Number) or getattr(value, "shape", None) == ()
    return is_scalar and str(value).lower() in ("nan", "nat")


def parse_each(parse: Callable[[Any], T], values: Iterable[Any]) -> list[T]:
    """Parse a column value by value. An error names its row, counted from 0."""
    parsed: list[T] = []
    try:
        for value in values:
            parsed.append(parse(value))
    except EventError as error:
        raise EventError(f"row {len(parsed)}: {error}") from None
    return parsed


def known_name(name: str, known: Iterable[str]) -> str:
    """`name` as `known` spells it. Case counts only between names that differ in nothing else."""
    alike = [other for other in known if other.lower() == name.lower()]
    return alike[0] if alike and name not in alike else name


def parse_id(value: object, role: str = "id") -> str:
    """Return an id as text: `"007"` stays as it is, and the number 7 becomes `"7"`."""
    if type(value) is int and abs(value) < 2**63:
        return str(value)
    if not isinstance(value, str):
        return _other_as_id(value, role)
    if not value:
        raise EventError(f"{role} is empty")
    if len(value) > MAX_ID_LENGTH:
        raise EventError(f"{role} is longer than {MAX_ID_LENGTH} characters")
    if not value.isascii():
        try:
            value.encode()
        except UnicodeEncodeError:
            raise EventError(f"{role} {reprlib.repr(value)} is not valid Unicode") from None
    return str(value)


def parse_ids(values: Sequence[Any], role: str) -> list[str]:
    """`parse_id` for each. Plain text is checked in bulk, as much as stays in the cache."""
    ids: list[str] = []
    for start in range(0, len(values), 2000):
        some = values[start : start + 2000]
        is_text = set(map(type, some)) == {str} and "".join(some).isascii()
        is_plain = is_text and all(some) and max(map(len, some)) <= MAX_ID_LENGTH
        ids += some if is_plain else [parse_id(value, role) for value in some]
    return ids


def _other_as_id(value: Any, role: str) -> str:
    if isinstance(value, Integral) and not isinstance(value, bool):
        return parse_id(str(value), role)
    if is_missing(value):
        raise EventError(f"{role} is missing")
    # Data frames turn whole numbers into floats, which are exact only below 2**53.
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        return str(int(value))
    # Imported here, as every command imports this module and few meet these types.
    from decimal import Decimal
    from uuid import UUID

    if isinstance(value, UUID):
        return str(value)
    is_decimal = isinstance(value, Decimal) and value.is_finite()
    if is_decimal and value.adjusted() < MAX_ID_LENGTH and value == value.to_integral_value():
        return parse_id(str(int(value)), role)
    raise EventError(f"{role} {reprlib.repr(value)} is neither text nor a whole number")


def parse_rating(value: object, role: str = "rating") -> float:
    """Return a rating as a finite number."""
    if type(value) is float and abs(value) <= MAX_RATING:
        return value
    if value is None or (isinstance(value, str) and not value.strip()):
        raise EventError(f"{role} is missing")
    rating = _as_number(value)
    if rating is None and is_missing(value):
        raise EventError(f"{role} is missing")
    if rating is None:
        raise EventError(f"{role} {reprlib.repr(value)} is not a number")
    if not math.isfinite(rating):
        raise EventError(f"{role} {reprlib.repr(value)} is not a finite number")
    if abs(rating) > MAX_RATING:
        raise EventError(f"{role} {rating:g} is beyond the limit of ±{MAX_RATING:g}")
    return rating


def parse_time(value: object) -> float:
    """Return epoch seconds for an epoch time, ISO 8601 text, a date like 20240301 or a datetime.

    Without a zone, Python's own `datetime` is local time, as `datetime.now()` gives it. Text and
    the times of numpy and pandas are UTC.
    """
    if type(value) is float and 0 <= value < MILLISECONDS_FROM:
        return value
    if type(value) is int and 21_000_000 <= value < MILLISECONDS_FROM:
        return float(value)
    seconds = _as_number(value)
    if seconds is None:
        seconds = _as_moment(value)
    elif not math.isfinite(seconds):
        raise EventError(f"timestamp {reprlib.repr(value)} is not a finite number")
    elif seconds >= MAX_EPOCH:
        raise EventError(f"timestamp {reprlib.repr(value)} is in the future, even as nanoseconds")
    elif may_be_date(seconds) and (moment := _compact_date(str(value).strip())) is not None:
        return moment
    if seconds < 0:
        raise EventError(f"timestamp {reprlib.repr(value)} is before 1970")
    return float(in_seconds(seconds))


def in_seconds(epoch: Any) -> Any:
    """Epoch seconds, milliseconds, microseconds or nanoseconds as seconds: a number or an array."""
    steps = sum(epoch >= MILLISECONDS_FROM * 1000**k for k in range(3))
    return epoch / 1000**steps


def may_be_date(number: Any) -> Any:
    """Whether a number, or each of an array, lies among the `COMPACT_DATES` of 1970 to 2099."""
    return (
        ((number >= 1970e4) & (number < 2100e4))
        | ((number >= 1970e8) & (number < 2100e8))
        | ((number >= 1970e10) & (number < 2100e10))
    )


def _compact_date(digits: str) -> float | None:
    if digits.isdecimal() and len(digits) in COMPACT_DATES:
        with suppress(ValueError):
            iso = f"{digits[:8]}T{digits[8:]:0<6}Z"
            return datetime.fromisoformat(iso).timestamp()
    return None


def _as_number(value: object) -> float | None:
    if type(value) is float or (type(value) is int and abs(value) < 2**63):
        return float(value)
    if isinstance(value, bool) or (isinstance(value, str) and "_" in value):
        return None  # float() would read True as 1 and "4_5" as 45
    if not isinstance(value, str | float | int | Real) and not hasattr(value, "as_integer_ratio"):
        return None
    try:
        return float(value)  # type: ignore[arg-type]
    except ValueError:
        return None
    except OverflowError:
        return math.inf


def _as_moment(value: object) -> float:
    if is_missing(value):
        raise EventError("timestamp is missing")
    text = value.isoformat() if isinstance(value, date) else str(value).strip()
    try:
        if type(value) is datetime:
            return value.timestamp()
        moment = datetime.fromisoformat(re.sub(ZONE_NAME, r"\1", text).removesuffix(" UTC"))
    except (ValueError, OverflowError, OSError):
        raise EventError(
            f"timestamp {reprlib.repr(value)} is not epoch seconds, epoch milliseconds or ISO 8601"
        ) from None
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()


def parse_strength(kind: str, seconds: object, behaviors: Mapping[str, float]) -> float:
    """The strength, from 0 to 1, of one event of this type of implicit feedback."""
    if kind != "dwell":
        return behaviors[kind]
    number = _as_number(seconds)
    if number is None or not 0 <= number < math.inf:
        raise EventError(f"a dwell needs `seconds`, 0 or more, not {reprlib.repr(seconds)}")
    return behaviors[kind] * min(1.0, math.log1p(number) / math.log1p(FULL_DWELL_SECONDS))
