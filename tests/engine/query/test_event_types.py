"""The queries and options that tell types of event apart."""

import numpy as np
import pytest

from streamrec.engine import Recommender
from streamrec.errors import NoDataError, QueryError


def traffic(seed=0, size=1500):
    rng = np.random.default_rng(seed)
    types = rng.choice(["view", "cart", "purchase"], size)
    return rng.integers(0, 80, size), rng.integers(0, 50, size), types, rng.integers(1, 10**6, size)


@pytest.mark.parametrize("choices", [{}, {"model": "popular"}, {"by": "user"}], ids=str)
def test_events_gives_what_a_log_of_only_those_types_would(choices):
    mixed, only = Recommender(pipelines={"bought": {"events": "purchase"}}), Recommender()
    for seed, size in (0, 1500), (1, 20):
        users, items, types, times = traffic(seed, size)
        mixed.track_many(users, items, types, times)
        kept = types == "purchase"
        only.track_many(users[kept], items[kept], "purchase", times[kept])
        for options in {"events": "purchase"}, {"pipeline": "bought"}:
            for user in range(3):
                found = mixed.recommend(user, **options, **choices)
                assert found.items == only.recommend(user, **choices).items
            assert mixed.similar(3, **options).neighbors == only.similar(3).neighbors
            assert mixed.audience(3, **options, **choices) == only.audience(3, **choices)
            batch = mixed.recommend_many(range(9), **options, **choices)
            assert (batch["item"] == only.recommend_many(range(9), **choices)["item"]).all()
    assert mixed.trending(events="click").note == "there are no events of these types yet"


def test_exclude_seen_lets_what_was_only_viewed_come_back():
    engine = Recommender(pipelines={"repeats": {"keep_seen": True}})
    engine.track_many(*traffic())
    bought = {row.item for row in engine.interactions(0) if row.type == "purchase"}
    assert bought < {row.item for row in engine.history(0)}
    wanted = engine.recommend(0, 50, keep_seen=True, exclude=bought).items
    for pipeline in "recommend", "repeats":
        assert engine.recommend(0, 50, exclude_seen="purchase", pipeline=pipeline).items == wanted
    batch = engine.recommend_many([0], 50, exclude_seen="purchase")
    assert batch["item"].tolist() == [result.item for result in wanted]
    with pytest.raises(QueryError, match="did you mean 'purchase'"):
        engine.recommend(0, exclude_seen="purchases")


@pytest.mark.parametrize("options", [{}, {"explain": True}, {"n": 300}, {"items": [1]}], ids=str)
def test_a_refunded_item_stays_seen(options):
    engine = Recommender()
    engine.track_many(*traffic())
    best = engine.recommend(0, **options).items[0].item
    engine.track(0, best, "purchase", 5)
    engine.track(0, best, "refund", 6)
    for _ in range(2):
        assert best not in [result.item for result in engine.recommend(0, **options).items]
    assert best not in engine.recommend_many([0])["item"]


def test_history_counts_what_interactions_lists():
    engine = Recommender()
    engine.upsert_item("tea", title="Tea")
    for time, order in enumerate("ABC", 1):
        engine.track("ann", "tea", "purchase", time, order=order, value=4.5)
    engine.track("ann", "tea", "refund", 9, order="B")
    engine.track("ann", "tea", "view", 5)
    (row,) = engine.history("ann")
    assert (row.type, row.count, row.timestamp, row.title) == ("purchase", 2, 5, "Tea")
    assert [(each.type, each.order, each.refunded) for each in engine.interactions("ann")] == [
        ("refund", "B", False),
        ("view", None, False),
        ("purchase", "C", False),
        ("purchase", "B", True),
        ("purchase", "A", False),
    ]


def test_a_prediction_needs_ratings():
    engine = Recommender()
    engine.track_many(*traffic())
    with pytest.raises(NoDataError, match="no ratings to predict from"):
        engine.predict(0, 1)
    engine.rate(1, 1, 4)
    assert 1 <= engine.predict(0, 1).rating <= 5


def test_an_explanation_names_the_strongest_type_of_behaviour():
    r = Recommender(event_types={"wishlist": 0.5})
    r.track_many(["bob"] * 4, ["kettle", "lamp", "mug", "teapot"], "purchase")
    r.track_many(["ann"] * 3, ["kettle", "lamp", "mug"], "view")
    r.track("ann", "kettle", "purchase")
    r.track("ann", "mug", "wishlist")

    def texts(**options):
        reasons = r.recommend("ann", explain=True, **options).items[0].because
        return {each.text.partition(" (")[0] for each in reasons if each.kind == "rating"}

    assert texts() == {"bought kettle", "viewed lamp", "had a wishlist event for mug"}
    assert texts(items=["lamp"]) == {"bought kettle", "liked lamp", "had a wishlist event for mug"}
    assert texts(events=["view", "purchase"]) == {"bought kettle", "viewed lamp", "viewed mug"}
