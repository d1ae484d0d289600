"""Views, clicks and purchases beside stars."""

import random

import pytest

from streamrec import Recommender
from streamrec.errors import EventError, SettingsError
from streamrec.fields import BEHAVIORS
from streamrec.results import Rated
from streamrec.synthetic import generate


def implied_rating(recommender):
    """What u1's one event on A is worth: their rating of B is predicted from it alone."""
    recommender.rate("u3", "C", 3)  # without any rating, nothing is predicted
    recommender.track_many(["u2", "u2"], ["A", "B"], "purchase")
    return recommender.predict("u1", "B", similarity="cosine", combiner="weighted-average").rating


@pytest.mark.parametrize(
    ("kind", "seconds", "rating"),
    [
        ("view", None, 1.4),
        ("click", None, 2),
        ("cart", None, 4),
        ("purchase", None, 5),
        ("dwell", 300, 4),
        ("dwell", 9000, 4),
        ("dwell", 30, 2.8051),
    ],
)
def test_behavior_implies_a_rating(kind, seconds, rating):
    recommender = Recommender()
    recommender.track("u1", "A", kind, seconds=seconds)
    assert implied_rating(recommender) == pytest.approx(rating, abs=1e-4)


def test_strengths_spread_over_the_declared_scale():
    recommender = Recommender(scale=(0, 10), event_types={"share": 0.5})
    recommender.track("u1", "A", "share")
    assert implied_rating(recommender) == 5
    recommender.set_scale((0, 100))
    assert implied_rating(recommender) == 50


def test_a_stated_rating_overrides_earlier_and_later_behaviour():
    recommender = Recommender()
    recommender.track("u1", "A", "purchase")
    recommender.rate("u1", "A", 2)
    recommender.track("u1", "A", "purchase")
    assert [rated.rating for rated in recommender.history("u1")] == [2]
    recommender.unrate("u1", "A")
    assert recommender.history("u1") == []
    recommender.track("u1", "A", "view")
    assert [rated.strength for rated in recommender.history("u1")] == [0.1]


def test_a_view_is_never_a_dislike():
    recommender = Recommender()
    recommender.rate_many(["u3", "u3"], ["C", "D"], [1, 5])
    recommender.track_many(["u1", "u2", "u2"], ["A", "A", "B"], "view")
    best = recommender.recommend("u1").items[0]
    assert (best.item, best.source) == ("B", "neighbors")


def expected_state(events):
    """The rating or the strength that stands, from all of a pair's events at distinct times."""
    statement = max((e for e in events if e[1] in ("rate", "unrate")), default=(-1, "unrate", 0))
    if statement[1] == "rate":
        return statement[2], None
    strengths = [BEHAVIORS[kind] for time, kind, _ in events if time > statement[0]]
    return (None, max(strengths)) if strengths else None


@pytest.mark.parametrize("seed", range(6))
def test_order_repeats_and_restarts_do_not_change_what_stands(seed):
    rng = random.Random(seed)
    kinds = ["rate", "unrate", "unrate", "view", "view", "click", "cart", "purchase"]
    events = {
        (f"u{user}", f"i{item}"): [
            (time, rng.choice(kinds), rng.randint(1, 5)) for time in rng.sample(range(99), 6)
        ]
        for user in range(6)
        for item in range(8)
    }
    stream = [(*pair, *event) for pair, listed in events.items() for event in listed] * 2
    rng.shuffle(stream)
    recommender = Recommender()
    recommender.rate("other", "i0", 3, 0)  # without any rating, nothing is predicted
    for user, item, time, kind, rating in stream:
        if kind == "rate":
            recommender.rate(user, item, rating, time)
        elif kind == "unrate":
            recommender.unrate(user, item, time)
        else:
            recommender.track(user, item, kind, time)
        if rng.random() < 0.1:
            recommender.recommend(user)
            recommender.predict(user, item)
        if rng.random() < 0.005:
            recommender = restored(recommender)

    fresh = restored(recommender)
    for user in {user for user, _ in events}:
        stands = {rated.item: (rated.rating, rated.strength) for rated in recommender.history(user)}
        states = {item: expected_state(e) for (who, item), e in events.items() if who == user}
        assert stands == {item: state for item, state in states.items() if state}
        assert recommender.recommend(user) == fresh.recommend(user)
        assert recommender.predict(user, "i0") == fresh.predict(user, "i0")


def restored(recommender):
    fresh = Recommender()
    for batch in recommender.dump():
        fresh.apply(batch)
    return fresh


def test_feedback_at_the_time_of_an_unrate_survives_a_dump():
    recommender = Recommender()
    recommender.unrate("u1", "A", 5)
    recommender.track("u1", "A", "view", 5)
    assert restored(recommender).history("u1") == [Rated("A", None, 5, strength=0.1, type="view")]


def test_bad_behaviour_is_refused_with_the_reason():
    recommender = Recommender()
    with pytest.raises(EventError, match="did you mean 'purchase'"):
        recommender.track("u1", "A", "purchas")
    with pytest.raises(EventError, match="needs `seconds`"):
        recommender.track_many(["u1"], ["A"], ["dwell"])
    with pytest.raises(SettingsError, match="means something else"):
        Recommender(event_types={"hide": 0.5})
    with pytest.raises(SettingsError, match="less than or equal to 1"):
        Recommender(event_types={"share": 2})


def test_feedback_that_changes_no_rating_changes_no_answer():
    """They can still move the whole pool, which cached views of it must survive."""
    batch, recommender = generate(ratings=3000, users=100, items=120), Recommender()
    recommender.apply(batch)
    users = batch.users.names[:20]
    before = [recommender.recommend(user) for user in users]
    recommender.track_many(batch.users.tolist(), batch.items.tolist(), "view")
    assert [recommender.recommend(user) for user in users] == before


def test_a_view_does_not_stretch_an_established_scale():
    recommender = Recommender()
    recommender.rate_many(range(20), ["A"] * 20, [0, 1] * 10)
    recommender.track("u1", "B", "view")
    assert recommender.summary().scale == (0, 1)


def test_the_later_of_two_equal_unrates_still_counts():
    recommender = Recommender()
    for _ in range(2):
        recommender.track("u1", "A", "view", 5)
        recommender.unrate("u1", "A", 5)
        assert recommender.history("u1") == []


def test_track_takes_only_behaviour():
    with pytest.raises(EventError, match="unknown type of behavior 'forget'"):
        Recommender().track("u1", "A", "forget")
