"""Components with one deliberate fault each, and the sound ones that they are variations of."""

from dataclasses import dataclass
from itertools import count

import numpy as np

from streamrec.plugin import (
    COUNT,
    SUM_X,
    SUM_XX,
    Combiner,
    FitRefused,
    ItemScores,
    Metric,
    Model,
    Reranker,
    Selector,
    Similarity,
    Statistic,
    one,
)


def similarity(score, *declared):
    class Wrong(Similarity):
        name = "wrong"
        statistics = (COUNT, *declared)

        def score(self, pairs):
            return score(pairs)

    return Wrong


def selector(select):
    class Wrong(Selector):
        name = "wrong"

        def select(self, candidates):
            return select(candidates)

    return Wrong


def combiner(combine, kind="rating"):
    class Wrong(Combiner):
        name, gives = "wrong", kind

        def combine(self, neighbors):
            return combine(neighbors)

    return Wrong


def reranker(rerank, **methods):
    class Wrong(Reranker):
        name = "wrong"

        def rerank(self, ranking):
            return rerank(ranking)

    return type("Wrong", (Wrong,), methods)


def metric(measure):
    class Wrong(Metric):
        name = "wrong"

        def measure(self, lists):
            return measure(lists)

    return Wrong


def assumes_runs_on_the_left(pairs):
    left = pairs.left.number
    starts = np.flatnonzero(np.diff(left, prepend=-1))
    return pairs[COUNT] / np.add.reduceat(pairs[COUNT], starts).repeat(
        np.diff([*starts, len(left)])
    )


def unchanged(ranking):
    return enumerate(ranking.scores)


def by_number(ranking):
    return ((k, 1.0) for k in np.argsort(ranking.items))


def counting_from_the_top(ranking):
    return enumerate(ranking.scores, len(ranking.above))


def rotating(ranking):
    return ((k, 1.0) for k in np.roll(np.arange(len(ranking)), next(CALLS)))


def by_inverse_variance(pairs):
    return 1 / (pairs[SUM_XX] / pairs[COUNT] - (pairs[SUM_X] / pairs[COUNT]) ** 2)


def in_place(pairs):
    values = pairs[COUNT]
    values /= 2
    return values


def first_by_position(candidates):
    return np.arange(len(candidates)) == np.searchsorted(candidates.group, candidates.group)


def share_of_the_best(neighbors):
    sums = neighbors.sum(np.abs(neighbors.similarity))
    return sums / (1 + sums.max())


def by_place_in_the_batch(observed):
    return np.arange(len(observed.rating), dtype=float)


IMPURE = Statistic(by_place_in_the_batch, one)
CALLS = count()


class NeedsLevels(Similarity):
    name = "wrong"

    def declare(self, scale):
        return (COUNT,) if scale.levels[0] else ()

    def score(self, pairs):
        return pairs.support


@dataclass
class Offsets:
    means: np.ndarray

    def score(self, profile, items):
        residuals = profile.ratings - self.means[profile.items]
        return self.means[items] + np.nansum(residuals) / (len(residuals) + 1)


class Sound(Model):
    """The item's mean, plus how far the user tends to lie from the means."""

    name = "sound"

    def fit(self, data):
        return Offsets(np.array(data.items.mean))


class NeedsAProfile(Offsets):
    def score(self, profile, items):
        return self.means[items] + profile.ratings.max()


class ComparesItems(Offsets):
    def score(self, profile, items):
        return self.means[items] - self.means[items].mean() + 3


class Overwrites(Offsets):
    def score(self, profile, items):
        profile.ratings.setflags(write=True)
        profile.ratings.sort()
        return self.means[items]


class ForgetsWhenPickled(Offsets):
    def __getstate__(self):
        return {"means": self.means.round()}


def model(fit, is_live=False):
    class Wrong(Model):
        name, live = "wrong", is_live

        def fit(self, data):
            return fit(data)

    # Pickle finds a class by its name in its module.
    Wrong.__qualname__ = f"Wrong{next(CALLS)}"
    globals()[Wrong.__qualname__] = Wrong
    return Wrong


@dataclass
class ByNumber:
    """Scores from a table of the users that the fit saw."""

    table: np.ndarray
    folds_in_newcomers: bool

    def score(self, profile, items):
        if profile.user < 0 and self.folds_in_newcomers and len(profile.items):
            return np.full(len(items), profile.ratings.mean())
        return np.full(len(items), self.table[profile.user])


@dataclass
class Keeps:
    data: object

    def score(self, profile, items):
        return self.data.items.mean[items]


def local_fit(data):
    class Local(Offsets):
        pass

    return Local(np.array(data.items.mean))


def refusing_below(size):
    def fit(data):
        if data.size < size:
            raise FitRefused(f"it needs {size} ratings")
        return ItemScores(np.array(data.items.count))

    return model(fit)


def by_user_records(data):
    ages = np.full(len(data.users) + 1, np.nan)
    for user, record in data.user_catalog.records.items():
        ages[user] = record.attributes["age"]
    return ByNumber(ages, False)


def by_categories(data):
    sizes = np.diff(data.item_catalog.categories.offsets)
    return ItemScores(np.where(sizes > 0, sizes, np.nan))


class Both(Sound):
    """Ranks by the items' means, and predicts them. `spread` mixes up the cells of a batch."""

    name, gives, live = "both", "both", True
    spread: float = 0.0

    def fit(self, data):
        return _Predicting(np.append(data.items.mean, np.nan), self.spread)


@dataclass
class _Predicting(Offsets):
    spread: float

    def predict(self, cells):
        return self.means[cells.items] + self.spread * len(cells.items)
