"""The ranker's signals against plain calculations, and the built-in pipelines."""

import math
from collections import Counter
from itertools import product

import pytest

from tests.builtin import shop
from tests.builtin.shop import DAY, START, event

EVENTS = shop.events(visits=120, users=12, items=25)
NOW = max(each.time for each in EVENTS)


@pytest.fixture(scope="module")
def engine():
    return shop.engine(EVENTS)


def steps_ago(user):
    own = [each for each in EVENTS if each.user == user]
    times = sorted({each.time for each in own}, reverse=True)
    return [(each, times.index(each.time)) for each in own]


def summed(pairs):
    sums = Counter()
    for key, value in pairs:
        sums[key] += value
    return dict(sums)


def of_item(item):
    return [each for each in EVENTS if each.item == item]


ITEMS = {each.item for each in EVENTS}
OWN = steps_ago("u1")
MODELS = {
    "frequency:decay=0.8": summed((each.item, each.rating * 0.8**ago) for each, ago in OWN),
    "recency": {each.item: 1 / (1 + ago) for each, ago in OWN},
    "recency:unit=days": {each.item: 1 / (1 + (NOW - each.time) / DAY) for each, _ in OWN},
    "best-sellers:half_life=2": summed(
        (each.item, each.rating * 0.5 ** ((NOW - each.time) / DAY / 2)) for each in EVENTS
    ),
    "repeat-rate": {
        item: (len(found) - len({each.user for each in found})) / (len(found) + 10)
        for item, found in zip(ITEMS, map(of_item, ITEMS), strict=True)
    },
    "newest": {item: 1 / (1 + (NOW - of_item(item)[0].time) / DAY / 30) for item in ITEMS},
}


@pytest.mark.parametrize("model", MODELS)
def test_a_model_gives_its_formula(engine, model):
    found = engine.recommend("u1", 100, model=model, keep_seen=True).items
    assert {each.item: each.score for each in found} == pytest.approx(MODELS[model], abs=1e-8)


def entries(user):
    """By item: the freshness of its latest time, and how many steps ago that was."""
    latest = {each.item: each.time for each, _ in steps_ago(user)}
    return {
        item: (1 / (1 + (NOW - time) / DAY / 3), len({t for t in latest.values() if t > time}))
        for item, time in latest.items()
    }


ROWS = {user: entries(user) for user in {each.user for each in EVENTS}}


def four_most_similar(weights, power, rows=ROWS):
    alike = {
        user: sum(weights.get(item, 0) * math.sqrt(fresh) for item, (fresh, _) in row.items())
        / (len(row) + 20) ** power
        for user, row in rows.items()
        if user != "u1"
    }
    return dict(sorted(alike.items(), key=lambda each: each[1])[-4:])


def scores_by(engine, model):
    found = engine.recommend("u1", 100, model=model, keep_seen=True).items
    return {each.item: each.score for each in found}


@pytest.mark.parametrize("days", [3, 0])
def test_similar_users_give_their_formula(engine, days):
    rows = ROWS if days else {user: dict.fromkeys(row, (1, 0)) for user, row in ROWS.items()}
    weights = {
        item: (1 + ago) ** -0.5 / math.sqrt(sum(item in row for row in ROWS.values()) + 5)
        for item, (_, ago) in ROWS["u1"].items()
    }
    weights = {item: weight / max(weights.values()) for item, weight in weights.items()}
    expected = summed(
        (item, similarity**2 * fresh)
        for user, similarity in four_most_similar(weights, 0.5, rows).items()
        for item, (fresh, _) in rows[user].items()
    )
    found = scores_by(engine, f"similar-users:k=4,history=100,days={days}")
    assert found == pytest.approx(expected, abs=1e-8)


def test_similar_sequences_give_their_formula(engine):
    weights = {item: 1 / (1 + ago) for item, (_, ago) in ROWS["u1"].items()}
    expected = Counter()
    for row in map(ROWS.get, four_most_similar(weights, 0.25)):
        for item, (fresh, ago) in row.items():
            nearness = sum(
                weights.get(match, 0) * 0.7 ** abs(since - ago) * (1 if since >= ago else 0.5)
                for match, (_, since) in row.items()
            )
            expected[item] += nearness**3 * fresh / (len(row) + 20) ** 0.25
    found = scores_by(engine, "similar-sequences:k=4,history=100,days=3,decay=0.7")
    assert found == pytest.approx(dict(expected), abs=1e-8)


