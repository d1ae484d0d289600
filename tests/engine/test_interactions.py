"""What a shop expects of types, repeats, orders, refunds, impressions, merges and expiry."""

import os
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from streamrec import Recommender
from streamrec.engine.ratings.interactions import MAX_REPEATS
from streamrec.errors import EventError, NoDataError
from streamrec.events import Batch, Event
from streamrec.synthetic import generate

DAY = 86_400


def summed_up(recommender, user):
    return [(row.item, row.type, row.count, row.timestamp) for row in recommender.history(user)]


def listed(answer):
    return [found.item for found in answer.items]


def test_a_repeat_makes_an_item_the_latest():
    r = Recommender()
    r.track_many(["u"] * 4, list("ABCA"), "view", [1, 2, 3, 4])
    assert summed_up(r, "u") == [("A", "view", 2, 4), ("C", "view", 1, 3), ("B", "view", 1, 2)]


def test_history_counts_the_strongest_type_and_has_the_latest_time():
    r = Recommender()
    for time, kind in enumerate(["view", "cart", "view", "cart", "click"]):
        r.track("u", "A", kind, time)
    assert summed_up(r, "u") == [("A", "cart", 2, 4)]
    assert r.history("u")[0].strength == 0.75


def test_what_is_bought_again_trends_above_a_fad():
    r = Recommender()
    for day in (0, 60):
        r.track_many(range(100), ["milk"] * 100, "purchase", [day * DAY] * 100)
    r.track("someone", "fad", "view", 60 * DAY)
    assert listed(r.trending()) == ["milk", "fad"]


def phones(bought_as):
    r = Recommender()
    for item in ("phone", "case"):
        r.track_many(range(20), [item] * 20, bought_as, [1] * 20)
    for item in ("phone", "rival"):
        r.track_many(range(20, 50), [item] * 30, "view", [1] * 30)
    return r


def test_purchases_outweigh_views():
    assert [each.id for each in phones("purchase").similar("phone").neighbors] == ["case", "rival"]
    assert [each.id for each in phones("view").similar("phone").neighbors] == ["rival", "case"]


def test_a_log_of_views_alone_has_the_similarities_and_trends_of_likes():
    batch, views, likes = generate(ratings=2000, users=80, items=60), Recommender(), Recommender()
    users, items = batch.users.tolist(), batch.items.tolist()
    views.track_many(users, items, "view", batch.times)
    likes.rate_many(users, items, timestamps=batch.times)
    similar = [r.similar_many(batch.items.names, similarity="nearby") for r in (views, likes)]
    assert similar[0]["similarity"] == pytest.approx(similar[1]["similarity"], abs=1e-8)
    trends = [[each.score for each in r.trending().items] for r in (views, likes)]
    assert trends[0] == pytest.approx(trends[1], abs=1e-8)


@pytest.mark.parametrize(("kind", "is_seen"), [("glance", True), ("impression", False)])
def test_a_type_without_strength_teaches_nothing(kind, is_seen):
    r = Recommender(event_types={"glance": 0})
    r.track_many(["a", "a", "b"], ["A", "B", "A"], "purchase", [1, 1, 1])
    before = r.trending(), r.similar("A")
    for item in "BC":
        r.track_many(["b", *range(50)], [item] * 51, kind, [2] * 51)
    assert (r.trending(), r.similar("A")) == before
    assert listed(r.recommend("b")) == ([] if is_seen else ["B"])


def test_impressions_are_kept_and_outdate_no_neighbour_list():
    r = Recommender()
    r.track_many(["a", "a"], ["A", "B"], "purchase", [1, 1])
    with r.paused() as store:
        version = store.ratings.lists_version
    r.track_many(["new", "new"], ["C", "C"], "impression", [2, 2], recommendations=["r1", "r2"])
    assert [row.recommendation for row in r.interactions("new")] == ["r1", "r2"]
    assert (store.ratings.lists_version, r.history("new")) == (version, [])
    r.forget("new")
    assert r.interactions("new") == []


@pytest.mark.parametrize(("order", "latest"), [(None, 2), ("o2", 3)])
def test_a_refund_leaves_the_other_purchases(order, latest):
    r = Recommender()
    r.track_many(["u"] * 3, ["A"] * 3, "purchase", [1, 2, 3], orders=["o1", "o2", "o3"])
    r.track("u", "A", "refund", 9, order=order)
    assert summed_up(r, "u") == [("A", "purchase", 2, latest)]


def test_a_refunded_item_stays_seen():
    r = Recommender()
    r.track_many(["u", "u", "v", "v"], list("ABAB"), "purchase", [1] * 4)
    r.track("u", "B", "refund", 2)
    assert (summed_up(r, "u"), listed(r.recommend("u"))) == ([("A", "purchase", 1, 1)], [])
    assert listed(r.recommend("u", keep_seen=True))[0] == "B"


def test_behaviour_alone_predicts_nothing():
    with pytest.raises(NoDataError, match="no ratings to predict from"):
        phones("purchase").predict(0, "rival")


