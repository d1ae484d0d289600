"""The bodies of the replies that have no type among the results."""

from dataclasses import dataclass
from typing import Any

from streamrec.catalog import Record
from streamrec.log.rejected import Rejection
from streamrec.results import Rated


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
class CatalogEntry(Timed):
    record: Record | None


@dataclass(slots=True)
class Categories(Timed):
    categories: dict[str, int]
    """How many items each holds."""


@dataclass(slots=True)
class RatingColumn:
    rating: list[float]


@dataclass(slots=True)
class RecommendationColumns:
    user: list[str]
    item: list[str]
    score: list[float]
    source: list[str]


@dataclass(slots=True)
class NeighborColumns:
    id: list[str]
    neighbor: list[str]
    similarity: list[float]
    support: list[int]


@dataclass(slots=True)
class ManyPredictions(Timed):
    columns: RatingColumn


@dataclass(slots=True)
class ManyRecommendations(Timed):
    columns: RecommendationColumns


@dataclass(slots=True)
class ManyNeighbors(Timed):
    columns: NeighborColumns


@dataclass(slots=True)
class Receipt:
    accepted: int
    position: str
    """Give it to a query as `after`, and the answer reflects these events."""


@dataclass(slots=True)
class Rejections:
    rejections: list[Rejection]
    """Newest first."""


@dataclass(slots=True)
class Overview:
    pipelines: dict[str, dict[str, Any]]
    """What each configured pipeline sets."""
    users: list[str]
    """A few users to try."""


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
