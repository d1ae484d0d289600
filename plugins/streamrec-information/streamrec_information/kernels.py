"""Kernels for the mutual information of histograms, and for instance selection.

This module loads numba, so it is imported on first use.
"""

from collections.abc import Callable
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from streamrec.plugin import Floats, Ints, kernel, unsigned
from streamrec_information.csr import Csr

signed_int = cast(Callable[[Any], int], np.int64)

PRECISION = 1e9
"""Values are rounded to its inverse, so that equal ones tie in whatever order they were summed."""
N_LOG_N = np.arange(4096) * np.log2(np.maximum(np.arange(4096), 1))


@kernel
def _n_log_n(n: int) -> float:
    return float(N_LOG_N[unsigned(n)] if n < len(N_LOG_N) else n * np.log2(n))


@kernel
def _has_negative_covariance(table: NDArray[np.unsignedinteger[Any]]) -> bool:
    """Whether the two bins' numbers have a negative covariance."""
    n = x = y = xy = 0.0
    for a in range(len(table)):
        for b in range(len(table)):
            count = float(table[a, b])
            n, x, y, xy = n + count, x + a * count, y + b * count, xy + a * b * count
    return n * xy < x * y


@kernel
def information(
    cells: NDArray[np.unsignedinteger[Any]], min_support: float, correction: bool, signed: bool
) -> Floats:
    """Each histogram's MI, as (Σ c·log c over the cells, less the margins, plus n·log n) / n."""
    bins, bits = cells.shape[1], np.zeros(len(cells))
    flat = np.ascontiguousarray(cells).reshape(len(cells), bins * bins)
    for pair in range(len(cells)):
        n = 0
        for cell in range(bins * bins):
            n += signed_int(flat[pair, cell])
        if n < min_support:
            continue
        total, rows, columns = _n_log_n(n), 0, 0
        for a in range(bins):
            row, column, joint = 0, 0, 0.0
            for b in range(bins):
                count = signed_int(cells[pair, a, b])
                joint += _n_log_n(count)
                row += count
                column += signed_int(cells[pair, b, a])
            total += joint - _n_log_n(row) - _n_log_n(column)
            rows += row > 0
            columns += column > 0
        if correction:
            total -= (rows - 1) * (columns - 1) / (2 * np.log(2))
        bits[pair] = np.rint(max(total, 0.0) / n * PRECISION) / PRECISION
        if signed and _has_negative_covariance(cells[pair]):
            bits[pair] = -bits[pair]
    return bits


@kernel
def summed_information(information: Csr, raters: Csr, users: Csr) -> Floats:
    """For each rater of each item, the sum of the MI between that item and the rater's others."""
    sums, bits = np.zeros(len(raters.numbers)), np.zeros(len(raters.offsets) - 1)
    for item in range(len(bits)):
        first, stop = information.offsets[item], information.offsets[item + 1]
        if first == stop:
            continue
        for at in range(first, stop):
            bits[information.numbers[at]] = information.values[at]
        for rater in range(raters.offsets[item], raters.offsets[item + 1]):
            user, total = raters.numbers[rater], 0.0
            for at in range(unsigned(users.offsets[user]), unsigned(users.offsets[user + 1])):
                total += bits[unsigned(users.numbers[at])]
            sums[rater] = total
        for at in range(first, stop):
            bits[information.numbers[at]] = 0
    return sums


@kernel
def _overlaps(
    targets: Ints, raters: Csr, users: Csr, place_of: Ints
) -> tuple[Ints, Ints, Ints, Floats]:
    """What the targets' raters share with the active user, found once for all the targets.

    Returns each user's first and stop position, and at those the shared items' places in the
    active user's profile and the user's deviations on them.
    """
    first, stop = np.zeros(len(users.offsets), np.int64), np.zeros(len(users.offsets), np.int64)
    needed, count, most = np.empty(len(users.offsets), np.int64), 0, 1
    for target in targets:
        for user in raters.numbers[raters.offsets[target] : raters.offsets[target + 1]]:
            if not stop[user]:
                stop[user], needed[count], count = 1, user, count + 1
                most += users.offsets[user + 1] - users.offsets[user]
    places, deviations, to = np.empty(most, np.int32), np.empty(most), 0
    for user in needed[:count]:
        first[user] = to
        for at in range(unsigned(users.offsets[user]), unsigned(users.offsets[user + 1])):
            place = place_of[unsigned(users.numbers[at])]
            places[unsigned(to)], deviations[unsigned(to)] = place, users.values[at]
            to += place > 0
        stop[user] = to
    return first, stop, places, deviations


