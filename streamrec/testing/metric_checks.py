"""The checks for metrics, which answer no query and so share none with the other kinds."""

import numpy as np

from streamrec.engine.data import DataView, sides_of
from streamrec.engine.plugin_calls import checked_values, guarded
from streamrec.engine.ratings.matrix import Ratings
from streamrec.events import Batch, Ids
from streamrec.jit.arrays import readonly
from streamrec.plugin import Floats, Ints, Metric, TopLists
from streamrec.testing import samples
from streamrec.testing.bench import Bench, NonconformingError, on
from streamrec.testing.shared_checks import Check

UNRATED = 18
"""The number of an item, after those of the sample, that has neither ratings nor a record."""
FULL = np.array([[0, 3, 6, 9], [1, 2, 3, 4], [17, 5, 11, 0], [9, 6, 3, 0]], np.int32)
AWKWARD = np.array([[0, 1, -1, -1], [2, -1, -1, -1], [-1] * 4, [UNRATED, 4, 5, 6]], np.int32)


def ordinary_ratings(bench: Bench) -> None:
    if np.isnan(_measured(bench, FULL)).all():
        raise NonconformingError("it has no value for any of four full lists")


def short_lists(bench: Bench) -> None:
    with on("short and empty lists, and an item without ratings"):
        values = _measured(bench, AWKWARD)
    renumbered = _measured(bench, AWKWARD, renumber=True)
    _require_same(values, renumbered, "under other item numbers; the padding -1 is no item")


def batch_equals_single(bench: Bench) -> None:
    alone = np.concatenate([_measured(bench, FULL, slice(k, k + 1)) for k in range(len(FULL))])
    _require_same(_measured(bench, FULL), alone, "alone")


def repeatable(bench: Bench) -> None:
    _require_same(_measured(bench, FULL), _measured(bench, FULL), "when asked again")


def _measured(
    bench: Bench, items: Ints, part: slice = slice(None), renumber: bool = False
) -> Floats:
    """`renumber` reverses the items' numbers, so that the index -1 finds another item."""
    metric, rows, ratings = bench.component, samples.star_ratings(), Ratings(None)
    assert isinstance(metric, Metric)
    names = [*(f"i{number}" for number in range(UNRATED)), "unrated"]
    ratings.number(ratings.items, Ids.of(names[::-1] if renumber else names))
    who, what, stars, times = map(list, zip(*rows, strict=True))
    ratings.apply(Batch.parse(who, what, stars, times, now=0.0))
    ratings.apply_catalog(samples.catalog(rows, of_users=True))
    hits, users = (items >= 0) & (items % 3 == 0), np.arange(len(items), dtype=np.int32)
    if renumber:
        items = np.where(items >= 0, UNRATED - items, items)
    data = DataView(ratings, sides_of(ratings), 1 << 30)
    lists = TopLists(readonly(items[part]), readonly(hits[part]), readonly(users[part]), data)
    return checked_values(metric, guarded(metric, metric.measure, lists), len(lists))


def _require_same(first: Floats, second: Floats, how: str) -> None:
    if not np.allclose(first, second, equal_nan=True):
        raise NonconformingError(f"its values are {first.tolist()}, but {second.tolist()} {how}")


CHECKS: dict[str, Check] = {
    "ordinary ratings": ordinary_ratings,
    "short lists": short_lists,
    "batch equals single": batch_equals_single,
    "repeatable": repeatable,
}
