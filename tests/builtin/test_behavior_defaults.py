"""`recommend` has defaults of its own for a log of mostly behaviour."""

from streamrec import Recommender
from streamrec.events import Batch
from tests.builtin import shop
from tests.builtin.shop import DAY, START, event

ON_RATINGS = {"similarity": "nearby"}
ON_BEHAVIOR = {
    "similarity": "nearby:half_life=14",
    "selector": "top-k:k=100",
    "combiner": "sum:decay=1",
    "blend": {"trending": 0.5},
}


def test_the_defaults_follow_the_kind_of_log_both_ways():
    engine = shop.engine(shop.events(visits=60))

    def uses(parts, others):
        found = [shop.scored(engine.recommend("u1", **each)) for each in ({}, {}, parts, others)]
        many = engine.recommend_many(["u1"])["item"].tolist()
        return found[0] == found[1] == found[2] != found[3] and many == [i for i, _ in found[0]]

    assert uses(ON_BEHAVIOR, ON_RATINGS)
    ratings = [event("rate", "critic", f"i{k}", START + k, rating=1 + k % 5) for k in range(400)]
    engine.apply(Batch.of(ratings))
    assert uses(ON_RATINGS, ON_BEHAVIOR)
    engine.forget("critic")
    assert uses(ON_BEHAVIOR, ON_RATINGS)


def test_what_goes_together_now_beats_what_once_did_even_after_a_date_far_ahead():
    engine = Recommender()
    for k in range(30):
        other, time = ("sun hat", START) if k < 20 else ("gloves", START + 180 * DAY)
        engine.track_many([f"u{k}"] * 2, ["coat", other], "purchase", [time] * 2)

    def nearest(**parts):
        return [each.id for each in engine.similar("coat", **parts).neighbors]

    assert nearest(**ON_RATINGS) == ["sun hat", "gloves"]
    assert nearest() == ["gloves", "sun hat"]
    engine.track("ahead", "lamp", "purchase", START + 900 * DAY)
    assert nearest() == ["gloves", "sun hat"]
