"""What holds for both models of this package."""

import numpy as np
import pytest
from streamrec_graphs import BeliefNetwork, Horting

from streamrec import Recommender
from streamrec.errors import QueryError
from streamrec.testing import check_component
from tests.plugins import twin


def loaded(rows, **settings):
    engine = Recommender(**settings)
    engine.rate_many(*rows.T)
    return engine


@pytest.fixture
def rows():
    random = np.random.default_rng(0)
    users, items = np.nonzero(random.random((200, 20)) < 0.5)
    stars = np.where(users % 2 == items % 2, 4, 2) + random.integers(-1, 2, len(users))
    return np.column_stack([users, items, stars])


@pytest.mark.parametrize("model", [BeliefNetwork, Horting])
def test_conforms(model):
    check_component(model)


def test_the_readme_is_true():
    twin.run_readme(__file__)


@pytest.mark.parametrize("model", ["belief-network", "horting"])
def test_the_order_of_arrival_plays_no_part(rows, model):
    first, second = loaded(rows), loaded(rows[::-1])
    for user in range(20):
        found = first.recommend(user, model=model).items
        assert found[0].source == "model"
        assert found == second.recommend(user, model=model).items


@pytest.mark.parametrize(
    ("model", "option"), [("belief-network", "max_items"), ("horting", "tolerance")]
)
def test_a_fit_beyond_the_budget_is_refused(rows, model, option):
    with pytest.raises(QueryError, match=f"{option}.*fit_memory"):
        loaded(rows, fit_memory="145kB").recommend(0, model=model)
