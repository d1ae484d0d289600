"""Every query and every option of one, each declared once.

The checks in `Recommender` and `Client`, the HTTP routes, the OpenAPI document, the command
line's flags and the keys of a pipeline in `streamrec.toml` are all made from the tables here.
A new filter is one entry in `FILTERS`, and its effect in `engine/query/filters.py`.

This module uses only the standard library, because `streamrec --help` imports it.
"""

import json
import math
import reprlib
from collections.abc import Callable, Iterable, Mapping
from datetime import date
from numbers import Real
from typing import Any, NamedTuple

from streamrec import expressions
from streamrec.catalog import parse_categories
from streamrec.errors import EventError, QueryError, StreamrecError, unknown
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

# Types of value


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

# Options


class Option(NamedTuple):
    name: str
    """The same in Python, HTTP and `streamrec.toml`, and with dashes on the command line."""
    type: ValueType
    help: str
    metavar: str | None = None
    default: Any = None
    required: bool = False
    alias: str | None = None
    """The singular, for a URL or a flag that is repeated to give a list."""

    def parse(self, value: object) -> Any:
        try:
            return self.type.parse(value)
        except StreamrecError as error:
            if self.required:
                raise
            raise QueryError(f"invalid {self.name}: {error}") from None
        except (ValueError, TypeError, OverflowError, RecursionError):
            message = f"{self.name} must be {self.type.expected}, not {reprlib.repr(value)}"
            raise QueryError(message) from None


PIPELINE = Option("pipeline", TEXT, "Start from this configured pipeline.", "NAME")
COMPONENTS = (
    Option("similarity", TEXT, "How alike two are, such as pearson:shrink=25.", "SPEC"),
    Option("selector", SELECTORS, "Which neighbours to keep, such as top-k:k=30.", "SPEC"),
    Option("combiner", TEXT, "How neighbours give a score, such as mean-centered.", "SPEC"),
    Option("by", one_of("item", "user"), "What to compare.", "item|user"),
    Option(
        "history",
        whole_number(1, MAX_HISTORY),
        "How many of the user's latest ratings count.",
        "COUNT",
    ),
    Option("model", TEXT, "Answer with a model, such as popular.", "SPEC"),
    Option("blend", mapping(WEIGHT, {"trending": 3}), "Models to mix in, or none.", "SPEC=WEIGHT"),
    Option("fallback", TEXT, "What answers without evidence.", "SPEC"),
)
RERANKER = Option("reranker", RERANKERS, "What reorders the list, or none.", "SPEC")
CHOICES = (PIPELINE, *COMPONENTS)
"""Which components answer: a named pipeline, and parts to swap in it."""
_CHOICE_NAMES = frozenset(option.name for option in (*CHOICES, RERANKER))

N = Option("n", whole_number(1, MAX_N), "List at most this many.", "COUNT", default=10)
OFFSET = Option("offset", whole_number(0, MAX_N), "Skip so many of the best.", "COUNT", default=0)

FILTERS = (
    Option(
        "categories", CATEGORY_NAMES, "Only from these, or below them.", "NAME", alias="category"
    ),
    Option("exclude_categories", CATEGORY_NAMES, "None from these, or below them.", "NAME"),
    Option("candidates", ITEM_IDS, "Rank only these.", "ID"),
    Option("exclude", ITEM_IDS, "Never list these.", "ID", default=()),
    Option("filter", EXPRESSION, "Only items that pass, as in 'stock > 0'.", "EXPRESSION"),
    Option("vars", VARIABLES, "Values for the variables in expressions.", "NAME=VALUE"),
)
"""Which items a list may hold."""

FIELDS = Option("fields", FIELD_NAMES, "Add these attributes to each result.", "NAME")
KEEP_SEEN = Option("keep_seen", FLAG, "Also list what has been rated or acted on.", default=False)
EVENTS = Option("events", NAMES, "Only these types of event count, such as purchase.", "TYPE")
EXCLUDE_SEEN = Option("exclude_seen", NAMES, "Only these types make an item seen.", "TYPE")
EXPLAIN = Option("explain", FLAG, "Give the parts of each score, as `because`.", default=False)
SHAPING = (
    Option("boost", BOOSTS, "Multiply the scores of the items that pass.", "EXPRESSION=FACTOR"),
    Option("pin", PINS, "Put an item at a position, from 1.", "ID=POSITION"),
    Option("max_per", CAPS, "At most so many for each value of an attribute.", "NAME=COUNT"),
)
"""What shapes a list of items, be it of recommendations or of neighbours."""

