"""Kernels that assign CSR points to centres, and weigh the members of a cluster.

Centres have a row for each column of the points. This module loads numba, so it is imported on
first use.
"""

import numpy as np

from streamrec.plugin import Floats, Ints, kernel


@kernel(fastmath=True)
def nearest(
    start: int, stop: int, columns: Ints, values: Floats, weights: Floats, centers: Floats
) -> tuple[int, float]:
    """The centre nearest to the point with these entries, and its mean squared difference."""
    squares, weight = np.zeros(centers.shape[1]), 0.0
    for k in range(start, stop):
        center, value, share = centers[columns[k]], values[k], weights[k]
        weight += share
        for c in range(len(squares)):
            squares[c] += share * (value - center[c]) ** 2
    best = 0
    for c in range(len(squares)):
        if squares[c] < squares[best]:
            best = c
    return best, squares[best] / weight


@kernel
def assign(
    offsets: Ints,
    columns: Ints,
    values: Floats,
    weights: Floats,
    centers: Floats,
    groups: Ints,
    distances: Floats,
) -> None:
    """Give each point to its nearest centre."""
    for p in range(len(groups)):
        found = nearest(offsets[p], offsets[p + 1], columns, values, weights, centers)
        groups[p], distances[p] = found


@kernel
def reassign(
    offsets: Ints,
    columns: Ints,
    values: Floats,
    weights: Floats,
    sums: Floats,
    masses: Floats,
    centers: Floats,
    groups: Ints,
    distances: Floats,
) -> None:
    """Take each point out of its mean, `sums / masses`, and add it to the nearest."""
    for p in range(len(groups)):
        start, stop = offsets[p], offsets[p + 1]
        for sign in (-1.0, 1.0):
            if sign > 0:
                groups[p], distances[p] = nearest(start, stop, columns, values, weights, centers)
            for k in range(start, stop):
                cell = columns[k], groups[p]
                sums[cell] += sign * weights[k] * values[k]
                masses[cell] += sign * weights[k]
                centers[cell] = sums[cell] / masses[cell] if masses[cell] > 1e-9 else 0.0


@kernel
def correlate(offsets: Ints, columns: Ints, values: Floats, own: Floats, rated: Floats) -> Floats:
    """Pearson's w between `own`, known where `rated` is 1, and each row; 0 without evidence."""
    result = np.zeros(len(offsets) - 1)
    for p in range(len(result)):
        shared = xy = xx = yy = 0.0
        for k in range(offsets[p], offsets[p + 1]):
            x, y = own[columns[k]], values[k] * rated[columns[k]]
            shared += rated[columns[k]]
            xy, xx, yy = xy + x * y, xx + x * x, yy + y * y
        if shared >= 2 and xx > 1e-18 and yy > 1e-18 and abs(xy) > 1e-12:
            result[p] = xy / np.sqrt(xx * yy)
    return result


@kernel
def add_weighted_ratings(
    offsets: Ints, columns: Ints, values: Floats, weights: Floats, sums: Floats, masses: Floats
) -> None:
    """Add each column's Σ w · value to `sums`, and its Σ |w| to `masses`."""
    for p in range(len(weights)):
        if weights[p]:
            for k in range(offsets[p], offsets[p + 1]):
                sums[columns[k]] += weights[p] * values[k]
                masses[columns[k]] += abs(weights[p])
