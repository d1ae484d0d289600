"""`Recommender` as a program uses it."""

import gc
import math
import signal
import threading
import tracemalloc
import weakref

import numpy as np
import pandas as pd
import pytest

from streamrec import Recommender
from streamrec.engine.ratings import by_item
from streamrec.errors import EventError, NoDataError, QueryError, SettingsError
from streamrec.events import Batch
from streamrec.results import Rated
from streamrec.synthetic import generate


@pytest.fixture(scope="module")
def loaded():
    recommender = Recommender()
    recommender.apply(generate(ratings=4000, users=100, items=150))
    return recommender


def some_users(recommender, count):
    return sorted(set(next(recommender.dump()).users.names))[:count]


def test_repeating_and_reordering_dated_events_changes_nothing():
    recommender = Recommender()
    for rating, time in [(2, 1), (5, 2), (5, 2), (2, 1)]:
        recommender.rate("u1", "A", rating, time)
    assert recommender.history("u1") == [Rated("A", 5, 2)]


def test_an_unrated_item_leaves_no_trace():
    recommender, fresh = Recommender(), Recommender()
    for each in (recommender, fresh):
        each.rate("u1", "B", 4, 10)
    for rating in (5, 1):
        recommender.rate("u1", "A", rating)
        recommender.recommend("u1")
    recommender.unrate("u1", "A")
    assert recommender.history("u1") == fresh.history("u1")
    assert recommender.recommend("u2") == fresh.recommend("u2")
    for model in (None, "baseline"):
        assert recommender.predict("u1", "A", model=model) == fresh.predict("u1", "A", model=model)
    assert recommender.similar("B").neighbors == []
    summary = recommender.summary()
    assert (summary.ratings, summary.items, summary.scale) == (1, 1, (4, 4))


def test_a_marker_beats_older_ratings_until_the_user_is_forgotten():
    recommender = Recommender()
    recommender.unrate("u1", "A", 20)
    recommender.rate("u1", "A", 5, 10)
    assert recommender.history("u1") == []
    recommender.forget("u1")
    recommender.rate("u1", "A", 5, 10)
    assert recommender.history("u1") == [Rated("A", 5, 10)]


def test_a_forgotten_id_is_in_no_dump():
    recommender = Recommender()
    recommender.rate_many(["gone", "kept"], ["only-theirs", "A"], [5, 4])
    recommender.unrate("gone", "B")
    recommender.forget("gone")
    (batch,) = recommender.dump()
    assert (list(batch.users.names), list(batch.items.names)) == (["kept"], ["A"])


@pytest.mark.parametrize("rating", [math.nan, math.inf, "five", "", None, 7])
def test_a_bad_rating_is_refused_and_the_next_applied(rating):
    recommender = Recommender(scale=(1, 5))
    with pytest.raises(EventError, match="rating"):
        recommender.rate("u1", "A", rating)
    with pytest.raises(EventError, match="rating"):
        recommender.rate_many(["u1", "u1"], ["C", "A"], [3, rating])
    recommender.rate("u1", "B", 4)
    assert [rated.item for rated in recommender.history("u1")] == ["B"]


def test_ids_come_back_as_typed():
    items = ["007", "7", "16777216", "16777217", "034545104X"]
    recommender = Recommender()
    recommender.rate_many([42] * 5, items, [5] * 5)
    assert sorted(rated.item for rated in recommender.history("42")) == sorted(items)
    assert sorted(found.item for found in recommender.recommend("new").items) == sorted(items)


def test_an_unknown_user_gets_a_named_fallback_and_is_not_stored(loaded):
    known = len(loaded._store.ratings.users)
    answer = loaded.recommend("nobody")
    assert {found.source for found in answer.items} == {"trending"}
    assert "no ratings" in answer.note
    assert loaded.predict("nobody", "nothing").source == "baseline"
    assert len(loaded._store.ratings.users) == known


def test_an_empty_recommender_says_so():
    recommender = Recommender()
    assert recommender.recommend("u1").items == []
    assert recommender.similar("A").neighbors == []
    assert len(recommender.similar_many(["A"])["id"]) == 0
    with pytest.raises(NoDataError):
        recommender.predict("u1", "A")


