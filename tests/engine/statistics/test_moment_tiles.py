"""Tiles only save time: their sums equal those of dense matrices."""

import numpy as np
import pytest

from streamrec import Recommender
from streamrec.deadlines import Deadline
from streamrec.engine.statistics import build, build_moment_tiles
from streamrec.engine.statistics.build_moment_tiles import ROWS, tile_sums, tiles_for
from streamrec.engine.statistics.build_moments import Moments
from streamrec.engine.statistics.window import plain_costs

USERS, ITEMS = 500, 150
KINDS = [
    Moments(is_centered, *parts)
    for parts in ((True, False), (False, True), (True, True))
    for is_centered in (True, False)
]


@pytest.fixture(autouse=True)
def same_tiles_on_any_processor(monkeypatch):
    monkeypatch.setattr(build_moment_tiles, "RATING_TERMS", 5)


def matrix(levels):
    """By user and item, with NaN for no rating. The first items are the most popular."""
    rng = np.random.default_rng(0)
    ratings = rng.choice(np.array(levels, float), (USERS, ITEMS))
    ratings[:20] = levels[0]  # all at their mean
    ratings[rng.random((USERS, ITEMS)) > np.linspace(0.9, 0.2, ITEMS)] = np.nan
    return ratings


def loaded(ratings):
    engine, (users, items) = Recommender(scale=(-40, 40)), np.nonzero(~np.isnan(ratings))
    engine.rate_many(users, items, ratings[users, items])
    engine.summary()
    return engine


def tiled(moments, ratings):
    """The items of each tile, with their sums by row, item and plane."""
    stored = loaded(ratings)._store.ratings
    items, users = stored.items, stored.users
    names, rows = np.array(items.vocabulary.names, int), items.numbers
    for group in tiles_for(moments, items, users, rows, plain_costs(items.pool, users.pool, rows)):
        yield names[group], tile_sums(moments, items, users, rows[group])[:, names.argsort()]


@pytest.mark.parametrize("moments", KINDS)
@pytest.mark.parametrize("levels", [[3, 1, 2, 4, 5], [0, -31.75, 0.25, 2.5, 31.75]])
def test_sums_equal_products_of_dense_matrices(moments, levels, monkeypatch):
    monkeypatch.setattr(build_moment_tiles, "RATINGS_AT_ONCE", 5000)
    ratings = matrix(levels)
    present = 1.0 - np.isnan(ratings)
    x = np.nan_to_num(ratings - moments.is_centered * np.nanmean(ratings, 1, keepdims=True))
    factors = [(present, present), (x, x)]
    for feature in [x] * moments.has_sums + [x * x] * moments.has_squares:
        factors += (feature, present), (present, feature)
    expected = np.stack([left.T @ right for left, right in factors], axis=2)
    tiles = list(tiled(moments, ratings))
    assert [len(items) for items, _ in tiles] == [ROWS, ROWS, ITEMS - 2 * ROWS]
    for items, sums in tiles:
        np.testing.assert_allclose(sums, expected[items], rtol=1e-12, atol=1e-9)


@pytest.mark.parametrize("misfit", [2.3, 32, -32])
def test_a_row_that_does_not_fit_in_bytes_is_in_no_tile(misfit):
    ratings = matrix([3, 1, 5])
    ratings[30, -1] = misfit
    items = np.concatenate([items for items, _ in tiled(KINDS[2], ratings)])
    assert len(items) == 2 * ROWS and ITEMS - 1 not in items


def with_one_more_user(*first_two, of_a_new_item):
    ratings = np.pad(matrix([3, 1, 5]), (0, 1), constant_values=np.nan)
    ratings[-1, [0, 1, -1]] = *first_two, of_a_new_item
    return ratings


def test_a_row_with_a_rating_just_off_its_mean_is_in_no_tile():
    tiles = list(tiled(KINDS[2], with_one_more_user(3, 4, of_a_new_item=2 + 1e-14)))
    assert tiles and all(0 not in items for items, _ in tiles)


def test_a_partner_just_off_its_mean_counts_as_zero():
    items, sums = next(tiled(KINDS[2], with_one_more_user(3, 4, of_a_new_item=3.5 + 1e-14)))
    _, xy, _, yy = sums[list(items).index(0), -1]
    assert xy == yy == 0


@pytest.mark.parametrize("similarity", ["adjusted-cosine", "residual-cosine"])
def test_lists_equal_those_without_tiles_after_edits(similarity, monkeypatch):
    def lists():
        engine = loaded(matrix([3, 1, 2, 4, 5]))
        engine.similar_many(range(60), similarity=similarity)
        engine.rate_many(range(0, USERS, 2), [7] * (USERS // 2), [2.5] * (USERS // 2))
        engine.forget(33)
        found = engine.similar_many(range(ITEMS), 20, similarity=similarity)
        return {name: column.tolist() for name, column in found.items()}

    with_tiles = lists()
    monkeypatch.setattr(build, "tiles_for", lambda *_: [])
    assert with_tiles == lists() and with_tiles["id"]


def test_a_query_offers_no_pause_that_would_waste_part_of_a_tile(monkeypatch):
    monkeypatch.setattr("streamrec.engine.statistics.rows.BLOCK_PAIRS", 10 * ITEMS)
    engine, deadline, pauses = loaded(matrix([3, 1, 2, 4, 5])), Deadline(600, "late"), []
    deadline.on_pause = pauses.append
    choices = {"similarity": "adjusted-cosine", "history": 2 * ROWS, "max_staleness": 60}
    deadline.run(lambda: engine.recommend_for(range(2 * ROWS), **choices))
    assert len(pauses) == 1


def test_rows_from_a_tile_are_patched_for_fewer_writes_than_rows_built_alone(monkeypatch):
    monkeypatch.setattr("streamrec.engine.statistics.cache.BUILD_COST", 0)

    def writes_until_dropped():
        engine = loaded(matrix([3, 1, 2, 4, 5]))
        engine.similar_many(range(ROWS), similarity="adjusted-cosine")
        (table,) = engine._store._caches.tables.values()
        writes = 0
        while table.follows_changes and writes < USERS:
            engine.rate(USERS - (writes := writes + 1), 0, 2.5)
            engine.summary()
        return writes

    from_a_tile = writes_until_dropped()
    monkeypatch.setattr(build, "tiles_for", lambda *_: [])
    assert 0 < 2 * from_a_tile < writes_until_dropped()
