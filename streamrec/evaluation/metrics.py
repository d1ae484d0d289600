"""Measures of predicted ratings and of top-n lists, and how sure they are."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from streamrec.plugin import Floats, Ints

NO_ITEM = -1
RESAMPLES = 1000
CONFIDENCE = 0.95
_CELLS_AT_ONCE = 2**20


@dataclass(frozen=True, slots=True)
class Estimate:
    """A measured value and, where it has one, its 95% confidence interval."""

    value: float
    low: float | None = None
    high: float | None = None

    @property
    def excludes_zero(self) -> bool:
        """For a difference: whether it is more than chance."""
        return self.low is not None and self.high is not None and not self.low <= 0 <= self.high


def rating_terms(predicted: Floats, actual: Floats) -> dict[str, Floats]:
    """Each prediction's term of RMSE and MAE. `average` or `estimate` makes the metric."""
    errors = predicted - actual
    return {"rmse": errors**2, "mae": np.abs(errors)}


def ranking_terms(lists: Ints, offsets: Ints, liked: Ints) -> dict[str, Floats]:
    """Each list's nDCG, recall, precision, hit and reciprocal rank.

    `lists` has a row of n item numbers for each query, best first and padded with `NO_ITEM`.
    Query q should have found the items `liked[offsets[q]:offsets[q + 1]]`, at least one.
    """
    parts = [
        _ranking_terms(lists[rows], edges - edges[0], liked[edges[0] : edges[-1]])
        for rows in _blocks(lists)
        for edges in [offsets[rows.start : rows.stop + 1]]
    ]
    return {metric: np.concatenate([part[metric] for part in parts]) for metric in parts[0]}


def _blocks(lists: Ints) -> list[slice]:
    """Judging a list takes ten times its memory, so long ones are judged a few at a time."""
    step = max(_CELLS_AT_ONCE // lists.shape[1], 1)
    return [slice(start, start + step) for start in range(0, max(len(lists), 1), step)]


def _ranking_terms(lists: Ints, offsets: Ints, liked: Ints) -> dict[str, Floats]:
    (queries, n), wanted = lists.shape, np.diff(offsets)
    width = max(int(lists.max(initial=0)), int(liked.max(initial=0))) + 2
    bases = np.arange(queries) * width
    # An item that is listed twice counts at its first place only.
    keys, first = np.unique(bases[:, None] + lists, return_index=True)
    hits = np.zeros(lists.shape, np.bool_)
    hits.flat[first] = np.isin(keys, bases.repeat(wanted) + liked)
    ranks, found = np.arange(1, n + 1), hits.sum(axis=1)
    gains = 1 / np.log2(ranks + 1)
    return {
        "ndcg": hits @ gains / gains.cumsum()[np.minimum(wanted, n) - 1],
        "recall": found / wanted,
        "precision": found / n,
        "hit_rate": (found > 0).astype(np.float64),
        "mrr": (hits / ranks).max(axis=1),
    }


def coverage(lists: Ints, catalog_size: int) -> float:
    """The share of all items that are in some list."""
    listed = np.unique(np.concatenate([np.unique(lists[rows]) for rows in _blocks(lists)]))
    return int(np.count_nonzero(listed != NO_ITEM)) / catalog_size


def average(metric: str, terms: Floats) -> float:
    """Here and below, a term that is NaN is left out."""
    return float(_finish(metric, np.asarray(np.nanmean(terms))))


def estimate(terms: Mapping[str, Floats], users: Ints, seed: int = 0) -> dict[str, Estimate]:
    """Each metric, with a percentile bootstrap that resamples whole users.

    One user's terms are not independent, so resampling single terms would be too sure.
    """
    resampled = _resampled_means(terms.values(), users, seed)
    return {
        metric: _with_interval(average(metric, each), _finish(metric, means))
        for (metric, each), means in zip(terms.items(), resampled, strict=True)
    }


def difference(metric: str, terms: Floats, others: Floats, users: Ints, seed: int = 0) -> Estimate:
    """One recommender's metric less another's on the same queries, by a paired bootstrap."""
    ours, theirs = _finish(metric, _resampled_means([terms, others], users, seed))
    # Rounding residue must not make equal recommenders differ.
    gaps = np.round(ours - theirs, 12) + 0.0
    return _with_interval(average(metric, terms) - average(metric, others), gaps)


def _resampled_means(columns: Iterable[Floats], users: Ints, seed: int) -> Floats:
    """A row for each column of terms, with its mean in each resample. One user allows none."""
    (distinct, groups), columns = np.unique(users, return_inverse=True), list(columns)
    parts = [*(~np.isnan(column) for column in columns), *map(np.nan_to_num, columns)]
    sums = np.array([np.bincount(groups, part) for part in parts])
    rng, count = np.random.default_rng(seed), len(distinct)
    totals = np.empty((len(sums), RESAMPLES if count > 1 else 0))
    for total in totals.T:
        total[:] = sums @ np.bincount(rng.integers(count, size=count), minlength=count)
    sizes, summed = np.split(totals, 2)
    means: Floats = summed / np.where(sizes > 0, sizes, np.nan)
    return means


def _with_interval(value: float, resampled: Floats) -> Estimate:
    tail, resampled = (1 - CONFIDENCE) / 2, resampled[~np.isnan(resampled)]
    bounds = np.quantile(resampled, [tail, 1 - tail]).tolist() if len(resampled) else []
    return Estimate(value, *bounds)


def _finish(metric: str, means: Floats) -> Floats:
    return np.sqrt(means) if metric == "rmse" else means