RANKING = (
    KEEP_SEEN,
    EXCLUDE_SEEN,
    *SHAPING,
    Option(
        "explore",
        number(0, 1),
        "From 0 to 1: the share of places for little-known items.",
        "SHARE",
        default=0.0,
    ),
    Option(
        "diversity",
        number(0, 1),
        "From 0 to 1: how much to lower items like those above.",
        "SHARE",
        default=0.0,
    ),
    EXPLAIN,
)
"""How a list of recommendations is ranked."""

LIST_OPTIONS = (OFFSET, *FILTERS, *RANKING, FIELDS, EVENTS)
PIPELINE_KEYS = (*COMPONENTS, RERANKER, N, *LIST_OPTIONS)
"""What a pipeline may hold: its components, and a default for each option of a list."""

MAX_STALENESS = Option(
    "max_staleness", SECONDS, "How many seconds old a cached neighbour list may be.", "SECONDS"
)

# Queries


class Query:
    """A kind of request: the method of `Recommender` and `Client`, and the route `/v1/NAME`."""

    def __init__(
        self,
        name: str,
        summary: str,
        *options: Option,
        pipeline: str = "recommend",
        unused: tuple[str, ...] = (),
        not_inherited: tuple[str, ...] = (),
        check: Callable[[Mapping[str, Any]], None] | None = None,
    ) -> None:
        """`pipeline` answers unless a request names another, if this query takes one at all.

        `unused` are options that it takes, so that one set of options suits several queries, but
        that cannot change its answer. The answer's `note` says so.
        `not_inherited` are options for which it ignores a pipeline's default.
        `check` refuses options that are each valid but do not go together.
        """
        self.name, self.summary, self.unused, self._check = name, summary, unused, check
        self.options = {option.name: option for option in options}
        self.not_inherited = not_inherited
        self.pipeline = pipeline if PIPELINE.name in self.options else None
        self.aliases = {option.alias: option.name for option in options if option.alias}
        self.required = tuple(option.name for option in options if option.required)
        self.batch = tuple(o.name for o in options if o.required and _is_list(o))
        """The columns of ids that it answers row by row, if it is a batch query."""

    def extended(self, name: str, *more: Option) -> "Query":
        """A query like this one, which also takes `more`."""
        return Query(
            name,
            self.summary,
            *self.options.values(),
            *more,
            pipeline=self.pipeline or "",
            unused=self.unused,
            not_inherited=self.not_inherited,
            check=self._check,
        )

    def request(
        self, given: Mapping[str, Any], checked: Mapping[str, Any] | None = None
    ) -> "Request":
        """Check what a caller gave. An option that is None counts as left out.

        `checked` holds further options, which need no second check.
        """
        values, options = dict(checked or ()), self.options
        for name, value in given.items():
            if name not in options:
                raise QueryError(unknown("option", name, options))
            option = options[name]
            if value is None and not option.required:
                continue
            if (parsed := option.parse(value)) is not None:
                values[name] = parsed
        if self._check:
            self._check(values)
        return Request(self, values)


