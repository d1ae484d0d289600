"""One user whose event is dated far ahead of all others must not age everyone's signals."""

import pytest

from streamrec import Recommender

START, DAY = 1_700_000_000, 86_400


def shop():
    engine = Recommender()
    for k in range(120):
        engine.track(f"u{k % 24}", f"i{k * k % 11 % 4}", "view", START + k * 1500)
    return engine


def scores(engine, user, model):
    found = engine.recommend(user, model=model, keep_seen=True, n=20).items
    return {each.item: each.score for each in found if each.item != "odd"}


@pytest.mark.parametrize(
    "model",
    [
        "best-sellers:half_life=1",
        "recency:unit=days",
        "due",
        "newest:since=first-event",
        "similar-sequences",
        "similar-users:days=1",
    ],
)
def test_the_others_keep_their_signals(model):
    engine = shop()
    before = scores(engine, "u23", model)
    engine.track("ahead", "odd", "view", START + 400 * DAY)
    # The end of a fading moves in sixteenths of a half-life.
    assert scores(engine, "u23", model) == pytest.approx(before, rel=0.05)


def test_the_user_who_is_ahead_ages_their_own_items():
    engine = shop()
    engine.track("ahead", "i0", "view", START + 399 * DAY)
    engine.track("ahead", "i1", "view", START + 400 * DAY)
    assert scores(engine, "ahead", "recency:unit=days") == {"i1": 1.0, "i0": 0.5}
