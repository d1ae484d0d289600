"""The parameters of each route. The engine checks ids, `n` and components, as it does in Python."""

import json
from collections.abc import Mapping
from typing import Annotated, Any, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    FiniteFloat,
    ValidationError,
    WithJsonSchema,
)

from streamrec.catalog import Subject
from streamrec.errors import QueryError, unknown
from streamrec.settings import By, PipelineSpec, Shaping

MAX_EVENTS = 10_000
# A longer list takes long enough to hold up the quick queries.
_SHORT_LIST = 200
_OPTIONS = frozenset(Shaping.__annotations__)
_COMPONENTS = frozenset(PipelineSpec.model_fields)


def _from_json(value: object) -> object:
    try:
        return json.loads(value) if isinstance(value, str) else value
    except (ValueError, RecursionError):
        raise ValueError('give a JSON object, as in {"trending": 0.3}') from None


def _listed(value: object) -> object:
    return value if isinstance(value, list) else [value]


def _range(low: int, high: int) -> Any:
    """For the OpenAPI document alone, as the engine has the better message."""
    return Field(json_schema_extra={"minimum": low, "maximum": high})


Id = Annotated[Any, WithJsonSchema({"type": ["string", "integer"], "examples": ["42"]})]
Ids = Annotated[list[Id], BeforeValidator(_listed)]
Names = Annotated[list[str], Field(max_length=1000, fail_fast=True), BeforeValidator(_listed)]
Numbers = Annotated[
    Any,
    BeforeValidator(_from_json),
    WithJsonSchema({"type": "object", "additionalProperties": {"type": "number"}}),
]
Count = Annotated[int, _range(1, 10_000)]
Seconds = Annotated[FiniteFloat, Field(ge=0)]
_ENTRY = "[0-9]{1,20}-[0-9]{1,20}"
Position = Annotated[str, Field(pattern=f"^{_ENTRY}(,{_ENTRY})*$")]


class Asked(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True)

    @classmethod
    def parse(cls, given: object) -> Self:
        if not isinstance(given, dict):
            raise QueryError("the body must be a JSON object")
        # A misspelt name is also a missing one, and the spelling is the cause.
        for name in given:
            if name not in cls.__pydantic_fields__:
                raise QueryError(unknown("parameter", name[:100], cls.model_fields))
        try:
            return cls.model_validate(given)
        except ValidationError as error:
            raise QueryError(_explain(error.errors()[0])) from None

    def options(self) -> dict[str, Any]:
        """The keywords to pass on to the engine."""
        return {name: getattr(self, name) for name in self.model_fields_set & _OPTIONS}

    def components(self) -> list[str]:
        """Which parts of its pipeline the request swaps."""
        return [name for name in self.model_fields_set & _COMPONENTS if getattr(self, name)]

    def depth(self) -> int:
        """How far down a list it looks."""
        return 0

    def rows(self) -> int:
        """How many rows a batch may have."""
        return 0

    def is_heavy(self) -> bool:
        return self.depth() > _SHORT_LIST or bool(self.rows() or self.components())


class Timing(Asked):
    fresh: bool = False
    """Answer exactly, from every event that was appended before the request."""
    after: Position | None = None
    """Answer exactly, once this position of the log is applied: what POST /v1/events gave."""
    wait: Seconds | None = None
    """How many seconds `fresh` and `after` may wait. Past that, the answer is stale."""


class Chosen(Timing):
    pipeline: str | None = None
    """A configured pipeline. The other choices swap its parts."""
    similarity: str | None = None
    selector: Names | None = None
    """Several selectors form a chain."""
    combiner: str | None = None
    by: By | None = None
    history: int | None = None
    """How many of the user's latest items count."""
    model: str | None = None
    blend: Numbers = None
    """Models to mix in, and their weights."""
    fallback: str | None = None
    reranker: Names | None = None


class Narrowed(Chosen):
    n: Count = 10
    offset: Annotated[int, _range(0, 10_000)] | None = None
    """How many of the best to skip, for a later page."""
    categories: Names | None = None
    """Only items in one of these categories, or below one."""
    exclude_categories: Names | None = None
    candidates: Ids | None = None
    """Rank only these."""
    exclude: Ids | None = None

    def depth(self) -> int:
        return self.n + (self.offset or 0)


class Shaped(Narrowed):
    keep_seen: bool | None = None
    """Also list what the user has rated or acted on."""
    diversity: Annotated[float, _range(0, 1)] | None = None
    """How much an item loses for being like one that is listed before it."""
    explain: bool | None = None
    """Give each result the parts of its score, as `because`."""


class Reusing(Narrowed):
    max_staleness: Seconds | None = None
    """How many seconds old a reused neighbour list may be."""


class Recommend(Shaped, Reusing):
    user: Id = None
    item: Ids | None = None
    """In place of `user`: what a guest likes, such as a basket."""


class Similar(Reusing):
    id: Id


class Predict(Chosen):
    user: Id
    item: Id
    explain: bool = False


class History(Timing):
    user: Id
    n: Annotated[int, Field(ge=1)] | None = None
    """Only the newest n."""


class Describe(Timing):
    model: str
    """A model, or the name of a pipeline that has one."""
    n: Count = 50
    item: Id = None
    """Only the rows about this item."""
    contains: str | None = None
    """Only the rows that hold this text."""
    at_least: Annotated[dict[str, FiniteFloat] | None, BeforeValidator(_from_json)] = None
    """Only the rows whose named columns are at least so high."""

    def components(self) -> list[str]:
        return []

    def depth(self) -> int:
        return self.n

    def is_heavy(self) -> bool:
        return True


class Lookup(Timing):
    id: Id
    of: Subject = "item"


class Survey(Asked):
    """What looks over much, whatever it returns."""

    def is_heavy(self) -> bool:
        return True


class Latest(Survey):
    n: Annotated[int, Field(ge=1, le=1000)] = 20


class PredictMany(Chosen):
    users: Ids
    items: Ids
    """One for each user."""

    def rows(self) -> int:
        return len(self.users)


class RecommendMany(Shaped):
    users: Ids

    def rows(self) -> int:
        return len(self.users) * self.depth()


class SimilarMany(Chosen):
    ids: Ids
    n: Count = 100

    def depth(self) -> int:
        return self.n

    def rows(self) -> int:
        return len(self.ids) * self.n


class Events(Asked):
    """The body is the events themselves, which the log's own parser checks."""

    events: list[Any]

    @classmethod
    def parse(cls, given: object) -> Self:
        events = given if isinstance(given, list) else [given]
        if not 1 <= len(events) <= MAX_EVENTS:
            raise QueryError(f"send from 1 to {MAX_EVENTS} events at once, not {len(events)}")
        if not all(isinstance(event, dict) for event in events):
            raise QueryError("the body must be one event, as a JSON object, or a list of them")
        return cls(events=events)


def _explain(fault: Mapping[str, Any]) -> str:
    name = fault["loc"][0]
    if fault["type"] == "missing":
        return f"parameter {name} is missing"
    if fault["type"] == "string_pattern_mismatch":
        return f"invalid parameter {name}: give a position, as in 1700000000000-0"
    reason = fault["msg"].removeprefix("Value error, ")
    return f"invalid parameter {name}: {reason[0].lower()}{reason[1:]}"