class Request:
    """One query with its checked options. `values` holds only those that were given."""

    __slots__ = ("query", "values")

    def __init__(self, query: Query, values: dict[str, Any]) -> None:
        self.query, self.values = query, values

    def __getitem__(self, name: str) -> Any:
        """An option's value, or else its default."""
        return self.values[name] if name in self.values else self.query.options[name].default

    @property
    def pipeline(self) -> str | None:
        """The name of the pipeline that answers; None if its query takes none."""
        return self.values.get(PIPELINE.name, self.query.pipeline)

    def choices(self) -> dict[str, Any]:
        """The pipeline that it names, and the parts that it swaps in."""
        return {name: value for name, value in self.values.items() if name in _CHOICE_NAMES}

    def replace(self, **values: Any) -> "Request":
        return Request(self.query, self.values | values)

    def narrowing(self) -> "Request":
        """With filters and caps that narrow its pipeline's, where they would replace them."""
        return self if _RESTRICTIONS.isdisjoint(self.values) else self.replace(narrows=True)

    def with_defaults(self, defaults: Mapping[str, Any]) -> "Request":
        """With those of a pipeline's defaults that this query takes and does not give itself.

        Each of `vars` is a default of its own, and `keep_seen` replaces an `exclude_seen`.
        """
        taken = {name: defaults[name] for name in defaults if name in self.query.options}
        for name in self.query.not_inherited:
            taken.pop(name, None)
        if self.values.get(KEEP_SEEN.name):
            taken.pop(EXCLUDE_SEEN.name, None)
        values = taken | self.values
        if "vars" in taken:
            values["vars"] = taken["vars"] | values["vars"]
        if "narrows" in values:
            for name in _RESTRICTIONS & taken.keys() & self.values.keys():
                values |= _both(name, self.values[name], taken[name])
        return Request(self.query, values)

    def depth(self) -> int:
        """How far down a list it looks; 0 if it gives no list."""
        if "n" not in self.query.options:
            return 0
        return int((self["n"] or 0) + (self.values.get("offset") or 0))

    def note(self, by_model: bool = False) -> str | None:
        """Names the options that were given to no effect, so that none is silently ignored."""
        unused = [name for name in self.query.unused if self.values.get(name)]
        by_model = by_model or "model" in self.values
        if by_model and "history" in self.values and "history" not in unused:
            unused.append("history")
        if not unused:
            return None
        return f"{' and '.join(f'`{name}`' for name in unused)} cannot change this answer"


_RESTRICTIONS = frozenset(option.name for option in FILTERS if option.name != "vars") | {"max_per"}


def _both(name: str, own: Any, default: Any) -> dict[str, Any]:
    """The values under which a list obeys both a request's restriction and its pipeline's."""
    if name == "candidates":
        return {name: sorted(set(own) & set(default))}
    if not own or not default:
        return {name: own or default}
    match name:
        case "filter":
            return {name: f"({own}) and ({default})"}
        case "categories":  # an item may pass each by another of its categories
            return {"pipeline_categories": default}
        case "max_per":
            return {name: own | {key: min(n, own.get(key, n)) for key, n in default.items()}}
        case "exclude" | "exclude_categories":
            return {name: [*own, *default]}
    return {name: default}


def _is_list(option: Option) -> bool:
    return bool(option.type.schema["type"] == "array")


def _user_or_guest(values: Mapping[str, Any]) -> None:
    if "user" not in values and "items" not in values:
        raise QueryError("parameter user is missing; for a guest, give what they like as item")


def _an_item_for_each_user(values: Mapping[str, Any]) -> None:
    users, items = len(values["users"]), len(values["items"])
    if users != items:
        raise QueryError(f"there are {users} users but {items} items")


_USER = Option("user", one_id("user"), "The user's id.", required=True)
_USERS = Option("users", id_column("user"), "The users' ids.", required=True)
_SUBJECT = Option("id", one_id("id"), "An item's id, or a user's.", required=True)
_RECOMMENDING = (N, *LIST_OPTIONS, *CHOICES, RERANKER)
_UNUSED_BY_PREDICT = ("history", "blend")
_UNUSED_BY_SIMILAR = ("combiner", "history", "blend")

