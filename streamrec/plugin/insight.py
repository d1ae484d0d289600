"""Optional methods by which a fit, a combiner or a reranker says more than its scores."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple, Protocol, runtime_checkable

from streamrec.jit.types import Floats
from streamrec.plugin.views import Cells, Neighbors, Profile, Ranking

Row = Mapping[str, str | int | float]


class Labels(Protocol):
    """Turns the core's numbers into what a person knows them by."""

    def item(self, number: int) -> str: ...

    def user(self, number: int) -> str: ...


class Cause(NamedTuple):
    """One part of a score. The core adds a last part for whatever the causes leave over."""

    weight: float
    text: str
    item: int | None = None
    """The user's own rated item that this part comes from, if there is one."""


@runtime_checkable
class Explains(Protocol):
    def explain(self, profile: Profile, item: int, labels: Labels) -> Iterable[Cause]:
        """Why `score` gave this user this item's value."""


@runtime_checkable
class ExplainsRatings(Protocol):
    def explain_rating(self, profile: Profile, item: int, labels: Labels) -> Iterable[Cause]:
        """Why `predict` gave this rating, for a fit whose scores are something else."""


@runtime_checkable
class GivesCauses(Protocol):
    def causes(self, neighbors: Neighbors, target: int, labels: Labels) -> Iterable[Cause]:
        """Why a combiner gave one of `neighbors.targets` its value, in place of `explain`."""


@runtime_checkable
class ExplainsRanking(Protocol):
    def explain(self, ranking: Ranking, index: int, labels: Labels) -> Iterable[Cause]:
        """The parts of a reranker's whole new score for one item, in place of those so far."""


@runtime_checkable
class Describes(Protocol):
    def describe(self, labels: Labels, item: int | None) -> Iterable[Row]:
        """What was learned, such as rules or clusters: a table, the most telling rows first.

        With an `item`, only what concerns it. The core filters and cuts the rows, so yield them.
        """


@runtime_checkable
class Predicts(Protocol):
    def predict(self, cells: Cells) -> Floats:
        """A live model's ratings of many cells at once, NaN to abstain. -1 is an unknown number."""
