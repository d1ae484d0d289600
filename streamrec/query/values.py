"""The types of value that an option may hold: how each is parsed, and its JSON Schema."""

import json
import math
from collections.abc import Callable, Iterable, Mapping
from datetime import date
from numbers import Real
from typing import Any, NamedTuple

from streamrec import expressions
from streamrec.catalog import parse_categories
from streamrec.errors import EventError, QueryError
from streamrec.fields import parse_id, parse_ids

MAX_N = 10_000
MAX_IDS = 100_000
MAX_NAMES = 1000
MAX_HISTORY = 10**9
MAX_WEIGHT = 10**6
MAX_BOOSTS = 20
MAX_CAPS = 8
MAX_FIELDS = 100
MAX_TEXT = 1000


class ValueType(NamedTuple):
    """What an option may hold. `parse` takes it from Python, JSON or TOML, or typed as text."""

    parse: Callable[[Any], Any]
    """Returns the checked form, which it also accepts. A bad value is a Value- or TypeError."""
    expected: str
    """Completes the error message "NAME must be ..."."""
    schema: dict[str, Any]
    """Its JSON Schema, which also decides what kind of flag the command line gets."""


def _require(condition: object) -> None:
    if not condition:
        raise ValueError


def _text(value: object) -> str:
    if not isinstance(value, str):
        raise TypeError
    return value


def _finite(value: Any) -> float:
    if type(value) is not float:  # the check for Real is slow
        _require(isinstance(value, str | Real) and not isinstance(value, bool))
    _require(math.isfinite(number := float(value)))
    return number


_TRUTHS = dict.fromkeys(("true", "1", "yes", "on", "t", "y"), True) | dict.fromkeys(
    ("false", "0", "no", "off", "f", "n"), False
)


def _flag(value: object) -> bool:
    _require((word := str(value).lower()) in _TRUTHS)
    return _TRUTHS[word]


def _as_list(value: Any) -> list[Any]:
    """One value, or any collection of them: a set, an array or a data frame's column."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    _require(not isinstance(value, Mapping | bytes))
    return [value] if isinstance(value, str) or not isinstance(value, Iterable) else list(value)


def _names(value: object) -> tuple[str, ...]:
    _require(len(names := _as_list(value)) <= MAX_NAMES)
    return tuple(map(_text, names))


def _categories(value: object) -> tuple[str, ...]:
    _require(len(names := _as_list(value)) <= MAX_NAMES)
    return parse_categories(names)


def _item_ids(value: object) -> list[str]:
    if len(ids := _as_list(value)) > MAX_IDS:
        raise QueryError(f"a query may list at most {MAX_IDS} items")
    return list(dict.fromkeys(parse_ids(ids, "item")))


def _range(low: float, high: float) -> tuple[str, dict[str, float]]:
    """A range in words, and in JSON Schema."""
    if high == math.inf:
        return f"from {low} up", {"minimum": low}
    return f"from {low} to {high}", {"minimum": low, "maximum": high}


def whole_number(low: int, high: float = math.inf) -> ValueType:
    def parse(value: Any) -> int:
        if type(value) is not int:
            _require(_finite(value).is_integer())
            value = int(float(value))
        if not low <= value <= high:
            raise ValueError
        return int(value)

    words, bounds = _range(low, high)
    return ValueType(parse, f"a whole number {words}", {"type": "integer", **bounds})


def number(low: float, high: float = math.inf, noun: str = "a number") -> ValueType:
    def parse(value: object) -> float:
        _require(low <= (found := _finite(value)) <= high)
        return found

    words, bounds = _range(low, high)
    return ValueType(parse, f"{noun} {words}", {"type": "number", **bounds})


def one_of(*words: str) -> ValueType:
    def parse(value: object) -> str:
        _require((word := _text(value)) in words)
        return word

    return ValueType(parse, " or ".join(map(repr, words)), {"type": "string", "enum": [*words]})


def mapping(
    values: ValueType,
    example: dict[str, Any],
    key: Callable[[Any], str] = _text,
    most: int = MAX_NAMES,
) -> ValueType:
    """Names with a value each. In a URL it is a JSON object, and as a flag NAME=VALUE."""

    def parse(value: Any) -> dict[str, Any]:
        pairs = json.loads(value) if isinstance(value, str) else value
        _require(type(pairs) is dict or isinstance(pairs, Mapping))  # the second check is slow
        if len(pairs) > most:
            raise QueryError(f"it may hold at most {most} entries, not {len(pairs)}")
        return {key(name): values.parse(each) for name, each in pairs.items()}

    expected = f"a JSON object such as {json.dumps(example)}, with {values.expected} for each name"
    schema = {"type": "object", "additionalProperties": values.schema, "examples": [example]}
    return ValueType(parse, expected, schema)


def _expression(value: object) -> str:
    return expressions.parse(_text(value)).text


def _filter(value: object) -> str:
    """A blank one lifts a pipeline's."""
    return _expression(value) if _text(value).strip() else ""


