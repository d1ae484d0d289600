"""Kernels for `bayesian-mf`. This module loads numba, so it is imported on first use.

A user's or item's vector is its bias and then its factors. Rows are CSR: an owner is a user and its
partners are items, or the reverse.
"""

import numpy as np

from streamrec.plugin import Floats, Ints, kernel, unsigned
from streamrec_factors.kernels import SIMD
from streamrec_factors.ratings import Floats32

Rows = tuple[Ints, Ints, Floats32]
"""Offsets, partners and standardised ratings."""
Partners = tuple[Floats32, Floats32]
"""The other side's vectors and weights."""


@kernel(fastmath=SIMD, allocates=False)
def _gather(
    others: Partners, partners: Ints, values: Floats32, design: Floats32, targets: Floats32
) -> None:
    """One owner's regression: (1, a partner's factors) against the rating less that one's bias.

    Both are multiplied by the root of the partner's weight.
    """
    vectors, weights = others
    for n in range(len(partners)):
        partner = unsigned(partners[n])
        root = np.sqrt(weights[partner])
        for f in range(vectors.shape[1]):
            design[n, f] = root * vectors[partner, f]
        targets[n], design[n, 0] = root * (values[n] - vectors[partner, 0]), root


@kernel(fastmath=SIMD)
def _squared_error(design: Floats32, targets: Floats32, vector: Floats32) -> float:
    guesses, error = np.dot(design, vector), np.float32(0)
    for n in range(len(targets)):
        error += (targets[n] - guesses[n]) * (targets[n] - guesses[n])
    return float(error)


@kernel(fastmath=SIMD, allocates=False)
def _solve(matrix: Floats32, right: Floats32, normals: Floats32) -> None:
    """Replace `right` by a draw of mean matrix⁻¹ · right and covariance matrix⁻¹.

    With `normals` of 0 that is the mean. `matrix` is overwritten, by elimination on whole rows,
    which suits vector instructions: its upper triangle becomes D·Lᵀ of matrix = L·D·Lᵀ.
    """
    size = len(right)
    for j in range(size):
        matrix[j, j] = max(matrix[j, j], np.float32(1e-6))
        inverse = np.float32(1) / matrix[j, j]
        for i in range(j + 1, size):
            multiple = matrix[j, i] * inverse
            right[i] -= multiple * right[j]
            for f in range(size):
                matrix[unsigned(i), f] -= multiple * matrix[unsigned(j), f]
    for j in range(size - 1, -1, -1):
        value = (right[j] + normals[j] * np.sqrt(matrix[j, j])) / matrix[j, j]
        right[j] = value
        for i in range(j):
            right[i] -= matrix[i, j] * value


@kernel(fastmath=SIMD)
def _posterior(
    design: Floats32, targets: Floats32, noise: np.float32, mean: Floats32, precision: Floats32
) -> tuple[Floats32, Floats32]:
    """The precision matrix of one owner's vector, and that matrix times its expected value."""
    matrix, right = np.dot(design.T, design), np.dot(targets, design)
    for i in range(len(right)):
        for f in range(len(right)):
            matrix[i, f] *= noise
        matrix[i, i] += precision[i]
        right[i] = noise * right[i] + precision[i] * mean[i]
    return matrix, right


@kernel(fastmath=SIMD)
def draw_vectors(
    rows: Rows,
    others: Partners,
    noises: Floats32,
    means: Floats32,
    precision: Floats32,
    normals: Floats32,
) -> tuple[Floats32, Floats]:
    """Each owner's vector given its partners', and the weighted squared error that it leaves.

    `means` holds each owner's prior mean, and `noises` the precision of its ratings.
    """
    offsets, partners, values = rows
    longest, width = np.diff(offsets).max(), means.shape[1]
    design, targets = np.empty((longest, width), np.float32), np.empty(longest, np.float32)
    vectors, errors = np.empty_like(means), np.empty(len(means))
    for owner in range(len(means)):
        start, stop = offsets[owner], offsets[owner + 1]
        own, wanted = design[: stop - start], targets[: stop - start]
        _gather(others, partners[start:stop], values[start:stop], own, wanted)
        matrix, vector = _posterior(own, wanted, noises[owner], means[owner], precision)
        _solve(matrix, vector, normals[owner])
        vectors[owner], errors[owner] = vector, _squared_error(own, wanted, vector)
    return vectors, errors


