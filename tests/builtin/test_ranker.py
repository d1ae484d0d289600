"""The ranker is exact, on shards too, and its explanations add up."""

import random
import zlib

import pytest

from streamrec import Recommender
from streamrec.builtin.pipelines import BUILT_IN
from streamrec.builtin.signals import SIGNALS
from streamrec.engine.shards.recommender import ShardedRecommender
from streamrec.engine.shards.shard import LocalLink, Shard
from streamrec.errors import QueryError
from streamrec.events import Batch
from streamrec.settings import EngineSettings
from tests.builtin import shop

PIPELINES = [name for name in BUILT_IN if name != "predict"]
EVERY_SIGNAL = {"version": 1, "signals": dict.fromkeys(SIGNALS, (1, 0.5, 0.2, -0.1, 0.3, 0.1))}


def mixed():
    """More items than the ranker has candidates, so that each cut falls among ties."""
    rng, events = random.Random(1), shop.events(visits=200, items=400)
    for each in rng.sample(events, 40):
        events.append(
            shop.event("rate", each.user, each.item, each.time + 1, rating=rng.randint(1, 5))
        )
    for each in rng.sample([each for each in events if each.order], 20):
        events.append(shop.event("refund", each.user, each.item, each.time + 2, order=each.order))
    return events


def answers(engine):
    users = ["u0", "u1", "u2", "nobody"]
    lists = [engine.recommend(user, 30, pipeline=name) for name in PIPELINES for user in users]
    return [
        *map(shop.scored, lists),
        shop.scored(engine.recommend_for(["i1"], pipeline="for-you")),
    ]


@pytest.mark.parametrize(
    "weights",
    [{}, {"recommend": EVERY_SIGNAL, "for-you": EVERY_SIGNAL}],
    ids=["default", "learned"],
)
def test_any_order_of_arrival_and_shards_give_a_fresh_builds_lists(weights):
    events = mixed()
    fresh, live, parts = shop.engine(events), Recommender(), [Recommender(), Recommender()]

    def partition(user):
        return zlib.crc32(user.encode()) % 2

    links = [LocalLink(Shard(lambda part=part: part)) for part in parts]
    front = ShardedRecommender(EngineSettings(), links, partition)
    for engine in fresh, live, front, *parts:
        engine.set_weights(weights)
    random.Random(2).shuffle(events)
    events[50:50] = [shop.event("purchase", "gone", f"i{k}", shop.START - k - 1) for k in range(30)]
    for start in range(0, len(events), 100):
        live.apply(Batch.of(events[start : start + 100]))
        live.recommend(events[start].user, pipeline="for-you")
    live.forget("gone")
    for number, part in enumerate(parts):
        part.apply(
            Batch.of([e for e in events if partition(e.user) == number and e.user != "gone"])
        )
    assert answers(live) == answers(front) == answers(fresh)


def test_explanations_add_up_and_lists_fall_past_the_first_window():
    engine = shop.engine(mixed())
    found = engine.recommend("u1", 300, pipeline="for-you", reranker="ranker:window=20").items
    scores = [each.score for each in found]
    assert len({each.item for each in found}) == len(found) == engine.summary().items
    assert scores == sorted(scores, reverse=True)
    engine.set_weights({"for-you": EVERY_SIGNAL})
    for offset in 0, 265:
        for each in engine.recommend(
            "u1", 5, offset=offset, pipeline="for-you", explain=True
        ).items:
            assert sum(reason.weight for reason in each.because) == pytest.approx(each.score)
            assert not [reason for reason in each.because if "the rest" in reason.text]


def test_the_signals_parts_leave_the_same_constant_of_every_score():
    found = shop.engine(mixed()).recommend("u1", pipeline="for-you", explain=True).items
    left = [
        each.score - sum(r.weight for r in each.because if "every candidate" not in r.text)
        for each in found
    ]
    assert left == pytest.approx([left[0]] * 10, abs=1e-6)


