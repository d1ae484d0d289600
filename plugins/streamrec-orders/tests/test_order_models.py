import numpy as np
import pytest
from streamrec_orders import KOMeans, LearnedOrder, Sequences

from streamrec import Recommender
from streamrec.errors import QueryError
from streamrec.testing import check_component
from tests.plugins import twin

MODELS = ["k-o-means", "learned-order", "sequences"]


def sample():
    random = np.random.default_rng(0)
    users, items = np.nonzero(random.random((40, 20)) < 0.5)
    return users, items, random.integers(1, 6, len(users)), random.integers(1, 9, len(users))


def lists(columns, model):
    engine = Recommender()
    engine.rate_many(*columns)
    found = engine.recommend_many(range(40), model=model)
    assert "model" in found["source"]
    return found["item"].tolist(), found["score"].tolist()


@pytest.mark.parametrize("model", [KOMeans, LearnedOrder, Sequences])
def test_conforms(model):
    check_component(model)


@pytest.mark.parametrize("model", [*MODELS, "k-o-means:length=4,sample=20", "sequences:history=3"])
def test_the_order_of_arrival_changes_nothing(model):
    assert lists(sample(), model) == lists([column[::-1] for column in sample()], model)


@pytest.mark.parametrize("model", MODELS)
def test_monotone_rescaling_of_anyone_s_ratings_changes_nothing(model):
    users, items, ratings, times = sample()
    rescaled = ratings ** (1 + users % 3) / 20 - users % 5
    assert lists(sample(), model) == lists((users, items, rescaled, times), model)


@pytest.mark.parametrize("model", MODELS[:2])
def test_ratings_and_times_can_give_the_same_order(engine_of, listed, model):
    orders = ["abcde", "abdce", "edcba", "decba", "ac"]
    likes = Recommender()
    for user, items in enumerate(orders):
        likes.rate_many([user] * len(items), list(items), None, range(1, len(items) + 1))
    assert listed(likes, 4, model) == {}
    assert listed(likes, 4, f"{model}:order=time") == listed(engine_of(*orders), 4, model) != {}


@pytest.mark.parametrize("model", MODELS)
def test_a_fit_beyond_the_memory_is_refused(engine_of, model):
    with pytest.raises(QueryError, match="fit_memory"):
        engine_of("abc", "abd", fit_memory=100).recommend(0, model=model)


def test_the_readme_is_true():
    twin.run_readme(__file__)