def test_batch_queries_equal_single_ones(loaded):
    users = [*some_users(loaded, 20), "nobody"]
    for choices in ({}, {"by": "user"}, {"model": "popular"}, {"combiner": "mean-centered"}):
        many = pd.DataFrame(loaded.recommend_many(users, 5, **choices))
        single = [
            (user, found.item, found.score, found.source)
            for user in users
            for found in loaded.recommend(user, 5, **choices).items
        ]
        assert list(many.itertuples(index=False, name=None)) == single

    items = [*many["item"][:6], "nothing", many["item"][0]]
    many = pd.DataFrame(loaded.similar_many(items, 3))
    single = [
        (item, found.id, found.similarity, found.support)
        for item in items
        for found in loaded.similar(item, 3).neighbors
    ]
    assert list(many.itertuples(index=False, name=None)) == single


def test_a_bare_like_is_never_a_dislike():
    recommender = Recommender()
    recommender.rate_many(["u1", "u2", "u2"], ["A", "A", "B"])
    recommender.recommend("u1")
    recommender.rate_many(["u3", "u3"], ["C", "D"], [1, 5])
    best = recommender.recommend("u1").items[0]
    assert (best.item, best.source) == ("B", "neighbors")
    assert (
        recommender.predict("u1", "B", similarity="cosine", combiner="weighted-average").rating == 5
    )


def test_stale_lists_are_reused_only_on_request():
    recommender = Recommender()
    recommender.rate_many(["u1", "u2", "u2"], ["A", "A", "B"])
    recommender.similar("A", max_staleness=60)
    recommender.rate_many(["u2"], ["C"])
    assert [found.id for found in recommender.similar("A", max_staleness=60).neighbors] == ["B"]
    assert {found.id for found in recommender.similar("A").neighbors} == {"B", "C"}


def test_a_stale_answer_still_follows_the_users_own_ratings():
    recommender = Recommender()
    recommender.rate_many(["u1", "u2", "u2", "u2"], ["A", "A", "B", "C"])
    assert recommender.recommend("u1", max_staleness=60).items[0].item == "B"
    recommender.rate_many(["u1", "u1", "u3", "u3"], ["B", "new", "new", "newer"])
    listed = {found.item for found in recommender.recommend("u1", max_staleness=60).items}
    assert listed == {"C", "newer"}


@pytest.mark.parametrize(
    ("choices", "message"),
    [
        ({"similarity": "cosin"}, "did you mean 'cosine'"),
        ({"selector": "top-k:kk=3"}, "did you mean 'k'"),
        ({"selector": "top-k:k=0"}, "greater than or equal to 1"),
        ({"selector": "top-k:3"}, "option=value"),
        ({"simlarity": "cosine"}, "did you mean 'similarity'"),
        ({"pipeline": "recomend"}, "did you mean 'recommend'"),
        ({"similarity": "nearby", "by": "user"}, "only between items"),
        ({"model": "popular", "similarity": "cosine"}, "a model answers by itself"),
        ({"combiner": "baseline", "blend": {"popular": 1}}, "gives ratings"),
        ({"n": 0}, "from 1 to"),
        ({"max_staleness": math.inf}, "number of seconds"),
    ],
)
def test_a_query_that_makes_no_sense_is_refused_with_the_reason(loaded, choices, message):
    with pytest.raises(QueryError, match=message):
        loaded.recommend("anyone", **choices)


def test_a_ranking_score_is_never_a_rating(loaded):
    for choices in ({"combiner": "sum"}, {"model": "popular"}):
        with pytest.raises(QueryError, match="not ratings"):
            loaded.predict("anyone", "anything", **choices)


def test_a_configured_pipeline_is_checked_at_once():
    with pytest.raises(SettingsError, match=r"\[pipelines.mine\].*did you mean 'pearson'"):
        Recommender(pipelines={"mine": {"similarity": "pearsn"}})


