"""Cached rows and diagonals that were patched equal freshly built ones."""

import numpy as np
import pytest

from streamrec import Recommender
from streamrec.builtin.similarities import AdjustedCosine
from streamrec.engine.ratings import by_user, delta
from streamrec.engine.statistics import cache
from streamrec.engine.statistics.rows import statistics_to_cache
from streamrec.plugin import Histogram, Statistic, centered, one, rating
from tests.engine.ratings.batches import check_lists, note, random_batch
from tests.engine.reference import Ledger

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
    monkeypatch.setattr("streamrec.engine.statistics.rows.REPATCH_COST", 0)
    rng, (by, statistics) = np.random.default_rng([seed, in_pieces]), TABLES[seed]
    recommender, ledger, patched = Recommender(), Ledger(), 0
    sizes = [3000, *rng.choice([1, 3, 10, 40, 300], 24)]
    for turn, size in enumerate(sizes):
        batch = random_batch(rng, size, top=4 if turn < 5 else 5)
        note(ledger, batch)
        recommender.apply(batch)
        with recommender.paused() as store:
            side, kept = store.sides[by], statistics_to_cache(statistics)
            table, rows = store.table(by, kept), side.subjects.numbers
            patched += table.follows_changes
            blocks, fresh = table.map(rows, kept, lambda b: b), side.build(rows, kept[0], kept)
            for each in kept:
                np.testing.assert_allclose(cells(blocks, each), cells([fresh], each), atol=1e-9)
            table._cache._credit[turn % 5 :: 5] = 0  # these rows stop being patched midway
            squares = Statistic(statistics[0].left, statistics[0].left)
            total = side.total(squares).copy()
            del side.diagonals.kept[squares]
            np.testing.assert_allclose(total, side.total(squares), atol=1e-9)
    assert patched >= len(sizes) - 2
    check_lists(store.ratings, ledger)


@pytest.mark.parametrize("size", [500, 30])
def test_rows_that_no_one_reads_stop_following(size):
    """Whether the writes come in bulk or as a trickle."""
    rng, recommender = np.random.default_rng(0), Recommender()
    recommender.apply(random_batch(rng, 3000))
    recommender.recommend(0)
    with recommender.paused() as store:
        (table,) = store._caches.tables.values()
    recommender.apply(random_batch(rng, 3))
    assert table.follows_changes
    for _ in range(1000 // size):
        recommender.apply(random_batch(rng, size))
    assert not table.follows_changes


def test_centred_rows_are_cached_only_while_few_raters_change_between_reads():
    rng, recommender = np.random.default_rng(0), Recommender()
    recommender.apply(random_batch(rng, 3000))
    with recommender.paused() as store:
        table = store.table("item", statistics_to_cache(AdjustedCosine.statistics))
    for size, is_cached in (300, False), (300, False), (1, True):
        recommender.apply(random_batch(rng, size))
        recommender.similar_many(range(10), similarity="adjusted-cosine")
        assert table.follows_changes == is_cached
