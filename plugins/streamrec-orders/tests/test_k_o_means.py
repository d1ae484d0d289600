from statistics import NormalDist

import numpy as np
import pytest
from streamrec_orders.kernels import correlations, probit


def rho(levels, centre):
    items = np.arange(len(levels), dtype=np.int32)
    offsets, centres = np.array([0, len(levels)]), np.array([centre], np.int32)
    return correlations(offsets, items, np.array(levels, np.int32), centres)[0, 0]


def test_rho_is_spearman_s_on_the_common_items():
    assert rho([3, 2, 1, 0], [2, 3, 1, 0]) == pytest.approx(0.8)
    assert rho([9, 4, 3, 1, 0], [20, -1, 35, 7, 0]) == pytest.approx(0.8)
    assert rho([1, 0], [5, -1]) == rho([0, 0], [1, 0]) == 0


def test_ties_get_midranks():
    expected = np.corrcoef([3.5, 3.5, 2, 1], [4, 2, 2, 2])[0, 1]
    assert rho([2, 2, 1, 0], [1, 0, 0, 0]) == pytest.approx(expected)


@pytest.mark.parametrize(("wins", "losses"), [(0, 0), (1, 0), (3, 70), (10**7, 0), (0, 10**7)])
def test_probit_inverts_the_normal_distribution(wins, losses):
    expected = NormalDist().inv_cdf((wins + 0.5) / (wins + losses + 1))
    assert probit(wins, losses) == pytest.approx(expected, abs=1e-8)


def test_the_mean_order_goes_by_thurstone_scores(engine_of):
    rows = engine_of("AB", "BC").describe("k-o-means:clusters=1").rows
    assert [row["item"] for row in rows] == list("ABC")
    assert [row["score"] for row in rows] == pytest.approx([0.225, 0, -0.225], abs=5e-4)


def test_tied_ratings_supply_no_pair_and_large_counts_are_exact(engine_of):
    engine = engine_of(*["AB"] * 100)
    engine.rate_many(["tied"] * 3, list("ABC"), [5, 5, 1])
    (row,) = engine.describe("k-o-means:clusters=1", item="A").rows
    inverse = NormalDist().inv_cdf
    assert row["score"] == pytest.approx((inverse(100.5 / 101) + inverse(0.75)) / 3)


@pytest.mark.parametrize("model", ["k-o-means:clusters=2", "k-o-means:clusters=2,sample=20"])
def test_opposed_orders_form_two_clusters_that_newcomers_join(engine_of, listed, model):
    random = np.random.default_rng(0)
    parts = [sorted(random.choice(list("abcdefgh"), 5, replace=False)) for _ in range(100)]
    engine = engine_of(*parts[:60], *(part[::-1] for part in parts[60:]))
    first = engine.describe(model, 2).rows
    assert [(row["users"], row["item"]) for row in first] == [(60, "a"), (40, "h")]
    engine.rate_many(["up", "up", "down", "down"], list("cffc"), [5, 1, 5, 1])
    assert "".join(listed(engine, "up", model)) == "abdegh"
    assert "".join(listed(engine, "down", model)) == "hgedba"
    (reason,) = engine.recommend("down", model=model, explain=True).items[0].because
    assert "cluster 2 (40 users)" in reason.text
    assert listed(engine, "stranger", model) == {}
