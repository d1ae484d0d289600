import pytest

from streamrec import Recommender


@pytest.fixture
def engine_of():
    """An engine with one user for each list, whose items get rising times and falling ratings."""

    def build(*lists, **settings):
        engine = Recommender(**settings)
        for user, items in enumerate(lists):
            places = range(len(items))
            ratings, times = [5 - 0.25 * at for at in places], [1000 + at for at in places]
            engine.rate_many([user] * len(items), list(items), ratings, times)
        return engine

    return build


@pytest.fixture
def listed():
    """The scores that a model itself gives, best first."""

    def ask(engine, user, model):
        found = engine.recommend(user, 1000, model=model).items
        return {each.item: each.score for each in found if each.source == "model"}

    return ask
