import random
from math import log

import numpy as np
import pytest
from scipy.stats import chi2_contingency
from streamrec_metrics import AsymmetricCosine, Bm25, LogLikelihood, Rp3Beta

from streamrec.testing import check_component
from tests.engine.shards.test_recommender import Fleet
from tests.plugins import twin
from tests.plugins.twin import from_rows, loaded, similarities


def log_likelihood(table, rated, bounded=True, signed=False):
    def entropy(*counts):
        return sum(counts) * log(sum(counts)) - sum(k * log(k) for k in counts if k)

    values = np.zeros((rated.shape[1],) * 2)
    for i, j in np.ndindex(values.shape):
        d, c, b, a = np.bincount(2 * rated[:, i] + rated[:, j], minlength=4).tolist()
        g = 2 * (entropy(a + b, c + d) + entropy(a + c, b + d) - entropy(a, b, c, d))
        values[i, j] = (1 - 1 / (1 + g) if bounded else g) * (-1 if signed and a * d < b * c else 1)
    return values


def asymmetric_cosine(table, rated, alpha=0.75, locality=1):
    squares = (table**2).sum(axis=0)
    cosines = table.T @ table / np.outer(squares**alpha, squares ** (1 - alpha))
    return np.sign(cosines) * np.abs(cosines) ** locality


def rp3beta(table, rated, alpha=1, beta=0.3):
    to_users, to_items = ((m / m.sum(axis=1, keepdims=True)) ** alpha for m in (rated.T, rated))
    return to_users @ to_items / rated.sum(axis=0) ** beta


def bm25(table, rated, k1=1.2, b=0.75, feedback="ratings"):
    table = np.maximum(table, 0) if feedback == "ratings" else rated * 1.0
    lengths, idf = table.sum(axis=0), np.log(rated.shape[1] / (1 + rated.sum(axis=1)))
    weights = (
        idf[:, None] * table * (k1 + 1) / (table + k1 * (1 - b + b * lengths / lengths.mean()))
    )
    return weights.T @ weights


VARIANTS = [
    (LogLikelihood, log_likelihood, {}),
    (LogLikelihood, log_likelihood, {"bounded": False, "signed": True}),
    (AsymmetricCosine, asymmetric_cosine, {}),
    (AsymmetricCosine, asymmetric_cosine, {"alpha": 0.2, "locality": 2.5}),
    (Rp3Beta, rp3beta, {}),
    (Rp3Beta, rp3beta, {"alpha": 0.7, "beta": 0.6}),
    (Bm25, bm25, {}),
    (Bm25, bm25, {"k1": 20, "b": 0.3, "feedback": "binary"}),
]


@pytest.mark.parametrize("component", [LogLikelihood, AsymmetricCosine, Rp3Beta, Bm25])
def test_conforms(component):
    check_component(component)


@twin.everywhere
def test_streamed_values_equal_a_plain_calculation(scale, by, memory):
    for live, ratings in twin.streamed(scale, memory):
        cells = [cell if by == "item" else cell[::-1] for cell in ratings]
        (raters, rows), (ids, columns) = (
            np.unique(s, return_inverse=True) for s in np.array(cells).T
        )
        table, rated = np.zeros((len(raters), len(ids))), np.zeros((len(raters), len(ids)), int)
        table[rows, columns] = [1 if value is None else value for value in ratings.values()]
        rated[rows, columns] = 1
        for component, plain, options in VARIANTS:
            spec, expected = str(component(**options)), plain(table, rated, **options)
            for i in range(0, len(ids), 5):
                others = [j for j in np.flatnonzero(rated[:, i] @ rated) if j != i]
                found = similarities(live, ids[i], similarity=spec, by=by)
                assert found == twin.near({ids[j]: expected[i, j] for j in others}), spec


def test_shards_give_the_values_of_one_engine():
    fleet = Fleet(2)
    fleet.stream(random.Random(0), 300)
    for component, _, options in VARIANTS:
        single, summed = (
            similarities(each, "i1", similarity=str(component(**options)))
            for each in (fleet.single, fleet.front)
        )
        assert single
        assert summed == twin.near(single)


def test_log_likelihood_is_the_g_test():
    engine = loaded(from_rows([[1, 1]] * 7 + [[1]] * 3 + [[None, 1]] * 5 + [[None, None, 1]] * 25))
    test = chi2_contingency([[7, 3], [5, 25]], correction=False, lambda_="log-likelihood")
    found = similarities(engine, "A", similarity="log-likelihood:bounded=false")
    assert found == twin.near({"B": test.statistic})


def test_an_alpha_of_1_is_the_chance_of_the_right_item_given_the_left():
    engine = loaded(from_rows([[1, 1]] + [[None, 1]] * 3))
    found = [similarities(engine, id, similarity="asymmetric-cosine:alpha=1") for id in "AB"]
    assert found == [{"B": 1}, {"A": 0.25}]
