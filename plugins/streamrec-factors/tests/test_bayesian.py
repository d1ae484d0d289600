import numpy as np
import pytest
from streamrec_factors.gibbs_kernels import draw_implicit, draw_vectors

from streamrec import Recommender

DRAWS = 20_000


def single(*arrays):
    return tuple(np.array(each, np.float32) for each in arrays)


def test_vectors_are_drawn_from_their_posterior():
    """Many owners with the same ratings give many draws of one distribution."""
    random = np.random.default_rng(0)
    others, weights, values = random.normal(size=(5, 3)), random.random(5), random.normal(size=5)
    mean, precision, noise = np.array([0.5, -1, 0]), np.array([1, 2, 4]), 1.5
    partners = np.tile(np.arange(5, dtype=np.int32), DRAWS)
    rows = 5 * np.arange(DRAWS + 1), partners, *single(np.tile(values, DRAWS))
    prior = [noise] * DRAWS, np.tile(mean, (DRAWS, 1)), precision, random.normal(size=(DRAWS, 3))
    vectors, errors = draw_vectors(rows, single(others, weights), *single(*prior))

    design, targets = np.column_stack([np.ones(5), others[:, 1:]]), values - others[:, 0]
    covariance = np.linalg.inv(noise * (design.T * weights) @ design + np.diag(precision))
    expected = covariance @ (noise * (design.T * weights) @ targets + precision * mean)
    assert vectors.mean(axis=0) == pytest.approx(expected, abs=0.015)
    assert np.cov(vectors.T) == pytest.approx(covariance, abs=0.01)
    assert errors == pytest.approx((targets - vectors @ design.T) ** 2 @ weights, rel=1e-3)


def test_without_noise_the_implicit_factors_settle_at_a_ridge_regression():
    random = np.random.default_rng(0)
    rated, vectors = random.random((30, 6)) < 0.6, random.normal(size=(30, 1))
    norms = np.maximum(rated.sum(axis=1), 1) ** -0.5
    offsets, owners = np.append(0, rated.sum(axis=0).cumsum()), np.nonzero(rated.T)[1]
    rows = offsets, owners.astype(np.int32), *single([])
    state = single(norms, vectors, np.zeros((6, 1)))
    for _ in range(200):
        draw_implicit(rows, *state, single([2], [3]), *single(np.zeros((6, 1))))
    design = rated * norms[:, None]
    expected = np.linalg.solve(2 * design.T @ design + 3 * np.eye(6), 2 * design.T @ vectors)
    assert state[2] == pytest.approx(expected, abs=1e-4)
    assert state[1] == pytest.approx(vectors - design @ expected, abs=1e-4)


def test_what_a_user_chose_to_rate_tells_their_taste():
    """Both newcomers give only 3s, as everyone does to those items."""
    engine = Recommender()
    for user in range(100):
        own = [f"{'ab'[user % 2]}{k}" for k in range(5)]
        engine.rate_many([user] * 6, [*own, "target"], [3] * 5 + [5 if user % 2 else 1])
    engine.recommend(0, model="bayesian-mf")
    engine.rate_many(["a", "a", "b", "b"], ["a0", "a1", "b0", "b1"], [3] * 4)
    low, high = engine.predict_many(["a", "b"], ["target"] * 2, model="bayesian-mf")
    assert low < 2.5 < 3.5 < high


def test_it_errs_less_than_mf_on_movielens(movielens):
    bayesian, mf = (np.sqrt(np.mean(movielens.errors(m) ** 2)) for m in ("bayesian-mf", "mf"))
    assert bayesian < mf - 0.02
