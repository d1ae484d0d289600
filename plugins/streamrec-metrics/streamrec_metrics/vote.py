"""The `vote` combiner, which predicts a rating as a kNN classifier would."""

import numpy as np
from pydantic import Field

from streamrec.plugin import (
    Combiner,
    Floats,
    Ints,
    Neighbors,
    Scale,
    Usage,
    denoised,
    log_counts,
    ratio,
)


class Vote(Combiner):
    """The rating that the neighbours give the most weight, or the most votes.

    A tie goes to the choice of the most similar neighbour. A negative weight counts against its
    rating, and it abstains if none ends above 0. Where ratings have no levels, the vote is between
    bands of the scale, and the answer is the mean rating in the band that wins.
    """

    name = "vote"

    weighted: bool = Field(
        default=True, description="Weigh votes by similarity; otherwise the majority decides."
    )
    bands: int = Field(
        default=10, ge=1, le=1000, description="The bands of a scale that has no levels."
    )

    def objection(self, usage: Usage) -> str | None:
        if not self.weighted and all(selector.negative for selector in usage.selectors):
            return (
                "a majority would count opposite neighbours as agreeing; leave out "
                "`negative=true`, or use the weighted vote"
            )
        return None

    def combine(self, neighbors: Neighbors) -> Floats:
        group, ratings = neighbors.group, neighbors.rating
        choices = self._choices(ratings, neighbors.scale)
        _, ballots = np.unique(group * (choices.max(initial=0) + 1) + choices, return_inverse=True)
        weights = neighbors.similarity if self.weighted else np.ones(len(group))
        tallies = np.bincount(ballots, weights).astype(np.float64)[ballots]

        most = neighbors.sum(tallies * neighbors.top(tallies, 1))[group]
        cast = neighbors.sum(np.abs(weights))[group]
        leading = (denoised(most - tallies, cast) == 0) & (denoised(most, cast) > 0)
        deciding = neighbors.top(np.where(leading, neighbors.similarity, np.nan), 1)
        won = np.isin(ballots, ballots[deciding], kind="table").astype(np.float64)
        return ratio(neighbors.sum(won * ratings), neighbors.sum(won))

    def _choices(self, ratings: Floats, scale: Scale) -> Ints:
        """A number for each rating, equal for those that vote together."""
        if scale.levels or scale.low == scale.high:
            return np.unique(ratings, return_inverse=True)[1]
        # Counts crowd at the bottom of their range, so their bands widen.
        low, high = log_counts(np.array([scale.low, scale.high]), scale)
        edges = np.linspace(low, high, self.bands + 1)[1:-1]
        return edges.searchsorted(log_counts(ratings, scale), side="right")