@kernel
def _correlation(
    weights: Floats, own: Floats, places: Ints, deviations: Floats, shrink: float
) -> float:
    """The weighted correlation, shrunk; 0 without two weighted items or without variance."""
    xy = xx = yy = n = 0.0
    for k in range(len(places)):
        weight, x, y = weights[unsigned(places[k])], own[unsigned(places[k])], deviations[k]
        xy += weight * x * y
        xx += weight * x * x
        yy += weight * y * y
        n += weight > 0
    if n < 2 or xx * yy == 0:
        return 0.0
    return float(np.rint(xy / np.sqrt(xx * yy) * n / (n + shrink) * PRECISION) / PRECISION)


@kernel
def _average_of_best(weights: Floats, values: Floats, ranks: Ints, k: int, damping: float) -> float:
    """The weighted average over the k highest weights, ties going to the lower rank."""
    best = np.arange(min(k, len(weights)) + 1)
    if len(weights) > k:
        # Insertion into the k best so far. numba takes seconds to compile its own sort.
        for new in range(len(weights)):
            at = min(new, k)
            while at and (weights[new], -ranks[new]) > (
                weights[best[at - 1]],
                -ranks[best[at - 1]],
            ):
                best[at] = best[at - 1]
                at -= 1
            best[at] = new
    total = weight = 0.0
    for at in best[:-1]:
        total += weights[at] * values[at]
        weight += weights[at]
    return total / (weight + damping)


@kernel
def neighbors_deviations(
    profile: tuple[int, Ints, Floats],
    targets: Ints,
    information: Csr,
    raters: Csr,
    users: Csr,
    ranks: Ints,
    weighting: bool,
    k: int,
    shrink: float,
    damping: float,
) -> Floats:
    """How far the user's neighbours rate each target from their means; NaN without any."""
    active, items, own_deviations = profile
    # Places count from 1. Place 0 takes whatever concerns an item that the user has not rated.
    place_of, own = np.zeros(len(raters.offsets), np.int32), np.zeros(len(items) + 1)
    for place in range(len(items)):
        place_of[items[place]], own[place + 1] = place + 1, own_deviations[place]
    first, stop, places, deviations = _overlaps(targets, raters, users, place_of)

    result, item_weights = np.full(len(targets), np.nan), np.empty(len(own))
    weights, values = np.empty(len(ranks)), np.empty(len(ranks))
    their_ranks = np.empty(len(ranks), np.int64)
    for t, target in enumerate(targets):
        if weighting and information.offsets[target] == information.offsets[target + 1]:
            continue
        item_weights[:] = 0.0 if weighting else 1.0
        item_weights[place_of[target]] = 0.0
        if weighting:
            for at in range(information.offsets[target], information.offsets[target + 1]):
                place = place_of[unsigned(information.numbers[unsigned(at)])]
                item_weights[unsigned(place)] = information.values[unsigned(at)] ** 2
        found = 0
        for at in range(raters.offsets[target], raters.offsets[target + 1]):
            user = raters.numbers[at]
            shared = slice(first[user], stop[user])
            weight = _correlation(item_weights, own, places[shared], deviations[shared], shrink)
            if weight > 0 and user != active:
                weights[found], values[found] = weight, raters.values[at]
                their_ranks[found] = ranks[user]
                found += 1
        if found:
            result[t] = _average_of_best(
                weights[:found], values[:found], their_ranks[:found], k, damping
            )
    return result
