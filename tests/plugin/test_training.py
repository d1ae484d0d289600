import subprocess
import sys

import numpy as np
import pytest

from streamrec import Recommender
from streamrec.plugin import ItemScores, Model, Scale, hookimpl
from streamrec.plugin.training import (
    TrainingMatrix,
    exp_counts,
    kernel,
    log_counts,
    popcount,
    unsigned,
)

RATINGS = [("v", "c", 2, 10), ("u", "c", 0, 20), ("v", "a", 5, 30), ("u", "b", 4, 40)]


def matrix_of(ratings, unrated=None):
    built = []

    class Probe(Model):
        """Keeps the matrix that it is fitted on."""

        name = "probe"
        live = True

        def fit(self, data):
            built.append(TrainingMatrix.of(data))
            return ItemScores(np.ones(len(data.items)))

    class Plugin:
        STREAMREC_API = 1

        @hookimpl
        def streamrec_models(self):
            return [Probe]

    engine = Recommender(plugins=[Plugin()])
    for user, item, rating, time in ratings:
        engine.rate(user, item, rating, timestamp=time)
    if unrated:
        engine.predict("u", "a")
        engine.unrate(*unrated)
    engine.predict("u", "a", model="probe")
    return built[-1]


@pytest.mark.parametrize("ratings", [RATINGS, RATINGS[::-1]])
def test_the_matrix_goes_by_id_whatever_the_order_of_arrival(ratings):
    matrix = matrix_of(ratings)
    assert matrix.csr().toarray().tolist() == [[0, 4, 0], [5, 0, 2]]
    assert matrix.csr().nnz == 4, "a rating of 0 is an entry"
    assert (matrix.rows.tolist(), matrix.columns.tolist()) == ([0, 0, 1, 1], [1, 2, 0, 2])
    assert matrix.csr(matrix.times).toarray().tolist() == [[0, 40, 20], [30, 0, 10]]


def test_users_and_items_without_ratings_have_no_row_or_column():
    matrix = matrix_of([("gone", "sold", 3, 5), *RATINGS], unrated=("gone", "sold"))
    assert (matrix.users.tolist(), matrix.row_of.tolist()) == ([2, 1], [-1, 1, 0])
    assert (matrix.items.tolist(), matrix.column_of.tolist()) == ([2, 3, 1], [-1, 2, 0, 1])


def test_changing_the_sparse_matrix_leaves_the_ratings_alone():
    matrix = matrix_of(RATINGS)
    matrix.csr().eliminate_zeros()
    assert (matrix.ratings.tolist(), matrix.offsets.tolist()) == ([4, 0, 5, 2], [0, 2, 4])


def test_negative_samples_are_unrated_cells_beside_all_the_rated():
    matrix = matrix_of([*RATINGS, *((f"w{k}", f"i{k}", 1, 1) for k in range(20))])
    rows, columns, is_rated = matrix.with_negatives(np.random.default_rng(0))
    cells = list(zip(rows, columns, strict=True))
    assert cells == sorted(set(cells))
    assert np.array_equal([rows[is_rated], columns[is_rated]], [matrix.rows, matrix.columns])
    assert 0 < np.sum(~is_rated) <= len(matrix.ratings)


def test_only_counts_are_log_transformed():
    ratings, counts, stars = np.array([-2, 0, np.e - 1]), Scale(0, 9, counts=True), Scale(-2, 9)
    assert log_counts(ratings, counts) == pytest.approx([0, 0, 1])
    assert exp_counts(np.array([0.0, 1.0]), counts) == pytest.approx(ratings[1:])
    assert log_counts(ratings, stars) is ratings is exp_counts(ratings, stars)


@kernel(allocates=False)
def bits_at(words, at):
    return popcount(words[unsigned(at)])


@kernel(fastmath={"reassoc"})
def mean_bits(words):
    total = 0.0
    for at in range(len(words)):
        total += bits_at(words, at)
    return total / len(words)


def test_kernels_are_compiled_and_call_each_other():
    words = np.array([0, 5, 2**64 - 1], np.uint64)
    assert mean_bits(words) == 22 == sum(map(popcount, words)) / 3
    assert mean_bits.signatures
    assert np.isnan(mean_bits(words[:0])), "division is numpy's"


def test_importing_the_plugin_api_loads_neither_numba_nor_scipy():
    code = "import sys, streamrec.plugin.training; print(*{'numba', 'scipy'} & set(sys.modules))"
    assert not subprocess.check_output([sys.executable, "-c", code], text=True).split()