RECOMMEND = Query(
    "recommend",
    "The best items for a user, for a guest who likes some items, or for a user with a basket.",
    _USER._replace(required=False),
    Option("items", ITEM_IDS, "A basket or a page: what is liked just now.", "ITEM", alias="item"),
    *_RECOMMENDING,
    MAX_STALENESS,
    check=_user_or_guest,
)
TRENDING = Query(
    "trending",
    "What is rated most just now.",
    # A model answers, so there are no neighbours to choose.
    *(o for o in _RECOMMENDING if o.name not in ("similarity", "selector", "combiner", "by")),
    unused=("history", "keep_seen", "exclude_seen"),
)
SIMILAR = Query(
    "similar",
    "An item's nearest items, or a user's nearest users.",
    _SUBJECT,
    N,
    OFFSET,
    *FILTERS,
    *SHAPING,
    FIELDS,
    EVENTS,
    *CHOICES,
    MAX_STALENESS,
    unused=_UNUSED_BY_SIMILAR,
)
PREDICT = Query(
    "predict",
    "The rating that a user would give an item.",
    _USER,
    Option("item", one_id("item"), "The item's id.", required=True),
    EXPLAIN,
    EVENTS,
    *CHOICES,
    pipeline="predict",
    unused=_UNUSED_BY_PREDICT,
)
DESCRIBE = Query(
    "describe",
    "What a model has learned, as a table.",
    Option("model", TEXT, "A model, or a pipeline that has one.", required=True),
    N._replace(default=50),
    Option("item", one_id("item"), "Only rows about this item.", "ITEM"),
    Option("contains", TEXT, "Only rows that hold this text.", "TEXT"),
    Option(
        "at_least",
        mapping(NUMBER, {"lift": 2}),
        "Only rows whose named columns reach these values.",
        "COLUMN=VALUE",
    ),
)
HISTORY = Query("history", "A user's ratings, likes and behaviour, newest first.", _USER)
INTERACTIONS = Query(
    "interactions", "All that a user did and was shown, with repeats, newest first.", _USER
)
RECORD = Query(
    "record",
    "An item's or a user's entry in the catalog.",
    _SUBJECT,
    Option("of", one_of("item", "user"), "Whose record it is.", default="item"),
)
CATEGORIES = Query("categories", "The items' categories, and how many items each holds.")
SEARCH = Query(
    "search",
    "The catalog's items whose titles hold some words.",
    Option("text", SHORT_TEXT, "The words to look for.", required=True),
    N,
    OFFSET,
    *FILTERS,
    FIELDS,
)
AUDIENCE = Query(
    "audience",
    "The users most likely to want an item.",
    Option("item", one_id("item"), "The item's id.", required=True),
    N._replace(default=100),
    KEEP_SEEN._replace(help="Also list those who have rated or acted on it."),
    EXCLUDE_SEEN,
    EVENTS,
    *(option for option in CHOICES if option.name not in ("blend", "fallback")),
    not_inherited=("n",),  # a widget's length counts items
)
USERS = Query(
    "users",
    "The users who have ratings or behaviour, a page at a time, in the order of their ids.",
    N._replace(default=1000),
    Option("start_after", SHORT_TEXT, "The last id of the page before.", "ID", default=""),
)
REPORT = Query(
    "report",
    "The impressions, clicks, purchases and revenue of each pipeline, or of an experiment's.",
    Option("experiment", SHORT_TEXT, "Compare this experiment's variants.", "NAME"),
)
RECOMMEND_MANY = Query(
    "recommend_many", "The best items for each of many users.", _USERS, *_RECOMMENDING
)
PREDICT_MANY = Query(
    "predict_many",
    "A predicted rating for each user and the item beside it.",
    _USERS,
    Option("items", id_column("item"), "One item for each user.", required=True),
    EVENTS,
    *CHOICES,
    pipeline="predict",
    unused=_UNUSED_BY_PREDICT,
    check=_an_item_for_each_user,
)
SIMILAR_MANY = Query(
    "similar_many",
    "The nearest neighbours of each of many items or users.",
    Option("ids", id_column("id"), "Items' ids, or users'.", required=True),
    N._replace(default=100),
    OFFSET,
    *FILTERS,
    *SHAPING,
    FIELDS,
    EVENTS,
    *CHOICES,
    unused=_UNUSED_BY_SIMILAR,
)

QUERIES = (
    RECOMMEND,
    TRENDING,
    SIMILAR,
    PREDICT,
    DESCRIBE,
    HISTORY,
    INTERACTIONS,
    RECORD,
    CATEGORIES,
    SEARCH,
    AUDIENCE,
    USERS,
    REPORT,
    RECOMMEND_MANY,
    PREDICT_MANY,
    SIMILAR_MANY,
)
"""What every engine and client answers, and the server has a route for."""

PREDICT_DETAILED = PREDICT_MANY.extended("predict_detailed")
AUDIENCE_AMONG = AUDIENCE.extended("audience_among", _USERS)
EVALUATE = Query(
    "evaluate",
    "One row of an evaluation, which sets the length of the lists itself.",
    *CHOICES,
    RERANKER,
    *(option for option in LIST_OPTIONS if option not in (EXPLAIN, FIELDS)),
)
