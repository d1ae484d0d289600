"""What the core hands to components. Arrays are read-only, and users and items are numbers."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol, overload

import numpy as np
from numpy.typing import NDArray

from streamrec.catalog import Record
from streamrec.jit.types import Floats, Ints, Mask
from streamrec.plugin.scale import Scale
from streamrec.plugin.statistics import Declared, Histogram, RawCoRatings, Scope, Statistic
from streamrec.settings import By


class Totals(Protocol):
    """Facts about single items (or users), over all their ratings."""

    def __len__(self) -> int: ...

    def __getitem__(self, statistic: Statistic) -> Floats:
        """Σ left · right over each one's own ratings. This needs no declaration."""

    @property
    def number(self) -> Ints:
        """The core's number for each one, which indexes `Data.items` or `Data.users`."""

    @property
    def ids(self) -> Sequence[str]: ...

    @property
    def rank(self) -> Ints:
        """Each one's place among all ids in text order, for breaking ties."""

    @property
    def count(self) -> Floats: ...

    @property
    def mean(self) -> Floats:
        """NaN without ratings."""


class CoRatings(NamedTuple):
    """Pair p's co-ratings are `left[offsets[p]:offsets[p + 1]]` and the same part of `right`."""

    offsets: Ints
    left: Floats
    right: Floats


class Pairs(Protocol):
    """A block of pairs of different items, each with a co-rater. One array element a pair."""

    def __len__(self) -> int: ...

    @overload
    def __getitem__(self, statistic: Statistic) -> Floats: ...
    @overload
    def __getitem__(self, statistic: Histogram) -> NDArray[np.unsignedinteger[Any]]: ...
    @overload
    def __getitem__(self, statistic: RawCoRatings) -> CoRatings: ...
    def __getitem__(self, statistic: Declared) -> object:
        """A declared statistic. A histogram has the shape (pairs, left bins, right bins)."""

    @property
    def left(self) -> Totals: ...

    @property
    def right(self) -> Totals: ...

    @property
    def support(self) -> Floats:
        """The number of co-raters; under a windowed similarity, those within the window."""

    @property
    def scale(self) -> Scale: ...

    @property
    def n_users(self) -> int:
        """How many users have ratings. By user, this counts the items, and `n_items` the users."""

    @property
    def n_items(self) -> int:
        """How many items have ratings."""

    @property
    def n_ratings(self) -> int: ...

    def mean_total(self, statistic: Statistic) -> float:
        """The mean of `left[statistic]` over all items that have ratings."""

    @property
    def co_rater_counts(self) -> Floats:
        """With `CO_RATINGS`: for each co-rating, how many ratings its co-rater has."""


class Grouped(Pairs, Protocol):
    """Scored pairs that fall into groups, each of which is decided by itself."""

    @property
    def similarity(self) -> Floats: ...

    @property
    def group(self) -> Ints:
        """Each pair's group. `per_group[group]` spreads a value over the group's pairs."""

    @property
    def sizes(self) -> Ints:
        """The number of pairs in each group."""

    @property
    def data(self) -> Data: ...

    def sum(self, values: Floats) -> Floats:
        """Each group's sum of `values`."""

    def top(self, values: Floats, k: int | Ints) -> Mask:
        """Each group's k highest `values`, never a NaN, ties going to the lower neighbour id."""


class Candidates(Grouped, Protocol):
    """Possible neighbours (`right`) of some items (`left`); a group is one list to cut."""

    @property
    def by(self) -> By: ...

    @property
    def target_items(self) -> Ints | None:
        """For a `per_target` selector by user: the item that each pair may help to score.

        It is None by item, and in `similar`.
        """


class Given(Protocol):
    """A user's history: the ratings that stand behind recommendations."""

    @property
    def rating(self) -> Floats: ...

    @property
    def place(self) -> Floats:
        """The rating's place on the scale, from 0 to 1."""

    @property
    def time(self) -> Floats: ...

    @property
    def age(self) -> Ints:
        """By item, how many distinct timestamps of the user are later. By user, 0."""


