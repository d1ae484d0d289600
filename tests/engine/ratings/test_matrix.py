"""Writes touch only parts of long lists, and must still leave what a fresh build would."""

import numpy as np
import pytest

from streamrec import Recommender
from streamrec.engine.ratings import by_item, by_user, delta
from streamrec.engine.ratings import pool as profiles
from streamrec.engine.ratings.vocabulary import Vocabulary
from streamrec.engine.statistics import cache
from streamrec.engine.statistics.rows import kept_for
from streamrec.events import Batch, Ids, Kind
from streamrec.plugin import Histogram, Statistic, centered, one, rating
from tests.engine.reference import Ledger

USERS, ITEMS, MOMENTS = 12, 260, 150
LOPSIDED = (0.2, 0.5, 0.9, 1.0, 0.7, 0.3, 0.1)


def by_count_if_top(observed):
    """Looks at the rater only when it must, so a few ratings do not show that it does."""
    top = observed.rating == 5
    return np.where(top, observed.count, 1.0) if top.any() else np.ones(len(top))


TABLES = [
    ("item", [Statistic(rating, rating, LOPSIDED)]),
    ("item", [Statistic(rating, one, (1.0,)), Statistic(one, rating, (0.5, 1.0, 2.0))]),
    ("item", [Statistic(centered, rating, LOPSIDED)]),
    ("item", [Statistic(by_count_if_top, one, (1.0, 1.0, 1.0))]),
    ("item", [Statistic(rating, rating, LOPSIDED), Histogram((2.5,))]),
    ("user", [Statistic(centered, rating), Histogram((2.5,))]),
]


def random_batch(rng, size, top=5):
    """Late events, edits and deletions all over the lists, many on equal times."""
    kinds = rng.choice([Kind.RATE, Kind.UNRATE, Kind.FORGET], size, p=[0.85, 0.1495, 0.0005])
    return Batch(
        kinds.astype(np.uint8),
        Ids.parse(rng.integers(USERS, size=size), "user"),
        Ids.parse(rng.integers(ITEMS, size=size), "item"),
        rng.integers(1, top + 1, size).astype(float),
        rng.integers(MOMENTS, size=size).astype(float),
        rng.random(size) < 0.8,
    )


def note(ledger, batch):
    for row in range(len(batch)):
        kind, *rest = batch.event(row)
        ledger.apply(kind.name.lower(), *rest)


def stored(lists, others):
    pool, found = lists.pool, {}
    for owner, name in enumerate(lists.vocabulary.names):
        for at in range(lists.span(owner).start, lists.span(owner).stop):
            found[name, others.vocabulary.names[pool.ids[at]]] = pool.values[at], pool.times[at]
    assert len(found) == lists.counts.sum()
    return found


def check_lists(ratings, ledger):
    users, items = ratings.users, ratings.items
    assert stored(users, items) == ledger.ratings
    assert {key[::-1]: held for key, held in stored(items, users).items()} == ledger.ratings
    for span in map(users.span, range(len(users))):
        times = users.pool.times[span]
        assert (np.diff(times) >= 0).all()
        assert users.pool.steps[span].tolist() == np.unique(times, return_inverse=True)[1].tolist()


def cells(blocks, statistic):
    """A line for each pair, in order: its row, its id and what the statistic holds for it."""
    lines = np.concatenate(
        [
            np.column_stack((b.rows.repeat(np.diff(b.offsets)), b.ids, flat(b.columns[statistic])))
            for b in blocks
        ]
    )
    return lines[np.lexsort((lines[:, 1], lines[:, 0]))]


def flat(column):
    return column.reshape(-1, np.prod(column.shape[1:], dtype=int))


