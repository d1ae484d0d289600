"""Formulas against values worked out on paper."""

import pytest

from tests.builtin.rows import by_many, listed, loaded, similarities

DAY = 86_400
# U3's rating of item 2 is the one to predict.
TABLE = """
    U1,1,1 U1,2,5 U1,3,3 U1,4,4 U1,5,3
    U2,1,4 U2,2,1 U2,3,5 U2,4,2 U2,5,5
    U3,1,2        U3,3,3 U3,4,5 U3,5,4
"""
SIGNED = "all:negative=true"


def near(value):
    return pytest.approx(value, abs=5e-5)


@pytest.fixture
def table():
    """On a scale wide enough that no prediction is clipped."""
    return loaded(TABLE, scale=(1, 20))


@pytest.mark.parametrize(
    ("similarity", "first", "second", "rating"),
    [
        ("pearson:center=overall", 0.8535, -0.4919, 5.5194),
        ("pearson:shrink=0", 0.9234, -0.5477, 5.5234),
        ("cosine:over=co-raters,shrink=0", 0.9891, 0.8620, 3.3441),
        ("cosine:shrink=0", 0.7554, 0.8560, 3.0690),
    ],
)
def test_user_neighbours(table, similarity, first, second, rating):
    choices = {"by": "user", "similarity": similarity, "selector": SIGNED}
    assert similarities(table, "U3", **choices) == near({"U1": first, "U2": second})
    assert table.predict("U3", "2", combiner="mean-centered", **choices).rating == near(rating)


def test_resnicks_prediction_without_negatives_and_on_stars(table):
    choices = {"by": "user", "similarity": "pearson:center=overall", "combiner": "mean-centered"}
    assert table.predict("U3", "2", selector="all", **choices).rating == near(5.3)
    assert loaded(TABLE).predict("U3", "2", selector=SIGNED, **choices).rating == 5


@pytest.mark.parametrize(
    ("similarity", "value"),
    [
        ("adjusted-cosine:shrink=0", 0.4666),
        ("pearson:shrink=0", 0.9449),
        ("cosine:shrink=0", 0.9651),
        ("cosine:shrink=7", 0.9651 * 3 / 10),
    ],
)
def test_item_similarities(table, similarity, value):
    assert similarities(table, "1", similarity=similarity)["3"] == near(value)


@pytest.mark.parametrize(("selector", "rating"), [("all", 5), (SIGNED, -0.766)])
def test_item_prediction(selector, rating):
    choices = {"similarity": "adjusted-cosine:shrink=0", "combiner": "weighted-average"}
    found = loaded(TABLE, scale=(-20, 20)).predict("U3", "2", selector=selector, **choices)
    assert found.rating == pytest.approx(rating, abs=5e-4)


def test_jaccard_and_min_support():
    recommender = loaded("u1,A,5 u1,B,1 u2,A,3 u2,B,3 u3,A,2 u3,C,2 u4,B,4")
    assert similarities(recommender, "A", similarity="jaccard:shrink=0") == near(
        {"B": 2 / 4, "C": 1 / 3}
    )
    assert list(similarities(recommender, "A", similarity="jaccard:min_support=2")) == ["B"]


def test_selectors_chain():
    recommender = loaded("u1,A,5 u1,B,1 u1,C,1 u1,D,1 u2,A,3 u2,B,3 u2,C,3 u3,A,2 u3,B,2")

    def kept(*selector):
        found = similarities(recommender, "A", similarity="jaccard:shrink=0", selector=selector)
        return "".join(found)

    assert kept("all") == "BCD"
    assert kept("threshold:min=0.5") == kept("top-k:k=2") == "BC"
    assert kept("threshold:min=0.5", "top-k:k=1") == "B"
    # The similarities are 1, 2/3 and 1/3.
    assert [kept(f"budget:total={total}") for total in (0.1, 0.7, 1.4, 9)] == [
        "B",
        "BC",
        "BCD",
        "BCD",
    ]


def test_nearby_weighs_steps_and_likes():
    recommender = loaded("u1,A,5,1 u1,B,5,1 u1,C,5,2 u1,D,2,9 u2,A,2,5 u2,B,4,7", scale=(1, 5))
    # Σl² is 1.25 for A, 2 for B, 1 for C and 0.25 for D.
    assert similarities(recommender, "A", similarity="nearby:decay=1,damping=0") == near(
        {
            "B": (1 + 0.5 / 2) / 2.5**0.5,
            "C": 1 / 2 / 1.25**0.5,
            "D": 0.5 / 3 / 0.3125**0.5,
        }
    )
    assert set(similarities(recommender, "A", similarity="nearby:window=1")) == {"B", "C"}


def test_the_budget_goes_with_the_default_similarity():
    recommender = loaded(by_many(20, *(f"{item},5" for item in range(101))))
    assert len(recommender.similar(0, 100, similarity="cosine").neighbors) == 100
    # Every pair has the similarity 20 / 40.
    assert len(recommender.similar(0, 100).neighbors) == 10


def test_a_blend_adds_the_models_shares_to_the_neighbours_sum():
    recommender = loaded("u1,A,5 u2,A,5 u2,B,5 u3,C,5")
    found = recommender.recommend("u1", similarity="jaccard:shrink=0", blend={"popular": 2}).items
    assert [(each.item, each.score) for each in found] == [("B", near(10 + 0.5)), ("C", 0.5)]


def test_baseline_model():
    recommender = loaded("u1,A,5 u1,B,3 u2,A,4")
    # The mean is 4, B's bias −1/2, and A's 1/3, which leaves u2 a bias of −1/6.
    assert recommender.predict("u2", "B", model="baseline:damping=1").rating == near(10 / 3)


def test_popular_counts_and_trending_forgets():
    recommender = loaded(f"u1,A,5,0 u2,A,5,0 u3,A,5,0 u4,B,5,{4 * DAY}")
    assert listed(recommender, "new", model="popular") == ["A", "B"]
    found = recommender.recommend("new", model="trending:half_life=2,floor=0,damping=0.25").items
    assert [(each.item, each.score) for each in found] == [("B", near(1 / 2)), ("A", near(3 / 8))]


def test_trending_counts_likes():
    recommender = loaded("u1,A,1 u2,A,2 u3,A,3 u4,B,5")
    assert listed(recommender, "new", model="trending") == ["B", "A"]
    assert listed(recommender, "new", model="trending:others=1") == ["A", "B"]


def test_trending_survives_decades():
    recommender = loaded(f"u1,A,5,0 u2,A,5,0 u3,C,5,0 u4,B,5,{50 * 365 * DAY}")
    assert listed(recommender, "new", model="trending:half_life=0.01") == ["B", "A", "C"]