def _short_text(value: object) -> str:
    _require(len(text := _text(value)) <= MAX_TEXT)
    return text.encode().decode()  # which fails on a lone surrogate


def _scalar(value: object) -> str | int | float:
    if isinstance(value, int):
        _require(math.isfinite(value))
        return value
    if isinstance(value, date):
        return value.isoformat()
    return _short_text(value) if isinstance(value, str) else _finite(value)


def _variable(value: Any) -> Any:
    value = value.tolist() if hasattr(value, "tolist") else value
    if not isinstance(value, list | tuple | set | frozenset | range):
        return None if value is None else _scalar(value)
    _require(len(value) <= MAX_NAMES)
    return tuple(map(_scalar, value))


def _pins(value: object) -> dict[str, int]:
    pins: dict[str, int] = _PLACES.parse(value)
    if len(set(pins.values())) < len(pins):
        raise QueryError("two items have the same position")
    return pins


def _fields(value: object) -> tuple[str, ...]:
    _require(len(names := _as_list(value)) <= MAX_FIELDS)
    return tuple(map(_short_text, names))


def one_id(role: str) -> ValueType:
    return ValueType(lambda value: parse_id(value, role), "an id", _ID)


def id_column(role: str) -> ValueType:
    """A batch's ids. Arrays stay as they are, for `Ids.parse` to check in bulk."""

    def parse(value: Any) -> Any:
        if isinstance(value, str | bytes | Mapping) or not isinstance(value, Iterable):
            raise EventError(f"expected a list of {role}s, not a single {role}")
        return value if hasattr(value, "__array__") else list(value)

    return ValueType(parse, "a list of ids", {"type": "array", "items": _ID})


def _weight(value: object) -> float:
    _require(0 < (found := _finite(value)) <= MAX_WEIGHT)
    return found


_ID = {"type": ["string", "integer"], "examples": ["42"]}
_TEXTS = {"type": "array", "items": {"type": "string"}, "maxItems": MAX_NAMES}

TEXT = ValueType(_text, "text", {"type": "string"})
FLAG = ValueType(_flag, "true or false", {"type": "boolean"})
NUMBER = ValueType(_finite, "a number", {"type": "number"})
WEIGHT = ValueType(
    _weight,
    f"a number above 0 and up to {MAX_WEIGHT}",
    {"type": "number", "exclusiveMinimum": 0, "maximum": MAX_WEIGHT},
)
SECONDS = number(0, noun="a number of seconds")
NAMES = ValueType(_names, f"a name or a list of up to {MAX_NAMES}", _TEXTS)
CATEGORY_NAMES = NAMES._replace(parse=_categories)
ITEM_IDS = ValueType(_item_ids, "an id or a list of ids", {"type": "array", "items": _ID})
SHORT_TEXT = ValueType(_short_text, f"text of up to {MAX_TEXT} characters", TEXT.schema)
FIELD_NAMES = ValueType(
    _fields, f"a name or a list of up to {MAX_FIELDS}", _TEXTS | {"maxItems": MAX_FIELDS}
)
EXPRESSION = ValueType(_filter, "an expression such as 'stock > 0'", TEXT.schema)
VARIABLES = mapping(
    ValueType(
        _variable,
        f"a number, a text of up to {MAX_TEXT} characters or a list of up to {MAX_NAMES}",
        {"type": ["string", "number", "boolean", "array", "null"]},
    ),
    {"limit": 50},
)
BOOSTS = mapping(number(1 / MAX_WEIGHT, MAX_WEIGHT), {"price < 20": 1.5}, _expression, MAX_BOOSTS)
_PLACES = mapping(whole_number(1, MAX_N), {"318": 1}, lambda id: parse_id(id, "item"))
PINS = _PLACES._replace(parse=_pins)
CAPS = mapping(whole_number(1, MAX_N), {"brand": 2}, most=MAX_CAPS)
# A pipeline needs a selector, so an empty list names none and leaves the default.
SELECTORS = NAMES._replace(parse=lambda value: _names(value) or None)
# A URL or a flag cannot hold an empty list.
RERANKERS = NAMES._replace(parse=lambda value: tuple(n for n in _names(value) if n != "none"))
