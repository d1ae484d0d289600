"""The parameters of the HTTP routes: a query's own options, and those that only HTTP has."""

import re
from collections.abc import Mapping
from typing import Any

from streamrec import query
from streamrec.errors import QueryError, unknown
from streamrec.query import options
from streamrec.query.options import Option
from streamrec.query.request import Query, Request
from streamrec.query.values import FLAG, SECONDS, ValueType, whole_number
from streamrec.settings import PipelineSpec

MAX_EVENTS = 10_000
ABOUT_ALL_USERS = query.AUDIENCE.name, query.USERS.name
_ALWAYS_HEAVY = query.DESCRIBE.name, query.REPORT.name, *ABOUT_ALL_USERS
# A longer list takes long enough to hold up the quick queries.
_SHORT_LIST, _SHORT_WORKED_LIST = 200, 30
_FEW = {"boost": 4, "max_per": 4, "candidates": 10_000, "exclude": 10_000, "items": 1000}
# Other `events` need statistics of their own, as another similarity does.
_PARTS = {option.name for option in (*options.COMPONENTS, options.RERANKER, options.EVENTS)}
_ENTRY = "[0-9]{1,20}-[0-9]{1,20}"
_POSITION = f"^{_ENTRY}(,{_ENTRY})*$"


def _position(value: Any) -> str:
    if not re.fullmatch(_POSITION, value):
        raise ValueError
    return str(value)


FRESHNESS = (
    Option(
        "fresh", FLAG, "Answer exactly, from every event that was appended before.", default=False
    ),
    Option(
        "after",
        ValueType(
            _position, "a position, as in 1700000000000-0", {"type": "string", "pattern": _POSITION}
        ),
        "Answer exactly, once this position of the log is applied: what POST /v1/events gave.",
    ),
    Option("wait", SECONDS, "How long `fresh` and `after` may wait. Then the answer is stale."),
)
# The reply says how many there are in all, so the engine gives them all.
_NEWEST = Option("n", whole_number(1), "Only the newest n.")
_ONLY_HTTP = {query.HISTORY: [_NEWEST], query.INTERACTIONS: [_NEWEST]}
_NO_RANKINGS = query.HISTORY.name, query.INTERACTIONS.name, "rejected"

EVENTS = Query("events", "The body is the events themselves, which the log's parser checks.")
IDEMPOTENCY_KEY = "idempotency-key"
"""The header whose value a request for `EVENTS` holds under this name."""


def _object(value: object) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise TypeError
    return value


OBJECT = ValueType(_object, "a JSON object", {"type": "object"})
WAIT = Option("wait", SECONDS, "How long the worker may take to catch up with the log first.")


def over_http(kind: Query) -> Query:
    """The query, with the further parameters that its route takes."""
    return kind.extended(kind.name, *_ONLY_HTTP.get(kind, ()), *FRESHNESS)


def parse(kind: Query, given: object) -> Request:
    """Check a JSON body, or a URL's parameters."""
    if kind is EVENTS:
        return Request(EVENTS, {"events": _events(given)})
    if not isinstance(given, dict):
        raise QueryError("the body must be a JSON object")
    named: dict[str, Any] = {kind.aliases.get(name) or name: value for name, value in given.items()}
    if len(named) < len(given):
        alias = next(name for name in given if kind.aliases.get(name) in given)
        raise QueryError(f"give {alias} or {kind.aliases[alias]}, not both")
    # A misspelt name is also a missing one, and the spelling is the cause.
    for name in named:
        if name not in kind.options:
            raise QueryError(unknown("parameter", name[:100], kind.options))
    for name in kind.required:
        if name not in named:
            raise QueryError(f"parameter {name} is missing")
        if name in kind.batch and not isinstance(named[name], list):
            named[name] = [named[name]]
    return kind.request(named)


def _events(given: object) -> list[Any]:
    events = given if isinstance(given, list) else [given]
    if not 1 <= len(events) <= MAX_EVENTS:
        raise QueryError(f"send from 1 to {MAX_EVENTS} events at once, not {len(events)}")
    if not all(isinstance(event, dict) for event in events):
        raise QueryError("the body must be one event, as a JSON object, or a list of them")
    return events


# What a request will cost, for a key's limits and the choice of executor


def with_page(asked: Request, pipelines: Mapping[str, PipelineSpec]) -> Request:
    """With the `n` and `offset` that its pipeline implies."""
    if spec := pipelines.get(asked.pipeline or ""):
        page = {"n": spec.n, "offset": spec.offset}
        return asked.with_defaults({name: size for name, size in page.items() if size})
    return asked


def swapped_parts(asked: Request) -> list[str]:
    """Which components of its pipeline the request replaces."""
    if asked.pipeline is None:
        return []
    return [name for name, value in asked.values.items() if name in _PARTS and value != {}]


def depth(asked: Request) -> int:
    """How far down a ranking it looks."""
    return 0 if asked.query.name in _NO_RANKINGS else asked.depth()


def rows(asked: Request) -> int:
    """How many rows a batch's answer may have."""
    batch = asked.query.batch
    return len(asked[batch[0]]) * max(asked.depth(), 1) if batch else 0


def is_heavy(asked: Request) -> bool:
    values = asked.values
    if asked.query.batch or asked.query.name in _ALWAYS_HEAVY or swapped_parts(asked):
        return True
    has_work_per_item = values.get("explain") or values.get("diversity")
    if depth(asked) > (_SHORT_WORKED_LIST if has_work_per_item else _SHORT_LIST):
        return True
    return any(len(values[name]) > _FEW[name] for name in values.keys() & _FEW)
