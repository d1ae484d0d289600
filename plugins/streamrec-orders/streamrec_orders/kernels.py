"""Kernels for Thurstone scores, Spearman's ρ, Hedge and prefix projection.

This module loads numba, so it is imported on first use.
"""

import math

import numpy as np

from streamrec.plugin import Floats, Ints, kernel, unsigned
from streamrec_orders.orders import Orders

TABULATED = 64
LOSS = 1 << 32
"""A pair's wins and losses share one integer."""


@kernel
def probit(wins: int, losses: int) -> float:
    """Φ⁻¹((wins + ½) / (wins + losses + 1)), by Newton's method, which cannot overshoot from 0."""
    target, z, step = (wins - losses) / (wins + losses + 1), 0.0, 1.0
    while abs(step) > 1e-7:
        step = (target - math.erf(z / math.sqrt(2))) * math.sqrt(math.pi / 2) * math.exp(z * z / 2)
        z += step
    return z


@kernel
def thurstone(orders: Orders, cluster_of: Ints, cluster: int, sums: Floats) -> None:
    """For each item i of the cluster's orders, Σ over k of Φ⁻¹(P(i before k)); else NaN.

    Only one item's pairs are counted at a time, so nothing grows with the square of the items.
    """
    offsets, items, levels, owners, item_offsets, entries = orders
    table = np.empty((TABULATED, TABULATED))
    for wins in range(TABULATED):
        for losses in range(wins + 1):
            table[wins, losses] = probit(wins, losses)
            table[losses, wins] = -table[wins, losses]
    tallies, touched = np.zeros(len(sums), np.int64), np.empty(len(sums) + 1, np.int32)
    for item in range(len(sums)):
        found, total = 0, np.nan
        for entry in entries[item_offsets[item] : item_offsets[item + 1]]:
            owner, level = owners[entry], levels[entry]
            if cluster_of[owner] != cluster:
                continue
            total = 0.0
            for other_entry in range(unsigned(offsets[owner]), unsigned(offsets[owner + 1])):
                other = unsigned(items[other_entry])
                tally = (level > levels[other_entry]) + LOSS * (level < levels[other_entry])
                touched[unsigned(found)] = other
                found += (tallies[other] == 0) & (tally != 0)
                tallies[other] += tally
        for other in touched[:found]:
            wins, losses = tallies[other] & (LOSS - 1), tallies[other] >> 32
            total += table[wins, losses] if wins | losses < TABULATED else probit(wins, losses)
            tallies[other] = 0
        sums[item] = total


@kernel
def correlations(offsets: Ints, items: Ints, levels: Ints, centres: Ints) -> Floats:
    """Spearman's ρ of each order with each centre, which holds a level or -1 for each item."""
    rhos = np.zeros((len(offsets) - 1, len(centres)))
    for order in range(len(rhos)):
        start, stop = offsets[order], offsets[order + 1]
        xs, ys = np.empty(stop - start, np.int32), np.empty(stop - start, np.int32)
        for centre in range(len(centres)):
            common, xx, xy, yy = 0, 0.0, 0.0, 0.0
            for entry in range(start, stop):
                xs[common], ys[common] = levels[entry], centres[centre, items[entry]]
                common += ys[common] >= 0
            for a in range(common):
                # Those below less those above is twice the midrank's distance from the mean.
                x, y, own_x, own_y = 0, 0, xs[a], ys[a]
                for b in range(unsigned(common)):
                    x += (xs[b] < own_x) - (xs[b] > own_x)
                    y += (ys[b] < own_y) - (ys[b] > own_y)
                xx, xy, yy = xx + x * x, xy + x * y, yy + y * y
            if xx * yy > 0:
                rhos[order, centre] = xy / math.sqrt(xx * yy)
    return rhos


