"""The options that several queries share, and that a pipeline may hold.

A new filter is one entry in `FILTERS`, and its effect in `engine/query/filters.py`.
"""

import reprlib
from typing import Any, NamedTuple

from streamrec.errors import QueryError, StreamrecError
from streamrec.query.values import (
    BOOSTS,
    CAPS,
    CATEGORY_NAMES,
    EXPRESSION,
    FIELD_NAMES,
    FLAG,
    ITEM_IDS,
    MAX_HISTORY,
    MAX_N,
    NAMES,
    PINS,
    RERANKERS,
    SECONDS,
    SELECTORS,
    TEXT,
    VARIABLES,
    WEIGHT,
    ValueType,
    mapping,
    number,
    one_of,
    whole_number,
)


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