def test_a_late_unrate_removes_only_what_came_before_it():
    r = Recommender()
    r.track_many(["u"] * 3, ["A"] * 3, "view", [1, 3, 5])
    r.unrate("u", "A", 2)
    assert [row.timestamp for row in r.interactions("u")] == [5, 3]


def test_typed_events_replace_the_untyped_ones_of_an_older_store():
    r, old = Recommender(), {"type": "behavior", "user": "u", "item": "A", "strength": 1}
    r.apply(Batch.of([Event.parse(old | {"timestamp": time}, 9) for time in (1, 3)]))
    assert summed_up(r, "u") == [("A", "behavior", 2, 3)]
    r.track_many(["u"] * 3, ["A"] * 3, "purchase", [1, 2, 3])
    assert [row.type for row in r.interactions("u")] == ["purchase"] * 3


def test_a_merge_can_be_repeated_and_erases_nothing_of_the_user():
    r = Recommender()
    r.track_many(["u", "u", "guest"], ["A", "B", "A"], "view", [1, 1, 2])
    r.unrate("guest", "B", 5)
    for _ in range(2):
        r.merge("guest", into="u")
        assert summed_up(r, "u") == [("A", "view", 2, 2), ("B", "view", 1, 1)]
        assert r.history("guest") == []
    with pytest.raises(EventError, match="into itself"):
        r.merge("u", into="u")


def test_a_bot_is_bounded_and_makes_no_trend():
    r = Recommender()
    r.track_many(range(30), ["liked"] * 30, "view", [50_000] * 30)
    r.track_many(["bot"] * 50_000, ["spam"] * 50_000, "view", np.arange(50_000))
    assert summed_up(r, "bot") == [("spam", "view", MAX_REPEATS, 49_999)]
    assert listed(r.trending()) == ["liked", "spam"]


def test_a_repeat_takes_under_24_bytes_and_expiry_frees_it_with_its_order_id():
    def purchases(day, orders):
        users, items = np.divmod(np.arange(5000), 50)
        r.track_many(users, items, "purchase", np.full(5000, day * DAY), orders=orders)
        r.summary()
        return tracemalloc.get_traced_memory()[0]

    r = Recommender()
    for day in range(3):  # compiles the kernels
        purchases(day, [f"o{day}"] * 5000)
    r.expire(2 * DAY)
    tracemalloc.start()
    try:
        first, *_, last = [purchases(day, None) for day in range(3, 14)]
        assert (last - first) / 50_000 < 24
        purchases(14, [f"order-{k}" for k in range(5000)])
        purchases(15, None)
        r.expire(15 * DAY)
        assert tracemalloc.get_traced_memory()[0] < first + 300_000
    finally:
        tracemalloc.stop()
    assert summed_up(r, 0)[0][2] == 1


@pytest.mark.parametrize(
    ("details", "reason"),
    [
        ({"values": [1, "much"]}, "row 1: value 'much' is not a number"),
        ({"values": [1, np.inf]}, "row 1: value inf is not a finite number"),
        ({"orders": ["o", 1.5]}, "row 1: order 1.5 is neither text"),
        ({"orders": ["o"]}, "2 users but 1 orders"),
    ],
)
def test_bad_details_are_refused(details, reason):
    with pytest.raises(EventError, match=reason):
        Recommender().track_many(["u", "u"], ["A", "B"], "purchase", **details)


def test_a_data_frames_gaps_mean_no_order_and_no_value():
    r, frame = Recommender(), pd.DataFrame({"order": [7, None], "value": [None, 19.9]})
    r.track_many(["u", "u"], ["A", "B"], "purchase", [2, 1], orders=frame.order, values=frame.value)
    assert [(row.order, row.value) for row in r.interactions("u")] == [("7", None), (None, 19.9)]


@pytest.mark.skipif("RATINGS_DATA" not in os.environ, reason="RATINGS_DATA is not set")
def test_online_retails_trend_equals_a_calculation_from_the_raw_rows():
    rows = pd.read_csv(
        Path(os.environ["RATINGS_DATA"], "online-retail", "orders.csv.xz"), dtype=str
    )
    rows = rows[rows.CustomerID.notna() & (rows.Quantity.astype(int) > 0)]
    rows["time"] = (pd.to_datetime(rows.InvoiceDate) - pd.Timestamp(0)).dt.total_seconds()
    r = Recommender()
    r.track_many(rows.CustomerID, rows.StockCode, "purchase", rows.time, orders=rows.InvoiceNo)

    lines = rows.drop_duplicates(["CustomerID", "StockCode", "time", "InvoiceNo"])
    faded = 2 ** ((lines.time - lines.time.max()) / (2 * DAY))
    trend = faded.groupby(lines.StockCode).sum()
    trend += 0.003 * lines.groupby("StockCode").CustomerID.nunique()
    expected = (trend / (trend.sum() + 1000)).nlargest(10)
    found = r.trending(10, events="purchase").items
    assert [each.item for each in found] == expected.index.tolist()
    assert [each.score for each in found] == pytest.approx(expected.tolist(), rel=1e-5)
