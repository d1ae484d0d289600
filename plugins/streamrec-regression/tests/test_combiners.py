from functools import partial
from statistics import fmean, linear_regression

import numpy as np
import pytest
from streamrec_regression.combiners import Regression, SlopeOne

from streamrec.testing import check_component
from tests.engine.reference import best
from tests.plugins import twin
from tests.plugins.twin import from_rows, loaded

EVERY_PAIR = {"similarity": "jaccard", "selector": "all"}


def regression(neighbors, star):
    opinions, errors = {}, {}
    for name, n in neighbors.items():
        if len(n.x) >= 8:
            slope, start = linear_regression(n.y, n.x) if len(set(n.y)) > 1 else (0, n.x.mean())
            opinions[name] = start + slope * n.rating
            errors[name] = max(np.mean((start + slope * n.y - n.x) ** 2) / star**2, 0.05)
    experts = [name for name, _ in best({name: -error for name, error in errors.items()}, 4)]
    if not experts:
        return None
    return fmean([opinions[name] for name in experts], [1 / errors[name] for name in experts])


def slope_one(neighbors, weighted):
    opinions = [n.rating + np.mean(n.x - n.y) for n in neighbors.values()]
    return fmean(opinions, [len(n.x) if weighted else 1 for n in neighbors.values()])


@pytest.mark.parametrize(
    ("component", "options"),
    [
        (Regression, {}),
        (Regression, {"min_support": 1, "k": 2}),
        (SlopeOne, {}),
        (SlopeOne, {"weighted": False}),
    ],
)
def test_conforms(component, options):
    check_component(component, **options)


@twin.everywhere
def test_regression_equals_a_plain_calculation(scale, by, memory):
    def plain(ratings, bounds):
        star = 1 if scale in ("counts", "likes") else (bounds[1] - bounds[0]) / 4
        return {"combine": partial(regression, star=star)}

    twin.agree(scale, by, memory, {"combiner": "regression:k=4,min_support=8"}, plain)


@twin.everywhere
def test_slope_one_equals_a_plain_calculation(scale, by, memory):
    weighted = memory == "1GB"
    parts = {"combine": partial(slope_one, weighted=weighted)}
    twin.agree(scale, by, memory, {"combiner": f"slope-one:weighted={weighted}"}, lambda *_: parts)


def test_regression_follows_an_opposite_item_and_slope_one_does_not():
    recommender = loaded(from_rows([[k, 6 - k] for k in (1, 2, 3, 4, 5)] * 2 + [[5]]))
    assert recommender.predict("10", "B", combiner="regression", **EVERY_PAIR).rating == 1
    assert recommender.predict("10", "B", combiner="slope-one", **EVERY_PAIR).rating == 5


def test_experts_weigh_by_inverse_error():
    # The neighbours never vary, so each expert says its co-raters' mean: 4 with MSE 0.5, 1 with 1.
    rows = [[target, 3] for target in (3, 4, 4, 5)] * 3 + [
        [target, None, 3] for target in (0, 2)
    ] * 5
    recommender = loaded(from_rows([[None, 2, 2], *rows]))
    assert recommender.predict("0", "A", combiner="regression", **EVERY_PAIR).rating == 3
    assert recommender.predict("0", "A", combiner="regression:k=1", **EVERY_PAIR).rating == 4


def test_a_constant_neighbor_has_slope_zero_despite_rounding():
    recommender = loaded(from_rows([[None, 5]] + [[k, 2.3] for k in (1, 2, 3, 4, 5)] * 2))
    assert recommender.predict("0", "A", combiner="regression", **EVERY_PAIR).rating == 3


def test_too_few_co_raters_make_no_expert():
    recommender = loaded(from_rows([[None, 5]] + [[k, k] for k in (1, 3, 5)] * 3))
    assert recommender.predict("0", "A", combiner="regression", **EVERY_PAIR).source == "baseline"


def test_one_co_rater_counts_for_little_in_slope_one():
    recommender = loaded(from_rows([[None, 3, 3], [5, None, 1]] + [[2, 2]] * 50))
    found = recommender.predict("0", "A", combiner="slope-one", **EVERY_PAIR)
    assert found.rating == twin.near((50 * 3 + 7) / 51)


@pytest.mark.parametrize("combiner", ["regression", "slope-one"])
def test_a_line_that_leaves_the_scale_is_clipped(combiner):
    recommender = loaded(from_rows([[None, 5]] + [[k + 2, k] for k in (1, 2, 3)] * 4))
    found = recommender.predict("0", "A", combiner=combiner, **EVERY_PAIR)
    assert (found.rating, found.source) == (5, "neighbors")


def test_regression_gives_the_same_on_a_scale_from_0_to_1():
    *_, (stars, ratings) = twin.streamed("stars", "1GB")
    shares = loaded({cell: (rating - 1) / 4 for cell, rating in ratings.items()})
    cells, choices = list(map(list, zip(*ratings, strict=True))), {"combiner": "regression"}
    on_stars, on_shares = (r.predict_many(*cells, **choices, **EVERY_PAIR) for r in (stars, shares))
    assert 1 + 4 * on_shares == twin.near(on_stars)


def test_the_readme_is_true():
    twin.run_readme(__file__)
