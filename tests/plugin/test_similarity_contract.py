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
