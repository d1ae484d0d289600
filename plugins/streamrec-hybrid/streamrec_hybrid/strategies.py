"""The three ways to combine parts. Each asks its parts at query time, and learns nothing."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from itertools import zip_longest
from typing import ClassVar

import numpy as np

from streamrec.plugin import Cause, Cells, Data, Floats, Ints, Labels, Mask, Profile, Row, ratio
from streamrec_hybrid.ranks import best_first, rank_values, reciprocal_rank


class Strategy(ABC):
    """Computes contributions: a row for each part, with what it adds to each answer, or NaN."""

    option: ClassVar[str]
    """The option that holds this strategy's numbers."""
    default: ClassVar[int]

    def __init__(self, data: Data, parts: Sequence[str], numbers: Sequence[float]) -> None:
        self.data, self.parts, self.numbers = data, parts, numbers
        self._last: tuple[Profile, Floats] | None = None

    @staticmethod
    def numbers_for(parts: int) -> int:
        """The last part takes what is left, so it needs no number."""
        return parts - 1

    @abstractmethod
    def score_contributions(self, profile: Profile) -> Floats:
        """For every item."""

    @abstractmethod
    def rating_contributions(self, cells: Cells) -> Floats: ...

    def score(self, profile: Profile, items: Ints) -> Floats:
        contributions = self.score_contributions(profile)
        self._last = (
            profile,
            contributions,
        )  # so that explaining a list does not ask the parts again
        return _total(contributions)[items]

    def predict(self, cells: Cells) -> Floats:
        return _total(self.rating_contributions(cells))

    def explain(self, profile: Profile, item: int, labels: Labels) -> Iterator[Cause]:
        last = self._last
        if not (
            last and last[0].user == profile.user and np.array_equal(last[0].items, profile.items)
        ):
            last = profile, self.score_contributions(profile)
        return self._causes(last[1][:, item], "its place in the list of")

    def explain_rating(self, profile: Profile, item: int, labels: Labels) -> Iterator[Cause]:
        contributions = self.rating_contributions(Cells(np.array([profile.user]), np.array([item])))
        return self._causes(contributions[:, 0], "the rating from")

    def describe(self, labels: Labels, item: int | None) -> Iterator[Row]:
        for part, number in zip_longest(self.parts, self.numbers, fillvalue=0):
            yield {"part": part, self.option.removesuffix("s"): number}

    def _causes(self, contributions: Floats, what: str) -> Iterator[Cause]:
        for part, contribution in zip(self.parts, contributions.tolist(), strict=True):
            if not np.isnan(contribution):
                yield Cause(contribution, f"{what} {part}")

    def _blank(self, size: int) -> Floats:
        return np.full((len(self.parts), size), np.nan)

    def _unseen(self, profile: Profile) -> Mask:
        unseen = np.ones(len(self.data.items), np.bool_)
        unseen[profile.items] = False
        return unseen


class Weighted(Strategy):
    """Σ w · v / Σ w over the parts that answer, v being a rating or a reciprocal rank."""

    option, default = "weights", 1

    @staticmethod
    def numbers_for(parts: int) -> int:
        return parts

    def score_contributions(self, profile: Profile) -> Floats:
        values, unseen = self._blank(len(self.data.items)), self._unseen(profile)
        for at in np.flatnonzero(self.numbers).tolist():
            values[at] = rank_values(self.data.ranked_by(self.parts[at], profile), unseen)
        return self._weighed(values)

    def rating_contributions(self, cells: Cells) -> Floats:
        values = self._blank(len(cells.users))
        for at in np.flatnonzero(self.numbers).tolist():
            values[at] = self.data.predicted_by(self.parts[at], cells)
        return self._weighed(values)

    def _weighed(self, values: Floats) -> Floats:
        weights = np.array(self.numbers)[:, None] * ~np.isnan(values)
        return values * ratio(weights, weights.sum(axis=0))


class Switching(Strategy):
    """The first part for which the user has enough ratings, and which has an answer."""

    option, default = "needs", 5

    def score_contributions(self, profile: Profile) -> Floats:
        contributions = self._blank(len(self.data.items))
        for at, need in enumerate((*self.numbers, 0)):
            if len(profile.items) >= need:
                scores = self.data.ranked_by(self.parts[at], profile)
                if not np.isnan(scores[self._unseen(profile)]).all():
                    contributions[at] = scores
                    break
        return contributions

    def rating_contributions(self, cells: Cells) -> Floats:
        contributions = self._blank(len(cells.users))
        counts = np.where(cells.users >= 0, self.data.users.count[cells.users], 0)
        for at, need in enumerate((*self.numbers, 0)):
            asked = (counts >= need) & np.isnan(contributions).all(axis=0)
            if asked.any():
                rest = Cells(cells.users[asked], cells.items[asked])
                contributions[at, asked] = self.data.predicted_by(self.parts[at], rest)
        return contributions


class Cascade(Strategy):
    """Each part reorders the top of the list that the one before it made."""

    option, default = "shortlists", 100

    def score_contributions(self, profile: Profile) -> Floats:
        data, unseen = self.data, self._unseen(profile)
        scores = data.ranked_by(self.parts[0], profile)
        order = np.flatnonzero(~np.isnan(scores))
        order = best_first(scores, order[np.argsort(data.items.rank[order])])
        placed_by = np.zeros(len(scores), np.intp)
        for at, length in enumerate(self.numbers, start=1):
            # Seen items are seldom shown, so they use up no place on the shortlist.
            shortlist = order[: unseen[order].cumsum().searchsorted(length) + 1]
            scores = data.ranked_by(self.parts[at], profile)
            placed_by[shortlist[~np.isnan(scores[shortlist])]] = at
            shortlist[:] = best_first(scores, shortlist)
        contributions = self._blank(len(scores))
        contributions[placed_by[order], order] = reciprocal_rank(np.arange(len(order)))
        return contributions

    def rating_contributions(self, cells: Cells) -> Floats:
        """One rating needs no shortlist, so the last part gives it."""
        contributions = self._blank(len(cells.users))
        contributions[-1] = self.data.predicted_by(self.parts[-1], cells)
        return contributions


def _total(contributions: Floats) -> Floats:
    return np.where(np.isnan(contributions).all(axis=0), np.nan, np.nansum(contributions, axis=0))
