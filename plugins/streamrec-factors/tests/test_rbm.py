import numpy as np
import pytest
from scipy.special import expit, softmax
from streamrec_factors.kernels import cd_epoch
from streamrec_factors.rbm import level_edges


def test_a_step_follows_the_formula_and_touches_only_rated_items():
    random = np.random.default_rng(0)
    machine = tuple(random.standard_normal(shape, np.float32) for shape in [(4, 5, 6), (4, 5), 6])
    weights, biases, hidden = (part.copy() for part in machine)
    items, levels, chances = np.array([1, 3]), np.array([4, 0]), random.random((1, 6), np.float32)
    rows = np.array([0, 2]), items, levels
    cd_epoch(np.array([0]), rows, machine, chances, np.float32(0.1), np.float32(0.2))

    given, seen = np.eye(5)[levels], expit(hidden + weights[items, levels].sum(axis=0))
    rebuilt = softmax(biases[items] + weights[items] @ (chances[0] < seen), axis=1)
    dreamt = expit(hidden + np.einsum("ik,ikf->f", rebuilt, weights[items]))
    difference = given[..., None] * seen - rebuilt[..., None] * dreamt
    weights[items] += 0.1 * (difference - 0.2 * weights[items])
    biases[items] += 0.1 * (given - rebuilt)
    hidden += 0.1 * (seen - dreamt)
    for actual, expected in zip(machine, (weights, biases, hidden), strict=True):
        assert actual == pytest.approx(expected, abs=1e-6)
    assert (machine[0][[0, 2]] == weights[[0, 2]]).all()


def test_learns_the_checkerboard(checkerboard):
    assert np.abs(checkerboard().errors("rbm")).mean() < 0.2


def test_learns_a_continuous_checkerboard(checkerboard):
    noise = np.random.default_rng(0).uniform(-0.2, 0.2, 3200)
    assert np.abs(checkerboard(lambda stars: stars + noise).errors("rbm")).mean() < 0.3


@pytest.mark.parametrize(
    "values",
    [np.arange(11.0), np.linspace(0, 1, 500), np.append(np.zeros(5000), np.arange(50.0))],
)
def test_no_level_is_empty(values):
    sizes = np.bincount(level_edges(values, 11).searchsorted(values))
    assert 2 <= len(sizes) <= 11
    assert sizes.all()
