"""One user who is far ahead in time fades nobody's trends."""

import random

import pytest

from streamrec import Recommender
from streamrec.engine.ratings import latest
from tests.engine.shards.test_recommender import Fleet

DAY = 86_400


def trends(recommender):
    return {each.item: each.score for each in recommender.trending(100).items}


def test_it_takes_two_users_to_move_the_present():
    r = Recommender()
    r.track_many(range(100), ["old"] * 100, "purchase", [0] * 100)
    r.track_many(range(30), ["recent"] * 30, "purchase", [60 * DAY] * 30)
    for day in (1000, 2000):
        r.track("early", "new", "purchase", day * DAY)
    weights = {"recent": 30 * 1.003, "new": 2.003, "old": 100 * 0.003}
    total = sum(weights.values()) + 1000
    assert trends(r) == pytest.approx({k: w / total for k, w in weights.items()}, abs=1e-8)
    r.track("second", "new", "purchase", 2000 * DAY)
    assert list(trends(r)) == ["new", "old", "recent"]
    r.forget("second")
    assert list(trends(r)) == ["recent", "new", "old"]


@pytest.mark.parametrize("most_noted", [2, latest.MAX_NOTED])
def test_it_equals_a_fresh_build_and_shards(most_noted, monkeypatch):
    monkeypatch.setattr(latest, "MAX_NOTED", most_noted)
    rng, fleet, alone = random.Random(most_noted), Fleet(3), 0
    for step in range(150):
        user, item = f"u{rng.randrange(35)}", f"i{rng.randrange(6)}"
        time = rng.randrange(10**6) * rng.choice([1] * 10 + [300])
        match rng.randrange(10):
            case 0:
                fleet.write("forget", user)
            case 1:
                fleet.write("unrate", user, item, time)
            case 2 | 3 | 4:
                fleet.write("track", user, item, "purchase", time)
            case _:
                fleet.write("rate", user, item, 5, time)
        if step > 20 and step % 3 == 0:
            fresh = Recommender()
            for batch in fleet.single.dump():
                fresh.apply(batch)
            for other in (fresh, fleet.front):
                assert trends(other) == pytest.approx(trends(fleet.single), abs=1e-8)
            with fleet.single.paused() as store:
                alone += store.data.now > store.data.shared_now + 2 * DAY
    assert alone > 10