@kernel(fastmath=SIMD)
def draw_implicit(
    rows: Rows,
    norms: Floats32,
    residuals: Floats32,
    implicit: Floats32,
    precisions: tuple[Floats32, Floats32],
    normals: Floats32,
) -> None:
    """Draw anew what each partner adds to its owners' prior means, one partner after another.

    Here a row is a partner's, and lists its owners. `norms` is each owner's 1 / √count, and
    `residuals` its vector less its prior mean, which is kept up to date. `precisions` are those of
    the residuals and of `implicit`.
    """
    (offsets, owners, _), (of_residuals, of_implicit) = rows, precisions
    width = implicit.shape[1]
    change = np.empty(width, np.float32)
    for partner in range(len(implicit)):
        own, squares = owners[offsets[partner] : offsets[partner + 1]], np.float32(0)
        change[:] = 0
        for n in range(len(own)):
            owner = unsigned(own[n])
            norm = norms[owner]
            squares += norm * norm
            for f in range(width):
                change[f] += norm * residuals[owner, f]
        for f in range(width):
            precision = of_residuals[f] * squares + of_implicit[f]
            mean = of_residuals[f] * (change[f] + squares * implicit[partner, f]) / precision
            change[f] = mean + normals[partner, f] / np.sqrt(precision) - implicit[partner, f]
            implicit[partner, f] += change[f]
        for n in range(len(own)):
            owner = unsigned(own[n])
            norm = norms[owner]
            for f in range(width):
                residuals[owner, f] -= norm * change[f]


@kernel(fastmath=SIMD)
def fold_in(
    draws: tuple[Floats32, ...],
    items: Ints,
    values: Floats32,
    weight_count: float,
) -> tuple[Floats32, Floats32]:
    """A user's expected vector under each of the `Draws`, and the precision given to the ratings.

    The user's weight under one draw is estimated from the errors under the draw before.
    """
    vectors, weights, implicit, centers, precisions, noises = draws
    size, width = len(items), vectors.shape[2]
    design, targets = np.empty((size, width), np.float32), np.empty(size, np.float32)
    users, own_noises, zeros = centers.copy(), noises.copy(), np.zeros(width, np.float32)
    norm, weight = np.float32(1 / np.sqrt(size)), 1.0
    for draw in range(len(users)):
        mean, added = users[draw], implicit[draw]
        for n in range(size):
            item = unsigned(items[n])
            for f in range(width):
                mean[f] += norm * added[item, f]
        _gather((vectors[draw], weights[draw]), items, values, design, targets)
        own_noises[draw] *= weight
        matrix, vector = _posterior(design, targets, own_noises[draw], mean, precisions[draw])
        _solve(matrix, vector, zeros)
        users[draw], freedom = vector, float(size)
        for f in range(width):  # less roughly the degrees of freedom that the vector used up
            freedom -= 1 - precisions[draw, f] / matrix[f, f]
        error = noises[draw] * _squared_error(design, targets, vector)
        weight = (weight_count + max(freedom, 0.0)) / (weight_count + error)
    return users, own_noises


@kernel(fastmath=SIMD)
def mean_products(vectors: Floats32, users: Floats32, items: Ints) -> Floats:
    """Each item's rating by one user, averaged over the draws."""
    sums = np.zeros(len(items))
    for draw in range(len(users)):
        own, user = vectors[draw], users[draw].copy()
        bias, user[0] = user[0], 1
        for n in range(len(items)):
            item, product = unsigned(items[n]), bias
            for f in range(len(user)):
                product += own[item, f] * user[f]
            sums[n] += product
    return sums / len(users)