def test_a_dropped_recommender_frees_its_memory_at_once():
    recommender = Recommender()
    recommender.apply(generate(ratings=2000, users=60, items=80))
    (user,) = some_users(recommender, 1)
    recommender.predict(user, recommender.recommend(user).items[0].item)
    ratings = weakref.ref(recommender._store.ratings.users)
    gc.disable()
    try:
        del recommender
        assert ratings() is None
    finally:
        gc.enable()


@pytest.mark.parametrize("scale", [None, (1, 5)])
def test_harsh_stars_are_not_counts(scale):
    recommender = Recommender(scale=scale)
    recommender.rate_many(range(300), ["A"] * 300, [1] * 130 + [2] * 110 + [3, 4, 5] * 20)
    recommender.rate(1, "B", 5)
    assert [found.source for found in recommender.recommend(0).items] == ["trending"]


def test_ctrl_c_waits_until_a_batch_is_whole(monkeypatch):
    def interrupted(*arguments):
        signal.raise_signal(signal.SIGINT)
        store(*arguments)

    store, recommender = by_item.ItemProfiles.store, Recommender()
    monkeypatch.setattr(by_item.ItemProfiles, "store", interrupted)
    with pytest.raises(KeyboardInterrupt):
        recommender.apply(Batch.parse(["u1", "u2"], ["A", "B"], [1, 5], None, 0.0))
    assert (recommender.summary().ratings, recommender.summary().items) == (2, 2)


def test_similar_works_where_a_model_recommends():
    recommender = Recommender(pipelines={"recommend": {"model": "popular"}})
    recommender.rate_many(["u1", "u1"], ["A", "B"])
    assert [found.id for found in recommender.similar("A").neighbors] == ["B"]


def test_batch_lists_do_not_depend_on_the_budget(loaded):
    small, users = Recommender(memory="1MB"), some_users(loaded, 40)
    small.apply(next(loaded.dump()))
    assert pd.DataFrame(small.recommend_many(users)).equals(
        pd.DataFrame(loaded.recommend_many(users))
    )


def test_a_crowd_and_a_bot_stay_within_the_budget():
    budget, crowd, bot = 20 * 10**6, np.arange(65_000), np.arange(100_000)
    recommender = Recommender(memory=budget)
    recommender.rate_many(crowd, crowd % 1000, crowd % 5 + 1)
    recommender.rate_many(["bot"] * len(bot), bot, bot % 5 + 1, np.zeros(len(bot)))
    recommender.recommend(7)
    tracemalloc.start()
    for round_ in range(2):
        assert len(recommender.recommend(7).items) == 10
        assert len(recommender.similar(9, similarity="adjusted-cosine").neighbors) == 10
        assert len(recommender.similar("bot", by="user").neighbors) == 10
        recommender.predict("bot", 5)
        recommender.rate("bot", f"new{round_}", 2)
    recommender.recommend("bot")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert recommender.summary().memory_used <= budget
    assert peak < budget + 400 * (len(crowd) + len(bot))


def test_queries_and_writes_from_several_threads_end_in_the_same_state():
    batch = generate(ratings=2000, users=60, items=80)
    shared, fresh = Recommender(), Recommender()
    fresh.apply(batch)
    users = some_users(fresh, 10)

    def write_and_ask(thread_number):
        for start in range(thread_number * 50, len(batch), 150):
            shared.apply(batch.take(slice(start, start + 50)))
            shared.recommend(users[thread_number])

    threads = [
        threading.Thread(target=write_and_ask, args=(thread_number,)) for thread_number in range(3)
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert [shared.recommend(user) for user in users] == [fresh.recommend(user) for user in users]


def test_without_a_log_events_expire_by_the_clock(monkeypatch):
    now = [1_000_000.0]
    monkeypatch.setattr("streamrec.engine.recommender.time.time", lambda: now[0])
    r = Recommender(expire_after=1000)
    r.rate_many(["u"] * 3, ["A", "B", "C"], [5] * 3, [now[0] - 2000, now[0] - 500, now[0]])
    assert [rated.item for rated in r.history("u")] == ["C", "B"]
    now[0] += 600
    assert [rated.item for rated in r.history("u")] == ["C"]
