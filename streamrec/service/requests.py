"""The parameters of each route. The engine checks ids, `n` and components, as it does in Python."""

import json
from typing import Annotated, Any, cast

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, FiniteFloat

from streamrec.settings import Choices, PipelineSpec

Seconds = Annotated[FiniteFloat, Field(ge=0)]


def _from_json(value: object) -> object:
    try:
        return json.loads(value) if isinstance(value, str) else value
    except (ValueError, RecursionError):
        raise ValueError('give a JSON object, as in {"trending": 0.3}') from None


class Timing(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    fresh: bool = False
    """Answer exactly, from every event that was appended before the request."""
    wait: Seconds | None = None
    """How long a fresh request may wait for the worker to catch up."""


class Chosen(Timing, PipelineSpec):
    model_config = ConfigDict(defer_build=False)  # or the first request would have to build it

    pipeline: str | None = None
    blend: Annotated[Any, BeforeValidator(_from_json)] = None

    def choices(self) -> Choices:
        given = self.model_fields_set & Choices.__optional_keys__
        return cast(Choices, {name: getattr(self, name) for name in given})


class Listing(Chosen):
    n: int = 10
    max_staleness: Seconds | None = None


class Recommend(Listing):
    user: str


class Similar(Listing):
    id: str


class Predict(Chosen):
    user: str
    item: str


class History(Timing):
    user: str


class PredictMany(Chosen):
    users: list[Any]
    items: list[Any]


class RecommendMany(Chosen):
    users: list[Any]
    n: int = 10


class SimilarMany(Chosen):
    ids: list[Any]
    n: int = 100


NAMES = frozenset(
    name
    for model in (Recommend, Similar, Predict, PredictMany, SimilarMany)
    for name in model.model_fields
)
