"""What a similarity's author may rely on: one direction, any unit, and the data's size."""

from types import ModuleType

import numpy as np
import pytest

from streamrec import Recommender
from streamrec.errors import PluginError, QueryError
from streamrec.plugin import (
    CO_RATINGS,
    COUNT,
    SUM_X,
    SUM_XY,
    Histogram,
    Statistic,
    centered,
    hookimpl,
    one,
    rating,
)
from tests.testing.wrong import similarity

LIKED = Histogram((3.5,))
AFTER = Statistic(one, one, (0.0, 0.0, 0.5, 1.0, 1.0))


def left_ratings(pairs):
    offsets, left, _ = pairs[CO_RATINGS]
    return np.add.reduceat(left, offsets[:-1])


ASYMMETRIC = {
    "totals": similarity(lambda p: p[COUNT] / p.left.count),
    "sums": similarity(lambda p: p[SUM_X], SUM_X),
    "histogram": similarity(lambda p: 1.0 + p[LIKED][:, 1, 0], LIKED),
    "co-ratings": similarity(left_ratings, CO_RATINGS),
    "window": similarity(lambda p: 0.1 + p[AFTER], AFTER),
}


@pytest.fixture(scope="module")
def table():
    random = np.random.default_rng(0)
    rated = random.random((50, 30)) < np.linspace(0.7, 0.1, 30)
    return random.integers(1, 6, rated.shape) * rated


def engine_of(table, component):
    plugin = ModuleType("plugin")
    plugin.streamrec_similarities = hookimpl(lambda: [component])
    engine, cells = Recommender(plugins=[plugin]), np.nonzero(table)
    engine.rate_many(*cells, table[cells], 1.6e9 + 3600 * (cells[0] * 7 + cells[1] * 11) % 9e4)
    return engine


@pytest.mark.parametrize("name", ASYMMETRIC)
def test_every_query_goes_from_the_rated_item_to_the_target(table, name):
    engine, choices = engine_of(table, ASYMMETRIC[name]), {"similarity": "wrong", "selector": "all"}
    found, weights = engine.similar_many(range(30), 30, **choices), np.zeros((30, 30))
    weights[found["id"].astype(int), found["neighbor"].astype(int)] = found["similarity"]
    assert not np.allclose(weights, weights.T)
    unrated, choices["combiner"] = np.flatnonzero(table[0] == 0), "weighted-average"
    expected = (table[0] @ weights / ((table[0] > 0) @ weights))[unrated]
    assert engine.predict_many([0] * len(unrated), unrated, **choices) == pytest.approx(expected)
    listed = {int(each.item): each.score for each in engine.recommend(0, 30, **choices).items}
    assert [listed[item] for item in unrated] == pytest.approx(expected)


def listed(engine, **choices):
    found = [engine.recommend(user, 10, similarity="wrong", **choices).items for user in range(12)]
    return [[(each.item, each.source) for each in items] for items in found]


@pytest.mark.parametrize(
    "choices",
    [{}, {"explain": True}, {"blend": {}}, {"by": "user"}, {"blend": {"popular": 20}}],
    ids=str,
)
def test_a_constant_factor_changes_no_list(table, choices):
    def times(factor):
        return similarity(lambda p: factor * p[SUM_XY] / (p.right.count + 0.37) / 10, SUM_XY)

    expected = listed(engine_of(table, times(1)), **choices)
    for factor in 1e-8, 1e-4, 1e3:
        assert listed(engine_of(table, times(factor)), **choices) == expected


@pytest.mark.parametrize(("name", "weight"), [("cosine", 10), ("nearby", 3)])
def test_the_source_is_the_largest_part(table, name, weight):
    engine, sources = engine_of(table, ASYMMETRIC["sums"]), set()
    choices = {"similarity": name, "blend": {"popular": weight}}
    for user in range(12):
        explained = engine.recommend(user, 30, explain=True, **choices).items
        for each, plain in zip(explained, engine.recommend(user, 30, **choices).items, strict=True):
            part = sum(reason.weight for reason in each.because if reason.kind == "popular")
            assert each.source == ("popular" if part > each.score / 2 else "neighbors")
            assert (plain.source, plain.score) == (each.source, pytest.approx(each.score))
            sources.add(each.source)
    assert sources == {"popular", "neighbors"}


@pytest.mark.parametrize("by", ["item", "user"])
def test_the_size_counts_only_those_with_ratings(table, by):
    sizes = set()

    def note(pairs):
        sizes.add((pairs.n_users, pairs.n_items, pairs.n_ratings, pairs.mean_total(SUM_X)))
        return pairs[COUNT]

    engine = engine_of(table, similarity(note))
    engine.rate("gone", "withdrawn", 3)
    engine.similar(0, similarity="wrong", by=by)
    engine.forget("gone")
    sizes.clear()
    engine.similar(0, similarity="wrong", by=by)
    users, items = table.shape if by == "item" else table.shape[::-1]
    assert sizes == {(users, items, np.count_nonzero(table), table.sum() / items)}


def test_weighted_sum_adds_similarities_times_ratings(table):
    engine, rated = engine_of(table, ASYMMETRIC["totals"]), (table > 0) * 1.0
    choices = {"similarity": "wrong:shrink=0", "selector": "all", "combiner": "weighted-sum"}
    expected = table[0] @ (rated.T @ rated / rated.sum(axis=0)[:, None])
    found = {int(each.item): each.score for each in engine.recommend(0, 30, **choices).items}
    assert found == pytest.approx({item: expected[item] for item in np.flatnonzero(table[0] == 0)})


@pytest.mark.parametrize(
    ("read", "name"),
    [
        (SUM_XY, "SUM_XY"),
        (CO_RATINGS, "CO_RATINGS"),
        (Statistic(centered, rating), r"Statistic\(centered, rating\)"),
        (LIKED, r"Histogram\(edges=\(3.5,\)\)"),
    ],
)
def test_an_error_names_the_statistic(table, read, name):
    with pytest.raises(PluginError, match=f"does not declare: {name}$"):
        engine_of(table, similarity(lambda p: p[read])).similar(0, similarity="wrong")


@pytest.mark.parametrize("option", ["shrink=1e308", f"min_support={10**30}"])
def test_an_option_too_large_to_compute_with_is_refused(option):
    with pytest.raises(QueryError, match="is too large"):
        Recommender().similar(0, similarity=f"cosine:{option}")