@kernel
def hedge_losses(
    experts: int, by_item: tuple[Ints, Ints, Ints], items: Ints, levels: Ints
) -> Floats:
    """Each expert's loss over the rounds, less that of having no opinion; NaN if it never has one.

    Each of the user's items is a round, whose feedback is the pairs it forms with the earlier.
    """
    (offsets, raters, rater_levels), pairs = by_item, np.zeros(len(items))
    for now in range(len(items)):
        for earlier in range(now):
            pairs[now] += levels[now] != levels[earlier]
    losses = np.full(experts, np.nan)
    # Each expert's run of `mine` and `theirs` fills up with the items that both have so far.
    starts = np.zeros(experts + 1, np.int64)
    for item in items:
        for rater in raters[offsets[item] : offsets[item + 1]]:
            starts[rater + 1] += 1
    starts = starts.cumsum()
    stops, mine, theirs = (
        starts.copy(),
        np.empty(starts[-1], np.int32),
        np.empty(starts[-1], np.int32),
    )
    for now in range(len(items)):
        for entry in range(offsets[items[now]], offsets[items[now] + 1]):
            expert, my, their = raters[entry], levels[now], rater_levels[entry]
            stop, agreed, opinions = stops[expert], 0, 0
            for at in range(unsigned(starts[expert]), unsigned(stop)):
                vote = ((my > mine[at]) - (my < mine[at])) * (
                    (their > theirs[at]) - (their < theirs[at])
                )
                agreed, opinions = agreed + vote, opinions | vote
            mine[stop], theirs[stop], stops[expert] = my, their, stop + 1
            if opinions:
                so_far = 0.0 if np.isnan(losses[expert]) else losses[expert]
                losses[expert] = so_far - agreed / (2 * pairs[now])
    return losses


@kernel
def preferences(experts: Orders, chosen: Ints, weights: Ints, place_of: Ints, size: int) -> Ints:
    """[i, k] is the weight of the chosen experts who put i before k. `place_of` is -1 or < size."""
    before = np.zeros((size, size), np.int64)
    places, levels = np.empty(size + 1, np.int32), np.empty(size + 1, np.int32)
    for at in range(len(chosen)):
        common, weight = 0, weights[at]
        for entry in range(experts.offsets[chosen[at]], experts.offsets[chosen[at] + 1]):
            places[common], levels[common] = place_of[experts.items[entry]], experts.levels[entry]
            common += places[common] >= 0
        for a in range(common):
            row, level = before[places[a]], levels[a]
            for b in range(unsigned(common)):
                row[unsigned(places[b])] += weight * (level > levels[b])
    return before


@kernel
def greedy_order(before: Ints) -> Ints:
    """Emit the item of the highest potential, remove it, and so on. Ties go to the first."""
    size = len(before)
    potentials, order = np.zeros(size, np.int64), np.empty(size, np.int64)
    remaining = np.ones(size, np.bool_)
    for i in range(size):
        for k in range(size):
            potentials[i] += before[i, k] - before[k, i]
    for place in range(size):
        best = -1
        for i in range(size):
            if remaining[i] and (best < 0 or potentials[i] > potentials[best]):
                best = i
        order[place], remaining[best] = best, False
        for i in range(size):
            potentials[i] -= before[i, best] - before[best, i]
    return order


@kernel
def project(ends: Ints, entries: Ints, first: Ints, stop: Ints) -> Ints:
    """Those of an item's `entries` that follow one of a pattern's `ends`. Both rise."""
    found, at, size = np.empty(len(entries), np.int64), 0, 0
    for end in ends:
        while at < len(entries) and entries[at] < stop[end]:
            found[size] = entries[at]
            size += entries[at] >= first[end]
            at += 1
    return found[:size].copy()


@kernel
def followers(
    ends: Ints, orders: Orders, first: Ints, stop: Ints, least: int, scratch: Ints
) -> tuple[Ints, Ints]:
    """The items that follow one of the `ends` for at least so many users, and for how many.

    `scratch` is and stays 0. Its rows are each item's count, and 1 more than its latest user.
    """
    counts, latest = scratch[0], scratch[1]
    touched, found, done = np.empty(len(counts) + 1, np.int64), 0, 0
    for end in ends:
        user = orders.owners[end] + 1
        for entry in range(unsigned(max(first[end], done)), unsigned(stop[end])):
            item = unsigned(orders.items[entry])
            touched[unsigned(found)] = item
            found += counts[item] == 0
            counts[item] += latest[item] != user
            latest[item] = user
        done = stop[end]
    supports, kept = np.empty(found, np.int64), 0
    for item in touched[:found]:
        touched[kept], supports[kept] = item, counts[item]
        kept += counts[item] >= least
        counts[item] = latest[item] = 0
    return touched[:kept].copy(), supports[:kept]