def neighbors(engine, similarity):
    found = engine.similar("i3", 100, similarity=similarity, selector="all").neighbors
    return {each.id: each.similarity for each in found}


def test_follows_has_a_direction_and_counts_repeats(engine):
    sums = summed(
        (later.item, 1 / (ago - since))
        for user in {each.user for each in EVENTS}
        for (first, ago), (later, since) in product(steps_ago(user), repeat=2)
        if first.item == "i3" != later.item and 0 < ago - since <= 3
    )
    norms = {item: math.sqrt(len(of_item("i3")) * len(of_item(item))) + 10 for item in sums}
    expected = {item: value / norms[item] for item, value in sums.items()}
    assert neighbors(engine, "follows:window=3") == pytest.approx(expected, abs=1e-8)


@pytest.mark.parametrize("within", ["user", "order"])
def test_co_occurrence_counts_users_or_orders(engine, within):
    def groups(item):
        return {(e.user, within == "order" and (e.order or e.time)) for e in of_item(item)}

    own = groups("i3")
    expected = {
        item: len(own & groups(item)) / (math.sqrt(len(own) * len(groups(item))) + 10)
        for item in ITEMS - {"i3"}
        if own & groups(item)
    }
    assert neighbors(engine, f"co-occurrence:within={within}") == pytest.approx(expected, abs=1e-8)


@pytest.fixture
def small():
    milk = [event("purchase", "ann", "milk", START + day * DAY) for day in range(6)]
    return shop.engine(
        [
            *milk,
            event("purchase", "ann", "cereal", START + 5 * DAY),
            event("purchase", "ann", "kettle", START + 6 * DAY),
            event("view", "ann", "sofa", START + 7 * DAY),
            event("view", "bob", "lamp", START + 14 * DAY),
        ]
    )


def listed(answer):
    return [each.item for each in answer.items]


def test_the_users_own_items_are_never_filled_up(small):
    assert listed(small.recommend("ann", pipeline="buy-again")) == ["milk", "kettle", "cereal"]
    viewed = listed(small.recommend("ann", pipeline="recently-viewed"))
    assert viewed == ["sofa", "kettle", "cereal", "milk"]
    assert listed(small.recommend("bob", pipeline="buy-again")) == []


def test_bought_together_goes_by_orders_and_also_bought_by_customers(small):
    def similar(pipeline):
        return {each.id for each in small.similar("milk", pipeline=pipeline).neighbors}

    assert similar("bought-together") == {"cereal"}
    assert similar("also-bought") == {"cereal", "kettle"}
    assert listed(small.recommend_for(["cereal"], pipeline="bought-together")) == ["milk"]


def test_new_arrivals_go_by_added_or_else_by_the_first_event(small):
    small.upsert_item("vase", added="2023-11-24")
    small.upsert_item("lamp", added="2020-01-01")
    small.upsert_item("sofa", added="soon")
    expected = ["vase", "sofa", "kettle", "cereal", "milk", "lamp"]
    assert listed(small.recommend("cy", pipeline="new-arrivals")) == expected
    small.delete_item("lamp")
    assert listed(small.recommend("cy", 1, pipeline="new-arrivals")) == ["lamp"]


def test_for_you_lists_repeats_and_says_why(small):
    first = small.recommend("ann", pipeline="for-you", explain=True).items[0]
    assert first.item == "milk"
    assert "bought 6 times, last 9 days ago" in [reason.text for reason in first.because]


def test_for_you_does_not_bring_back_what_the_user_disliked(small):
    small.rate_many(["ann", "bob"], ["milk", "lamp"], [1, 5], [START + 8 * DAY] * 2)
    assert listed(small.recommend("ann", pipeline="for-you"))[-1] == "milk"


def test_options_are_added_to_a_built_in_pipeline_and_components_replace_it(small):
    small.set_pipelines({"buy-again": {"n": 1}, "recently-viewed": {"model": "popular"}})
    assert listed(small.recommend("ann", pipeline="buy-again")) == ["milk"]
    assert listed(small.recommend("ann", pipeline="recently-viewed")) == ["lamp"]