class Neighbors(Grouped, Given, Protocol):
    """The kept neighbours of many targets. A group is one target: a user and an item to score.

    By item, `left` is the target item, `right` a neighbour, and `rating` the target user's
    rating of the neighbour. By user, `left` is the target user, `right` a neighbour, and
    `rating` the neighbour's rating of the target item. Every target has a neighbour.
    """

    @property
    def rated(self) -> Cells:
        """Who gave each rating, and to what."""

    @property
    def targets(self) -> Cells:
        """One element a group."""

    @property
    def subjects(self) -> Totals:
        """`left`, with one element a group."""

    def circles(self) -> Iterator[Circle]:
        """The targets, by the selection of neighbours that they came from.

        In a list by user, all targets share the user's whole selection, which also holds
        neighbours who rated none of them. Elsewhere, each target has its own group.
        """


class Circle(NamedTuple):
    """A neighbourhood: selected neighbours, and their targets as places in `Neighbors.targets`."""

    targets: Ints
    numbers: Ints
    similarity: Floats


class Cells(NamedTuple):
    """Places in the table of users by items."""

    users: Ints
    items: Ints


class Table(NamedTuple):
    """Ratings in compressed rows: row k is `offsets[k]:offsets[k + 1]` of the other arrays."""

    offsets: Ints
    numbers: Ints
    """The items in a user's row, oldest first; the users in an item's row, in no set order."""
    ratings: Floats
    times: Floats
    stated: Mask


class Interactions(NamedTuple):
    """What users did, in compressed rows like a `Table`: oldest first, and with every repeat.

    A rating or like is one row. Impressions, refunds, refunded purchases and types of strength 0
    are left out.
    """

    offsets: Ints
    items: Ints
    times: Floats
    strengths: Floats
    """1 for a rating or a like."""
    ratings: Floats
    """For behaviour and likes, the value that stands for them on the scale."""
    stated: Mask
    types: Ints
    """Places in `type_names`."""
    type_names: Sequence[str]
    orders: Ints
    """Equal for the lines of one order, and 0 where there is none."""
    values: Floats
    """NaN where there is none."""


class Profile(NamedTuple):
    """One user's current ratings, oldest first."""

    user: int
    """The user's number, or -1 for one whom the fit never saw."""
    items: Ints
    ratings: Floats
    times: Floats
    stated: Mask

    @property
    def interactions(self) -> Interactions:
        """All that the user did, with repeats, as one row. A guest's items are likes.

        This is for a profile that a component has made. The core's have the stored interactions.
        """
        size, offsets = len(self.items), np.array([0, len(self.items)])
        columns = self.items, self.times, np.ones(size), self.ratings, self.stated
        details = np.zeros(size, np.int32), np.full(size, np.nan)
        return Interactions(
            offsets, *columns, self.stated.astype(np.int32), ("like", "rate"), *details
        )

    def among(self, users: int, items: int) -> Profile:
        """The profile without the users and items whose numbers are not below these."""
        known = self.items < items
        columns = [column[known] for column in self[1:]]
        for column in columns:
            column.setflags(write=False)
        return Profile._make((self.user if self.user < users else -1, *columns))


class NeighborLists(NamedTuple):
    """List r is `starts[r]:starts[r] + sizes[r]` of `ids` and `similarity`, in no set order."""

    starts: Ints
    sizes: Ints
    ids: Ints
    similarity: Floats


class Ranking(Protocol):
    """One window of a user's list, best first, for a reranker. One array element an item.

    Every item has passed the query's filters. Those that the reranker added come last.
    """

    def __len__(self) -> int: ...

    @property
    def items(self) -> Ints: ...

    @property
    def scores(self) -> Floats:
        """The scores so far. NaN only for an added item that the pipeline does not score."""

    @property
    def given_scores(self) -> Floats:
        """`scores` without those of added items, which take a pass over all items to find."""

    def neighbors(self, similarity: Any, items: Ints, k: int) -> NeighborLists:
        """The k items that a `Similarity` finds for each of `items`. Valid until the next call."""

    @property
    def above(self) -> Ints:
        """The items that this reranker has listed from earlier windows, in order."""

    @property
    def sources(self) -> Mapping[str, Floats]:
        """A column for each source, NaN where it has no score. Reading it scores all items.

        The pipeline's own sources give their part of its score. Each name from
        `Reranker.consults` gives that pipeline's or model's whole score.
        """

    @property
    def similarity(self) -> Floats:
        """A square matrix: `[a, b]` is b's similarity to a, as a share of a's nearest neighbour's.

        It is 0 where b is not in a's neighbour list.
        """

    @property
    def shared(self) -> dict[Any, Any]:
        """For work that the reranker does once a query. All its calls get the same dict."""

    @property
    def user(self) -> str | None:
        """The id that the query named; None for a guest."""

    @property
    def profile(self) -> Profile: ...

    @property
    def data(self) -> Data: ...


