"""The bodies of the HTTP replies, and for each query how its answer is put into one."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from operator import attrgetter, itemgetter
from typing import Any, NamedTuple

from streamrec import query
from streamrec.catalog import Record
from streamrec.notebook import ResultList
from streamrec.query.request import Query, Request
from streamrec.reports import Report
from streamrec.results import (
    Audience,
    Description,
    Interaction,
    Neighborhood,
    Prediction,
    Rated,
    Reason,
    Recommendations,
    Users,
)


@dataclass(slots=True, kw_only=True)
class Timed:
    stale: bool = False
    """True if the answer may miss events that were appended before the query began."""
    lag: int = 0
    """How many log entries a stale answer is behind."""


@dataclass(slots=True)
class History(Timed):
    user: str
    ratings: list[Rated]
    """Newest first."""
    total: int
    """How many the user has, whatever `n` was."""


@dataclass(slots=True)
class Interactions(Timed):
    user: str
    interactions: list[Interaction]
    """Newest first."""
    total: int
    """How many the user has, whatever `n` was."""


@dataclass(slots=True)
class CatalogEntry(Timed):
    record: Record | None


@dataclass(slots=True)
class Categories(Timed):
    categories: dict[str, int]
    """How many items each holds."""


@dataclass
class RatingColumn:
    rating: list[float]


@dataclass
class RecommendationColumns:
    user: list[str]
    item: list[str]
    score: list[float]
    source: list[str]
    pipeline: list[str] | None = field(default=None, kw_only=True)
    """Only under an experiment, like `id`: each row's variant."""
    id: list[str] | None = field(default=None, kw_only=True)


@dataclass
class ExplainedColumns(RecommendationColumns):
    because: list[list[Reason]]


@dataclass
class ColumnsWithFields(RecommendationColumns):
    fields: list[dict[str, Any]]


@dataclass
class ExplainedColumnsWithFields(ExplainedColumns):
    fields: list[dict[str, Any]]


@dataclass
class NeighborColumns:
    id: list[str]
    neighbor: list[str]
    similarity: list[float]
    support: list[int]


@dataclass
class NeighborColumnsWithFields(NeighborColumns):
    fields: list[dict[str, Any]]


@dataclass(slots=True, kw_only=True)
class Many(Timed):
    note: str | None = None
    """Names any option that was given, but cannot change this answer."""


@dataclass(slots=True)
class ManyPredictions(Many):
    columns: RatingColumn


@dataclass(slots=True)
class ManyRecommendations(Many):
    columns: (
        ExplainedColumnsWithFields | ExplainedColumns | ColumnsWithFields | RecommendationColumns
    )


@dataclass(slots=True)
class ManyNeighbors(Many):
    columns: NeighborColumnsWithFields | NeighborColumns


@dataclass(slots=True)
class Receipt:
    accepted: int
    position: str
    """Give it to a query as `after`, and the answer reflects these events."""


@dataclass(slots=True)
class Overview:
    pipelines: dict[str, dict[str, Any]]
    """What each configured pipeline sets."""
    users: list[str]
    """A few users to try."""
    experiments: dict[str, dict[str, float]] = field(default_factory=dict)
    """Each running experiment's variants and their shares."""
    catalog_only: bool = False
    """Whether lists hold only items that have a catalog record."""


@dataclass(slots=True)
class Access:
    read_only: bool


@dataclass(slots=True)
class Health:
    status: str
    worker: str
    store: str
    """A hash of the log's name."""


@dataclass(slots=True)
class Readiness:
    status: str


@dataclass(slots=True)
class Error:
    error: str
    type: str
    """The exception that `Client` raises for it."""


class ReplyForm(NamedTuple):
    """How a query's answer travels. By default the answer is the body."""

    kind: type
    body: Callable[[Any, Request], Any] = lambda answer, asked: answer
    """The server's step: from the engine's answer to an instance of `kind`."""
    answer: Callable[[Any], Any] = lambda body: body
    """The client's step back. For a batch it gets the columns of all parts, as arrays."""


def _history(ratings: list[Rated], asked: Request) -> History:
    return History(asked["user"], ratings[: asked["n"]], len(ratings))


def _interactions(rows: list[Interaction], asked: Request) -> Interactions:
    return Interactions(asked["user"], rows[: asked.values.get("n")], len(rows))


def _recommendations(columns: Mapping[str, Any], asked: Request) -> ManyRecommendations:
    kind: type = ExplainedColumns if "because" in columns else RecommendationColumns
    if "fields" in columns:
        kind = ExplainedColumnsWithFields if "because" in columns else ColumnsWithFields
    return ManyRecommendations(kind(**_as_lists(columns)), note=asked.note())


def _predictions(ratings: Any, asked: Request) -> ManyPredictions:
    return ManyPredictions(RatingColumn(ratings.tolist()), note=asked.note())


def _neighbors(columns: Mapping[str, Any], asked: Request) -> ManyNeighbors:
    kind = NeighborColumnsWithFields if "fields" in columns else NeighborColumns
    return ManyNeighbors(kind(**_as_lists(columns)), note=asked.note())


def _as_lists(columns: Mapping[str, Any]) -> dict[str, list[Any]]:
    return {name: column.tolist() for name, column in columns.items()}


REPLIES: dict[Query, ReplyForm] = {
    query.RECOMMEND: ReplyForm(Recommendations),
    query.TRENDING: ReplyForm(Recommendations),
    query.SIMILAR: ReplyForm(Neighborhood),
    query.PREDICT: ReplyForm(Prediction),
    query.DESCRIBE: ReplyForm(Description),
    query.HISTORY: ReplyForm(History, _history, lambda body: ResultList(body.ratings)),
    query.INTERACTIONS: ReplyForm(
        Interactions, _interactions, lambda body: ResultList(body.interactions)
    ),
    query.RECORD: ReplyForm(
        CatalogEntry, lambda record, _: CatalogEntry(record), attrgetter("record")
    ),
    query.CATEGORIES: ReplyForm(
        Categories, lambda sizes, _: Categories(sizes), attrgetter("categories")
    ),
    query.SEARCH: ReplyForm(Recommendations),
    query.AUDIENCE: ReplyForm(Audience),
    query.USERS: ReplyForm(Users),
    query.REPORT: ReplyForm(Report),
    query.RECOMMEND_MANY: ReplyForm(ManyRecommendations, _recommendations),
    query.PREDICT_MANY: ReplyForm(ManyPredictions, _predictions, itemgetter("rating")),
    query.SIMILAR_MANY: ReplyForm(ManyNeighbors, _neighbors),
}
