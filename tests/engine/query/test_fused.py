"""The fused source gives exactly the general source's answers, and is really used."""

import sys
import time
import weakref

import numpy as np
import pytest

from streamrec import Recommender
from streamrec.engine.query.fused import model_top, source, weights
from streamrec.engine.query.fused.context import FusedContext
from streamrec.engine.query.sources import Scorer
from streamrec.errors import PluginError
from streamrec.plugin import ItemScores, Model, WeightedSum, hookimpl

USERS, ITEMS = 150, 400
WEIGHED = []


class Recent(WeightedSum):
    """Weighs by the clock."""

    name = "recent"

    def weigh(self, given):
        WEIGHED.append(len(given.rating))
        return np.where(given.rating > 1, given.time / 1e6 - 0.01, np.nan)


class Patchy(Model):
    """Has ties, scores below 0, and no score for some items."""

    name = "patchy"
    gives = "score"
    live = True

    top: float = 2.0

    def fit(self, data):
        counts = data.items.count
        return ItemScores(np.where(counts % 3 == 0, np.nan, np.minimum(counts % 5 - 2, self.top)))


class Boundless(Patchy):
    """Is at fault."""

    name = "boundless"

    def fit(self, data):
        return ItemScores(np.full(len(data.items), np.inf))


@hookimpl
def streamrec_combiners():
    return [Recent]


@hookimpl
def streamrec_models():
    return [Patchy, Boundless]


def loaded():
    """Skewed items and few distinct times, so that scores and ages tie."""
    rng, engine = np.random.default_rng(0), Recommender(plugins=[sys.modules[__name__]])
    users, items = rng.integers(0, USERS, 3000), (ITEMS * rng.random(3000) ** 2).astype(int)
    engine.rate_many(users, items, rng.integers(1, 6, 3000), 50_000 * rng.integers(0, 12, 3000))
    engine.rate("sour", 3, 1, 0)
    engine.rate("alone", "own", 5, 0)
    engine.track_many([1, 2, 3], [5, 6, 7], "click", timestamps=[600_000] * 3)
    for item in range(0, ITEMS + 20, 2):
        engine.upsert_item(item, title=f"Thing {item}", categories=f"Aisle {item % 14}")
    engine.hide(1)
    engine.forget(7)
    return engine


@pytest.fixture
def general_source(monkeypatch):
    """Calls a function without the fused source, on an engine that has never used it."""

    def call(function, *arguments):
        with monkeypatch.context() as patch:
            patch.setattr(source, "_plan_for", lambda *_: None)
            patch.setattr(FusedContext, "by_model", lambda *_: None)
            return function(*arguments)

    return call


UNUSUAL = [{"n": 300}, {"candidates": []}]
FILTERS = [
    *UNUSUAL,
    {},
    {"n": 200},
    {"offset": 7},
    {"keep_seen": True, "exclude": [0, 2, 3, "nothing"]},
    {"exclude": range(ITEMS)},
    {"categories": "Aisle 2", "exclude": [2]},
    {"categories": "Aisle 4", "n": 50},
    {"exclude_categories": ["Aisle 0", "Aisle 6"]},
    {"candidates": [0, 1, 5, 399, 410, "nothing"]},
    {"candidates": range(0, ITEMS, 9), "n": 3},
    {"diversity": 0.4, "n": 4, "offset": 2},
    {"explain": True, "n": 3, "offset": 1},
    {"explain": True, "n": 3, "diversity": 0.5, "categories": "Aisle 2"},
]


