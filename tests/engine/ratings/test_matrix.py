"""Writes touch only parts of long lists, and must still leave what a fresh build would."""

import numpy as np
import pytest

from streamrec import Recommender
from streamrec.engine.ratings import by_item, by_user, pool
from streamrec.events import Batch
from tests.engine.ratings.batches import check_lists, note, random_batch
from tests.engine.reference import Ledger


@pytest.mark.parametrize("seed", range(3))
def test_loads_in_parts_of_any_size_store_the_same(seed, monkeypatch):
    monkeypatch.setattr(by_user, "SMALLEST_PART", 1)
    monkeypatch.setattr(by_user, "LARGEST_PART", 400)
    monkeypatch.setattr(by_item, "THREADED_RATINGS", 0)
    monkeypatch.setattr(pool, "COPIED_AT_ONCE", 100)
    rng, recommender, ledger = np.random.default_rng(seed), Recommender(), Ledger()
    for sizes in [(30,), (2500, 20, 300), (7,), (900, 900), (6000,), (1, 1)]:
        for size in sizes:
            note(ledger, batch := random_batch(rng, size))
            recommender.apply(batch)
        with recommender.paused() as store:
            check_lists(store.ratings, ledger)


def test_one_rater_leaves_a_long_list():
    recommender, ledger = Recommender(), Ledger()
    note(ledger, batch := Batch.parse(range(400), ["A"] * 400, [3] * 400, None, 0.0))
    recommender.apply(batch)
    for user in (0, 399, 70, 200, 334):
        recommender.unrate(user, "A", 1)
        ledger.apply("unrate", str(user), "A", None, 1, True)
        with recommender.paused() as store:
            check_lists(store.ratings, ledger)


def test_freed_blocks_are_reused():
    """Users who grow one after another leave the same blocks to each other."""
    recommender = Recommender()
    for user in range(20):
        for item in range(0, 60, 3):
            recommender.rate_many([user] * 3, range(item, item + 3))
    with recommender.paused() as store:
        assert (
            store.ratings.users.extent
            < 20 * pool.CAPACITIES[pool.CAPACITIES.searchsorted(60)] + 600
        )


def test_queued_events_and_batches_keep_their_order():
    recommender, ratings = Recommender(), np.array([2.0, 2.0])
    recommender.rate("u", "A", 1, 7)
    recommender.rate_many(["u", "u"], ["A", "B"], ratings, [7, 7])
    recommender.rate("u", "B", 3, 7)
    ratings[:] = 5
    assert {each.item: each.rating for each in recommender.history("u")} == {"A": 2, "B": 3}
