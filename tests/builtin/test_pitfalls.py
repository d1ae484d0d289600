"""Small inputs on which neighbourhood methods often go wrong."""

import itertools

import numpy as np
import pytest

from streamrec import Recommender
from streamrec.errors import QueryError
from streamrec.synthetic import generate
from tests.builtin.rows import by_many, listed, loaded, similarities

SIGNED = "all:negative=true"


@pytest.mark.parametrize(
    "similarity",
    [None, "cosine", "cosine:over=co-raters", "pearson", "adjusted-cosine", "residual-cosine"],
)
def test_one_co_rater_does_not_outrank_fifty(similarity):
    agreeing = by_many(25, "A,5", "C,5", "X,1") + by_many(25, "A,3", "C,4", "X,5", prefix="other")
    recommender = loaded("u1,A,1 u1,B,5" + agreeing)
    found = recommender.similar("A", similarity=similarity).neighbors
    assert (found[0].id, found[0].support) == ("C", 50)
    assert all(each.support == 1 for each in found if each.id == "B")


def test_users_without_spread_give_no_adjusted_cosine():
    recommender = loaded("u1,A,4 u1,B,4 u2,A,2 u2,B,2")
    assert similarities(recommender, "A", similarity="adjusted-cosine", selector=SIGNED) == {}


@pytest.mark.parametrize("center", ["co-raters", "overall"])
def test_a_constant_item_has_no_correlation(center):
    recommender = loaded(" ".join(f"u{k},A,2.3 u{k},B,{k} u{k},C,{k * 0.7}" for k in range(1, 6)))
    choices = {"similarity": f"pearson:shrink=0,center={center}", "selector": SIGNED}
    assert similarities(recommender, "A", **choices) == {}
    assert similarities(recommender, "B", **choices) == {"C": 1}


def test_opposite_weights_do_not_cancel():
    # T correlates 0.5 with P and −0.5 with N.
    others = "a,T,1 a,P,1 a,N,3 b,T,2 b,P,3 b,N,1 c,T,3 c,P,2 c,N,2"
    recommender = loaded(f"{others} u,P,5 u,N,1")
    choices = {"similarity": "pearson:shrink=0", "selector": SIGNED}
    assert similarities(recommender, "T", **choices) == {"P": 0.5, "N": -0.5}
    assert recommender.predict("u", "T", combiner="weighted-average", **choices).rating == 2


def test_ratings_stay_on_the_scale():
    # T has the mean 4.8, and u lies 1.5 above N's mean.
    recommender = loaded(by_many(4, "T,5") + "a,T,4 a,N,2 u,N,5", scale=(1, 5))
    found = recommender.predict("u", "T", similarity="cosine", combiner="mean-centered")
    assert (found.rating, found.source) == (5, "neighbors")


@pytest.mark.parametrize("choice", [{"combiner": "sum"}, {"model": "popular"}])
def test_a_ranking_score_is_never_a_rating(choice):
    with pytest.raises(QueryError, match="ranking scores, not ratings"):
        loaded("u1,A,5 u2,A,5 u2,B,4").predict("u1", "B", **choice)


def test_mean_centering_uses_the_neighbours_own_mean():
    recommender = loaded("a,T,4 a,N,1 u,N,3", scale=(1, 10))
    assert recommender.predict("u", "T", similarity="cosine", combiner="mean-centered").rating == 5


@pytest.mark.parametrize("choices", [{}, {"by": "user"}, {"model": "popular"}])
def test_a_rated_item_is_never_listed(choices):
    assert listed(loaded("u1,A,5 u2,A,5 u2,B,4"), "u1", **choices) == ["B"]


def test_the_fallback_lists_no_rated_item():
    found = loaded("u1,A,5 u2,B,4").recommend("u1").items
    assert [(each.item, each.source) for each in found] == [("B", "trending")]


def test_a_short_list_begins_a_long_one():
    recommender = Recommender()
    recommender.apply(generate(ratings=300, users=30, items=25))
    for user in next(recommender.dump()).users.names:
        rated = {each.item for each in recommender.history(user)}
        short, long = (recommender.recommend(user, n).items for n in (2, 100))
        assert short == long[:2]
        assert len(long) == recommender.summary().items - len(rated)
        assert not rated & {each.item for each in long}
        assert long == sorted(long, key=lambda each: (-each.score, each.item))


def test_simultaneous_ratings_give_one_list_in_any_order():
    orders = itertools.permutations(["u1,A,5", "u2,A,5", "u2,B,5", "u2,C,5"])
    first, *others = (loaded(" ".join(order)).recommend("u1") for order in orders)
    assert [each.item for each in first.items] == ["B", "C"]
    assert all(other == first for other in others)


def test_a_dislike_recommends_nothing():
    crowd = by_many(20, "A,5", "B,5") + by_many(3, "C,5", "D,5", prefix="other")
    recommender = loaded(crowd + "hater,A,1 mixed,A,1 mixed,C,5")
    assert recommender.similar("A").neighbors[0].id == "B"
    assert {each.source for each in recommender.recommend("hater").items} == {"trending"}
    found = recommender.recommend("mixed").items
    assert [(each.item, each.source) for each in found] == [("D", "neighbors"), ("B", "trending")]


def test_zero_is_a_rating():
    recommender = loaded("u1,A,0 u1,B,10 u2,A,0 u2,B,10 u3,A,10 u4,B,10", scale=(0, 10))
    assert recommender.summary().ratings == 6
    assert recommender.similar("A", similarity="jaccard").neighbors[0].support == 2
    assert recommender.predict("new", "A", model="baseline:damping=0").rating == pytest.approx(
        10 / 3
    )


def two_camps(liked, disliked):
    """Even users like even items, and odd users odd ones. User 0 has not met items 20 and up."""
    rng, recommender = np.random.default_rng(0), Recommender()
    users, items = np.divmod(np.arange(60 * 40), 40)
    own = users % 2 == items % 2
    met = (rng.random(len(own)) < np.where(own, 0.6, 0.15)) & ((users > 0) | (items < 20))
    if disliked is None:
        met &= own
    ratings = np.where(own, liked(rng, len(own)), disliked or 0)
    recommender.rate_many(users[met], items[met], ratings[met], rng.integers(0, 10**6, met.sum()))
    return recommender


def plays(rng, size):
    return np.minimum(np.floor(rng.pareto(0.6, size) + 1), 350_000)


@pytest.mark.parametrize(
    ("liked", "disliked", "outlier"),
    [
        pytest.param(lambda rng, size: rng.integers(7, 11, size), 0, None, id="0 to 10"),
        pytest.param(lambda rng, size: rng.uniform(4, 10, size), -8.5, None, id="signed"),
        pytest.param(lambda rng, size: rng.integers(-2, 0, size), -5, None, id="negative"),
        pytest.param(plays, None, 350_000, id="plays"),
        pytest.param(lambda rng, size: rng.integers(4, 6, size), 1, 500, id="an outlier"),
    ],
)
def test_any_scale_finds_the_users_group(liked, disliked, outlier):
    recommender = two_camps(liked, disliked)
    if outlier:
        recommender.rate(1, 21, outlier, timestamp=0)
    found = recommender.recommend(0, 5).items
    assert [(int(each.item) % 2, each.source) for each in found] == [(0, "neighbors")] * 5
    if disliked is not None:
        own, other = (recommender.predict_many([0] * 10, range(k, 40, 2)) for k in (20, 21))
        assert own.mean() > other.mean()
        assert own.max() <= 10