@pytest.mark.parametrize(
    ("top_k", "choices"),
    [
        (256, {}),
        (16, {"history": 3, "selector": "top-k:k=5"}),
        (2, {"blend": {"popular": 500}, "selector": "top-k:k=2", "fallback": "patchy"}),
        (40, {"blend": {"patchy": 90}, "similarity": "pearson", "selector": "all:negative=true"}),
        (40, {"blend": {"patchy:top=-1": 90}, "selector": "top-k:k=2"}),
        (256, {"combiner": "recent", "similarity": "jaccard", "fallback": "baseline"}),
        (30, {"model": "patchy"}),
    ],
)
def test_it_equals_the_general_source(top_k, choices, general_source, monkeypatch):
    def answers(engine):
        found, users = [], [0, 1, 2, 7, "sour", "alone", "unknown"]
        guests = [[4, 9], ["own"]]
        for round_ in range(2):
            for filters in FILTERS:
                options = filters | choices
                found += [engine.recommend(user, **options) for user in users]
                found += [engine.recommend_for(liked, **options) for liked in guests]
                many = engine.recommend_many(users, **options)
                found.append({name: column.tolist() for name, column in many.items()})
            engine.rate_many([0, 1], ["new", "new"], [6 + round_, 5], [700_000] * 2)
        return found

    monkeypatch.setattr(model_top, "TOP_K", top_k)
    for quick, general in zip(answers(loaded()), general_source(answers, loaded()), strict=True):
        assert quick == general


@pytest.mark.parametrize("filters", [each for each in FILTERS if each not in UNUSUAL])
def test_no_usual_query_scores_all_items(filters, monkeypatch):
    engine = loaded()
    monkeypatch.setattr(Scorer, "score", None)
    for user in (0, "sour", "alone", "unknown"):
        engine.recommend(user, **filters)
    assert engine.recommend_for([4, 9], **filters).items
    assert engine.trending(**filters).items


def test_it_equals_it_where_lists_reach_little_of_the_catalog(general_source):
    def answers():
        engine = loaded()
        for item in range(ITEMS, 6000):
            engine.upsert_item(item, title="Not rated yet")
        return [
            engine.recommend(user, n, blend=blend)
            for user in range(30)
            for n in (3, 60)
            for blend in ({}, {"trending": 3}, {"patchy": 40})
        ]

    assert answers() == general_source(answers)


def test_weights_are_remembered_by_all_that_a_combiner_sees(general_source, monkeypatch):
    def answers(engine):
        return [engine.recommend(user, combiner="recent") for user in range(USERS)]

    engine, expected = loaded(), general_source(answers, loaded())
    assert answers(engine) == answers(engine) == expected
    WEIGHED.clear()
    assert answers(engine) == expected
    assert not any(WEIGHED)
    monkeypatch.setattr(weights, "FEWEST_SLOTS", 2)
    monkeypatch.setattr(weights, "MOST_SLOTS", 32)
    assert answers(loaded()) == expected


def test_a_stale_blend_never_serves_an_exact_query(general_source):
    def rate_and_ask(engine, **options):
        engine.rate_many(range(20, 60), ["hit"] * 40, [5] * 40, [900_000] * 40)
        return engine.recommend(0, **options)

    engine = loaded()
    before = engine.recommend(0)
    assert rate_and_ask(engine, max_staleness=1000) == before
    assert engine.recommend(0) == general_source(rate_and_ask, loaded()) != before


def test_a_faulty_model_is_reported():
    with pytest.raises(PluginError, match="infinite"):
        loaded().recommend(0, blend={"boundless": 1})


def test_it_keeps_no_replaced_ratings_alive():
    engine = loaded()
    engine.recommend(0)
    with engine.paused() as store:
        old = weakref.ref(store.ratings.users.pool.values)
    engine.rate_many(np.arange(20_000) % 200, np.arange(20_000) // 200, [3] * 20_000)
    engine.summary()
    assert old() is None


def test_a_stale_blend_expires_though_nothing_more_is_written(monkeypatch):
    engine = loaded()
    before = engine.recommend(0, similarity="cosine")
    engine.rate_many(range(200, 240), ["hit"] * 40, [5] * 40, [900_000] * 40)
    assert engine.recommend(0, similarity="cosine", max_staleness=1000) == before
    # Another pipeline renews the lists that the two share, so that only the blend is old.
    engine.recommend(0, similarity="cosine", blend={})
    later = time.monotonic() + 2000
    monkeypatch.setattr(time, "monotonic", lambda: later)
    assert engine.recommend(0, similarity="cosine", max_staleness=1000) != before
