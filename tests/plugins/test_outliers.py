"""One mistyped rating counts as the end of the scale, so it swamps no plugin."""

import numpy as np
import pytest

from streamrec import Recommender
from streamrec.testing import samples
from streamrec.testing.bench import add

NEEDS = {
    "hybrid": {"model": "hybrid:parts=predict+mf"},
    "neighbor-rules": {"by": "user"},
    "bayesian-mf": {"model": "bayesian-mf:sweeps=10"},
    "fmm": {"model": "fmm:restarts=1,iterations=5"},
    "decoupling": {"model": "decoupling:restarts=1,iterations=5"},
}
OFFERS = [
    each
    for each in Recommender().plugins().components
    if each.distribution != "streamrec" and each.kind != "metric"
]


@pytest.fixture(scope="module")
def engines():
    both = Recommender(), Recommender()
    for engine, typed in zip(both, (5, 5e6), strict=True):
        rows = samples.star_ratings()
        add(engine, [rows[0]._replace(rating=typed), *rows[1:]])
    return both


@pytest.mark.parametrize("offer", OFFERS, ids=lambda each: f"{each.kind}-{each.name}")
def test_an_outlier_gives_the_answers_of_the_highest_rating(engines, offer):
    choices = {offer.kind: offer.name} | NEEDS.get(offer.name, {})
    clean, mistyped = (each.recommend_many(["u0", "u1", "u3"], **choices) for each in engines)
    assert len(clean["score"])
    np.testing.assert_allclose(mistyped["score"], clean["score"], rtol=1e-6)