class Categories(NamedTuple):
    """Number k is in the categories `names[code]`, for `codes[offsets[k]:offsets[k + 1]]`."""

    names: Sequence[str]
    offsets: Ints
    codes: Ints


class Catalog(Protocol):
    """What is known of the items, or of the users, besides their ratings."""

    @property
    def records(self) -> Mapping[int, Record]:
        """By number, for those that have one."""

    @property
    def categories(self) -> Categories: ...

    @property
    def version(self) -> int:
        """Rises from 0 with every change of a record. A live model may cache by it."""

    def changed_since(self, version: int) -> Ints:
        """The numbers whose record has come, changed or gone since that version."""


class Data(Protocol):
    """All the ratings, and the catalog. Some numbered users and items may have none."""

    @property
    def scale(self) -> Scale: ...

    @property
    def size(self) -> int:
        """The number of ratings."""

    @property
    def mean(self) -> float: ...

    @property
    def now(self) -> float:
        """The time of the newest entry. Behaviour that a rating overrides may be newer."""

    @property
    def shared_now(self) -> float:
        """The newest time that two users have reached. With fewer than 20 users it is `now`."""

    @property
    def first_times(self) -> Floats:
        """By item, the time of its earliest rating or interaction; NaN without any."""

    def of_similar_users(
        self,
        user: int,
        items: Ints,
        weights: Floats,
        k: int,
        decay: float,
        seconds: float,
        now: float,
    ) -> Floats:
        """By item, a sum over the k users but `user` who share most of these weighted `items`.

        With a `decay` of 1 the model `similar-users` gives the formula, and with less
        `similar-sequences` does. An entry weighs half at the age of `seconds`, unless that is 0.
        Ages run to `now`, and are never negative. Unlike `by_user`, this works on shards.
        """

    @property
    def memory(self) -> int:
        """The bytes that a fit may use. Refuse beforehand a fit that needs more."""

    @property
    def users(self) -> Totals: ...

    @property
    def items(self) -> Totals: ...

    @property
    def item_catalog(self) -> Catalog: ...

    @property
    def user_catalog(self) -> Catalog: ...

    def by_user(self, users: Ints | None = None) -> Table:
        """The ratings of these users, or of all."""

    def by_item(self, items: Ints | None = None) -> Table:
        """The ratings of these items, or of all."""

    def interactions(self, users: Ints | None = None) -> Interactions:
        """What these users did, or all, with every repeat."""

    def within(self, scope: Scope) -> Data:
        """The data of some types alone, or with repeats, or with orders in place of users."""

    def totals(self, statistic: Statistic, scope: Scope) -> Floats:
        """By item, Σ left · right within a scope.

        With `repeats` it equals `within(scope).items[statistic]` but needs no matrix of the
        repeats, so it is cheap in memory. Features then cannot read `mean` or `count`.
        """

    def baseline(self, cells: Cells, damping: float) -> Floats:
        """μ + b(i) + b(u), each bias a mean residual with `damping` added to its count.

        The number -1 stands for an unknown user or item, whose bias is 0.
        """

    def pairs(
        self, statistics: Sequence[Declared], rows: Ints | None = None, by: By = "item"
    ) -> Iterator[Pairs]:
        """Blocks that together hold every pair whose left side is in `rows`, or every pair."""

    def ranked_by(self, pipeline: str, profile: Profile) -> Floats:
        """For a live model: a named pipeline's score of every item, NaN where it abstains."""

    def predicted_by(self, pipeline: str, cells: Cells) -> Floats:
        """For a live model: a named pipeline's ratings, NaN where it would fall back."""

    def rounds(self, total: int) -> Iterator[int]:
        """`range(total)` that moves the progress bar of a fit."""
