"""Instance selection and feature weighting, after Yu, Wen, Xu and Ester (2001).

a is the active user, j the target item, u one of j's raters, and d a rating less its user's mean.

    strength(u, j) = the mean of MI(i, j) over u's other items i
    w(a, u, j)     = Σ MI(i, j)²·da·du / √(Σ MI(i, j)²·da² · Σ MI(i, j)²·du²), over co-rated i
    prediction     = mean(a) + Σ w · d(u, j) / (Σ w + damping), over the k highest w above 0
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from pydantic import Field

from streamrec.plugin import (
    Data,
    Floats,
    Ints,
    Model,
    Profile,
    Table,
    check_deadline,
    denoised,
    require_memory,
)
from streamrec_information.csr import Csr, offsets_of, rows_of, top_of_rows
from streamrec_information.estimate import Estimator, share_of

ROUNDS = 50
PAIRS_AT_ONCE = 1 << 20
ITEMS_AT_ONCE = 1024
BYTES_PER_FEATURE = 24
"""A number and a weight, held twice while the parts are joined."""
BYTES_PER_RATING = 120


class InstanceSelection(Estimator, Model):
    """User kNN on each item's most informative raters, weighing items by mutual information."""

    name = "instance-selection"

    share: float = Field(
        default=0.1, gt=0, le=1, description="The share of each item's raters to keep."
    )
    min_raters: int = Field(
        default=20, ge=1, le=2**31, description="Keep at least this many raters of an item."
    )
    strength: Literal["mean", "sum"] = Field(
        default="mean", description="`sum` also counts how much a rater has rated."
    )
    weighting: bool = Field(default=True, description="Weigh co-rated items by their MI squared.")
    features: int = Field(
        default=2000,
        ge=1,
        le=2**31,
        description="The most items whose MI with one target is kept, which bounds memory.",
    )
    k: int = Field(default=40, ge=1, le=2**31, description="The most neighbours of a prediction.")
    shrink: float = Field(
        default=10.0, ge=0, description="Multiply w by n / (n + shrink), for n co-rated items."
    )
    damping: float = Field(default=0.1, ge=0, description="Added to the sum of the weights.")

    def fit(self, data: Data) -> "Instances":
        from streamrec_information.kernels import summed_information

        self._refuse_if_too_large(data)
        information, means = self._information(data), data.users.mean
        by_user, by_item = data.by_user(), data.by_item()
        users = Csr(by_user.offsets, by_user.numbers, _deviations(by_user, means[rows_of(by_user)]))
        raters = Csr(by_item.offsets, by_item.numbers, _deviations(by_item, means[by_item.numbers]))

        strengths = summed_information(information, raters, users)
        if self.strength == "mean":
            strengths /= np.maximum(data.users.count[raters.numbers] - 1, 1)
        quotas = np.maximum(share_of(np.diff(raters.offsets), self.share), self.min_raters)
        kept = top_of_rows(raters, strengths.round(9), data.users.rank, quotas)
        fit = Instances(self, information, kept, users, np.array(data.users.rank))
        # A worker fits in the background, where compiling the scoring kernel holds up no query.
        first = Profile._make((-1, *(column[:1] for column in by_user[1:])))
        fit.score(first, first.items)
        return fit

    def _refuse_if_too_large(self, data: Data) -> None:
        items = int(np.count_nonzero(data.items.count >= self.min_support))
        # A pair of items that counts takes `min_support` of the pairs in users' histories.
        pairs = min(
            items * min(items, self.features), (data.users.count**2).sum() / self.min_support
        )
        least, more = BYTES_PER_RATING * data.size, int(BYTES_PER_FEATURE * pairs)
        require_memory(data, self, least, more, "lower its option `features`")

    def _information(self, data: Data) -> Csr:
        """For each item, the items that tell the most about it, and their MI."""
        size = len(data.items)
        rows = np.flatnonzero(data.items.count >= self.min_support)
        parts = np.array_split(rows, max(ROUNDS, len(rows) ** 2 // PAIRS_AT_ONCE))
        sizes, numbers, values = np.zeros(size, np.int64), [], []
        for done in data.rounds(len(parts)):
            part = self._information_of(data, parts[done])
            sizes[parts[done]] = np.diff(part.offsets)
            numbers.append(part.numbers)
            values.append(part.values)
        return Csr(offsets_of(sizes), np.concatenate(numbers), np.concatenate(values))

    def _information_of(self, data: Data, rows: Ints) -> Csr:
        found = [(np.empty(0, np.int32), np.empty(0, np.int32), np.empty(0))]
        for pairs in data.pairs([self.histogram(data.scale)], rows):
            bits = self.bits(pairs)
            informative = np.flatnonzero(bits)
            right = pairs.right.number[informative].astype(np.int32)
            found.append((pairs.left.number[informative], right, bits[informative]))
        left, right, bits = map(np.concatenate, zip(*found, strict=True))
        order = np.argsort(left, kind="stable")
        offsets = np.append(left[order].searchsorted(rows), len(left))
        part = Csr(offsets, right[order], bits[order])
        return top_of_rows(part, part.values, data.items.rank, np.full(len(rows), self.features))


@dataclass(frozen=True)
class Instances:
    """Each item's features and kept raters, and all users' deviations from their means."""

    model: InstanceSelection
    information: Csr
    raters: Csr
    users: Csr
    ranks: Ints

    def score(self, profile: Profile, items: Ints) -> Floats:
        from streamrec_information.kernels import neighbors_deviations

        if not len(profile.items):
            return np.full(len(items), np.nan)
        model, mean = self.model, profile.ratings.mean()
        own = profile.user, np.array(profile.items, np.int64), _deviations(profile, mean)
        options = model.weighting, model.k, model.shrink, model.damping
        fitted = self.information, self.raters, self.users, self.ranks
        ratings = np.full(len(items), float(mean))
        for start in range(0, len(items), ITEMS_AT_ONCE):
            check_deadline()
            part = slice(start, start + ITEMS_AT_ONCE)
            ratings[part] += neighbors_deviations(
                own, np.array(items[part], np.int64), *fitted, *options
            )
        return ratings


def _deviations(rated: Table | Profile, means: Floats) -> Floats:
    return denoised(rated.ratings - means, means)