@pytest.mark.parametrize("seed", range(len(TABLES)))
@pytest.mark.parametrize("in_pieces", [False, True])
def test_patched_rows_and_totals_equal_fresh_ones(seed, in_pieces, monkeypatch):
    monkeypatch.setattr(cache, "PATCH_COST", 1e-9)  # so that patching always pays
    if in_pieces:
        monkeypatch.setattr(delta, "PIECE_ENTRIES", 50)
        monkeypatch.setattr(by_user, "SMALLEST_PART", 1)
        monkeypatch.setattr(cache, "THREADED_ENTRIES", 0)
    rng, (by, statistics) = np.random.default_rng([seed, in_pieces]), TABLES[seed]
    recommender, ledger, patched = Recommender(), Ledger(), 0
    sizes = [3000, *rng.choice([1, 3, 10, 40, 300], 24)]
    for turn, size in enumerate(sizes):
        batch = random_batch(rng, size, top=4 if turn < 5 else 5)
        note(ledger, batch)
        recommender.apply(batch)
        with recommender.paused() as store:
            side, kept = store.sides[by], kept_for(statistics)
            table, rows = store.table(by, kept), side.subjects.numbers
            patched += table.follows_changes
            blocks, fresh = table.map(rows, kept, lambda b: b), side.build(rows, kept[0], kept)
            for each in kept:
                np.testing.assert_allclose(cells(blocks, each), cells([fresh], each), atol=1e-9)
            table._residents._credit[turn % 5 :: 5] = 0  # these rows stop being patched midway
            squares = Statistic(statistics[0].left, statistics[0].left)
            total = side.total(squares).copy()
            del side.diagonals.kept[squares]
            np.testing.assert_allclose(total, side.total(squares), atol=1e-9)
    assert patched >= len(sizes) - 2
    check_lists(store.ratings, ledger)


@pytest.mark.parametrize("seed", range(3))
def test_loads_in_parts_of_any_size_store_the_same(seed, monkeypatch):
    monkeypatch.setattr(by_user, "SMALLEST_PART", 1)
    monkeypatch.setattr(by_user, "LARGEST_PART", 400)
    monkeypatch.setattr(by_item, "THREADED_RATINGS", 0)
    monkeypatch.setattr(profiles, "COPIED_AT_ONCE", 100)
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


def test_vacated_rooms_are_reused():
    """Users who grow one after another leave the same rooms to each other."""
    recommender = Recommender()
    for user in range(20):
        for item in range(0, 60, 3):
            recommender.rate_many([user] * 3, range(item, item + 3))
    with recommender.paused() as store:
        assert (
            store.ratings.users.extent < 20 * profiles.ROOMS[profiles.ROOMS.searchsorted(60)] + 600
        )


def test_ids_are_numbered_once_and_ranked_in_text_order():
    names = ["b", "same-prefix-2", "é", "b", "same-prefix-10", "Ā", "ÿz", "a\0", "a", "é"]
    vocabulary = Vocabulary()
    for some in names[:5], names:
        numbers = vocabulary.add(Ids(some, np.arange(len(some), dtype=np.int32)))
        assert vocabulary.names_of(numbers) == some
    assert vocabulary.names == list(dict.fromkeys(names))
    assert vocabulary.names_of(vocabulary.ranks.argsort()) == sorted(set(names))


@pytest.mark.parametrize("size", [500, 30])
def test_rows_that_no_one_reads_stop_following(size):
    """Whether the writes come in bulk or as a trickle."""
    rng, recommender = np.random.default_rng(0), Recommender()
    recommender.apply(random_batch(rng, 3000))
    recommender.recommend(0)
    with recommender.paused() as store:
        (table,) = store._tables.values()
    recommender.apply(random_batch(rng, 3))
    assert table.follows_changes
    for _ in range(1000 // size):
        recommender.apply(random_batch(rng, size))
    assert not table.follows_changes


def test_queued_events_and_batches_keep_their_order():
    recommender, ratings = Recommender(), np.array([2.0, 2.0])
    recommender.rate("u", "A", 1, 7)
    recommender.rate_many(["u", "u"], ["A", "B"], ratings, [7, 7])
    recommender.rate("u", "B", 3, 7)
    ratings[:] = 5
    assert {each.item: each.rating for each in recommender.history("u")} == {"A": 2, "B": 3}