def test_a_dislike_does_not_shift_the_other_scores():
    engine = shop.engine(shop.events())
    engine.set_scale((1, 5))
    before = engine.recommend("u1", 1000, pipeline="for-you").items
    engine.rate("u1", before[len(before) // 2].item, 1, shop.START - shop.DAY)
    after = engine.recommend("u1", 1000, pipeline="for-you", explain=True).items
    assert after[0].score == pytest.approx(before[0].score, rel=0.1)
    assert after[-1].item == before[len(before) // 2].item
    assert sum(reason.weight for reason in after[-1].because) == pytest.approx(after[-1].score)


def test_what_was_only_rated_is_no_repeat_but_a_rated_purchase_is():
    engine = shop.engine(shop.events())
    engine.set_scale((1, 5))
    own = {row.item for row in engine.history("u1")}
    found = [each.item for each in engine.recommend("u1", 1000, pipeline="for-you").items]
    bought, unmet = found[0], next(item for item in found if item not in own)
    assert bought in own
    engine.rate_many(["u1"] * 2, [bought, unmet], [5, 5], [shop.START] * 2)
    found = [each.item for each in engine.recommend("u1", 1000, pipeline="for-you").items]
    assert bought in found[:5]
    assert found[-1] == unmet


def test_one_view_leaves_a_user_of_stars_with_unrated_items():
    rng, engine = random.Random(0), Recommender()
    for user in range(30):
        for step, item in enumerate(rng.sample(range(60), 20)):
            engine.rate(user, item, rng.randint(1, 5), shop.START + 100 * step + user)
    rated = {row.item for row in engine.history(3)}
    engine.track(3, "trailer", "view", shop.START)
    assert rated.isdisjoint(each.item for each in engine.recommend(3, pipeline="for-you").items)


def test_for_you_leaves_own_items_out_where_nobody_repeats():
    rng, engine = random.Random(0), Recommender()
    for user in range(100):
        for step, item in enumerate(rng.sample(range(80), 15)):
            engine.track(user, item, "purchase", shop.START + shop.DAY * step + user)
    own = {row.item for row in engine.history(3)}
    assert own.isdisjoint(each.item for each in engine.recommend(3, pipeline="for-you").items)


def test_a_ranker_adds_nothing_to_a_list_of_own_items():
    engine = shop.engine(shop.events())
    for user in "u1", "nobody":
        plain, ranked = (
            {each.item for each in engine.recommend(user, 1000, pipeline="buy-again", **more).items}
            for more in ({}, {"reranker": "ranker"})
        )
        assert ranked == plain


@pytest.mark.parametrize("signal", ["jaccard", "popular", "also-bought", "trending:half_life=9"])
def test_any_component_or_pipeline_can_be_a_signal(signal):
    engine = shop.engine(shop.events())
    found = engine.recommend("u1", reranker=f"ranker:signals={signal}", explain=True).items
    assert f"its score from {signal}" in [reason.text for each in found for reason in each.because]


def test_weights_apply_only_to_the_pipeline_as_it_was_learned():
    plain, learned = shop.engine(shop.events()), shop.engine(shop.events())
    learned.set_weights({"recommend": EVERY_SIGNAL})
    assert learned.recommend("u1") != plain.recommend("u1")
    assert learned.trending() == plain.trending()
    assert learned.recommend("u1", similarity="cosine") == plain.recommend(
        "u1", similarity="cosine"
    )
    assert learned.recommend("u1", reranker="none") == plain.recommend("u1")
    assert learned.similar("i1") == plain.similar("i1")


@pytest.mark.parametrize(
    "document",
    [
        {"version": 2, "signals": {"seen": [1] * 6}},
        {"version": 1, "signals": {"mood": [1] * 6}},
        {"signals": 3},
    ],
)
def test_weights_that_cannot_be_read_fail_only_their_own_lists(document):
    engine = shop.engine(shop.events(visits=20))
    engine.set_weights({"recommend": document})
    with pytest.raises(QueryError, match="learn --reset"):
        engine.recommend("u1")
    assert engine.similar("i1") is not None
    assert engine.recommend("u1", pipeline="for-you").items
