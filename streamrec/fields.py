"""Parses ids, ratings and times, alike for the Python API, HTTP, files and the log."""

import math
import reprlib
from collections.abc import Mapping, Sequence
from datetime import UTC, date, datetime
from numbers import Integral, Real
from typing import Any

from streamrec.errors import EventError

MAX_ID_LENGTH = 1024
MAX_RATING = 1e15
MAX_SECONDS_AHEAD = 86_400.0
# As seconds this is the year 5138 and as milliseconds 1973, so larger numbers are milliseconds.
MILLISECONDS_FROM = 1e11

STATEMENT_TYPES = ("rate", "unrate", "forget", "like", "behavior")
"""The values of an event's `type` that name a `Kind`, in the order of their numbers."""
BEHAVIORS = {"view": 0.1, "click": 0.25, "cart": 0.75, "purchase": 1.0, "dwell": 0.75}
"""The built-in types of behaviour, and their strengths."""
FULL_DWELL_SECONDS = 300


def parse_id(value: object, role: str = "id") -> str:
    """Return an id as text: `"007"` stays as it is, and the number 7 becomes `"7"`."""
    if type(value) is int and abs(value) < 2**63:
        return str(value)
    if not isinstance(value, str):
        return _number_as_id(value, role)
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


def _number_as_id(value: object, role: str) -> str:
    if value is None:
        raise EventError(f"{role} is missing")
    if type(value) is int or (isinstance(value, Integral) and not isinstance(value, bool)):
        return parse_id(str(value), role)
    # Data frames turn whole numbers into floats, which are exact only below 2**53.
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        return str(int(value))
    raise EventError(f"{role} {reprlib.repr(value)} is neither text nor a whole number")


def parse_rating(value: object, role: str = "rating") -> float:
    """Return a rating as a finite number."""
    if type(value) is float and abs(value) <= MAX_RATING:
        return value
    if value is None or (isinstance(value, str) and not value.strip()):
        raise EventError(f"{role} is missing")
    rating = _as_number(value)
    if rating is None:
        raise EventError(f"{role} {reprlib.repr(value)} is not a number")
    if not math.isfinite(rating):
        raise EventError(f"{role} {reprlib.repr(value)} is not a finite number")
    if abs(rating) > MAX_RATING:
        raise EventError(f"{role} {rating:g} is beyond the limit of ±{MAX_RATING:g}")
    return rating


def parse_time(value: object) -> float:
    """Return epoch seconds for epoch seconds, epoch milliseconds, ISO 8601 text or a datetime."""
    if (type(value) is int or type(value) is float) and 0 <= value < MILLISECONDS_FROM:
        return float(value)
    seconds = _as_number(value)
    if seconds is None:
        seconds = _as_moment(value)
    elif seconds >= MILLISECONDS_FROM:
        seconds /= 1000
    if not math.isfinite(seconds):
        raise EventError(f"timestamp {reprlib.repr(value)} is not a finite number")
    if seconds < 0:
        raise EventError(f"timestamp {reprlib.repr(value)} is before 1970")
    return seconds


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
    try:
        moment = datetime.fromisoformat(
            value.isoformat() if isinstance(value, date) else str(value).strip()
        )
    except ValueError:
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
