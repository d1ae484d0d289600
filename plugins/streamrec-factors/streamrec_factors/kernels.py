"""The loops. This module loads numba, so it is imported on first use."""

from collections.abc import Callable
from typing import Any, TypeVar

import numba
import numpy as np

from streamrec.plugin import Floats, Ints
from streamrec_factors.ratings import Singles

F = TypeVar("F", bound=Callable[..., Any])
# Reordering sums lets the compiler use vector instructions.
kernel: Callable[[F], F] = numba.njit(
    cache=True, nogil=True, error_model="numpy", fastmath={"reassoc", "contract", "nsz"}
)
# An unsigned index spares a hot loop numba's test for negative ones.
unsigned: Callable[[Any], int] = numba.uint64

Side = tuple[Singles, Singles, Singles]
"""Users' or items' biases, factors and penalties."""


@kernel
def descend(
    users: Ints, items: Ints, values: Singles, user_side: Side, item_side: Side, rate: np.float32
) -> None:
    """One gradient step for each rating in turn. With e the error, g the rate and L a penalty:

    b += g·(e − L·b);  p += g·(e·q − L·p);  q += g·(e·p − L·q), with p as it was
    """
    (user_biases, p, user_penalties), (item_biases, q, item_penalties) = user_side, item_side
    zero, one = np.float32(0), np.float32(1)
    for at in range(len(values)):
        u, i, product = unsigned(users[at]), unsigned(items[at]), zero
        for f in range(p.shape[1]):
            product += p[u, f] * q[i, f]
        step = rate * (values[at] - user_biases[u] - item_biases[i] - product)
        # However large a penalty, it must not overshoot 0.
        user_keeps = max(zero, one - rate * user_penalties[u])
        item_keeps = max(zero, one - rate * item_penalties[i])
        user_biases[u] = user_keeps * user_biases[u] + step
        item_biases[i] = item_keeps * item_biases[i] + step
        for f in range(p.shape[1]):
            user_factor, item_factor = p[u, f], q[i, f]
            p[u, f] = user_keeps * user_factor + step * item_factor
            q[i, f] = item_keeps * item_factor + step * user_factor


@kernel
def _squash(inputs: Singles) -> None:
    for f in range(len(inputs)):
        inputs[f] = 1 / (1 + np.exp(-inputs[f]))


@kernel
def contrast(
    users: Ints,
    rows: tuple[Ints, Ints, Ints],
    machine: tuple[Singles, Singles, Singles],
    chances: Singles,
    rate: np.float32,
    decay: np.float32,
) -> None:
    """One step of contrastive divergence for each user in turn, on their rated items only.

    `rows` holds offsets, items and levels, and `chances` a uniform number a user and hidden unit.
    """
    offsets, items, levels = rows
    weights, level_biases, hidden_biases = machine
    _, depth, width = weights.shape
    seen, dreamt = np.empty(width, np.float32), np.empty(width, np.float32)
    states = np.empty(width, np.float32)
    rebuilt = np.empty((len(weights), depth), np.float32)
    keeps = np.float32(1) - rate * decay
    for user in users:
        first, count = offsets[user], offsets[user + 1] - offsets[user]
        for f in range(width):
            seen[f] = dreamt[f] = hidden_biases[f]
        for n in range(count):
            i, k = unsigned(items[first + n]), unsigned(levels[first + n])
            for f in range(width):
                seen[f] += weights[i, k, f]
        _squash(seen)
        for f in range(width):
            states[f] = chances[user, f] < seen[f]

        for n in range(count):
            i, highest, total = unsigned(items[first + n]), np.float32(-np.inf), np.float32(0)
            for k in range(depth):
                energy = level_biases[i, k]
                for f in range(width):
                    energy += weights[i, k, f] * states[f]
                rebuilt[n, k], highest = energy, max(highest, energy)
            for k in range(depth):
                rebuilt[n, k] = np.exp(rebuilt[n, k] - highest)
                total += rebuilt[n, k]
            for k in range(depth):
                rebuilt[n, k] = share = rebuilt[n, k] / total
                for f in range(width):
                    dreamt[f] += share * weights[i, k, f]
        _squash(dreamt)

        for n in range(count):
            i = unsigned(items[first + n])
            for k in range(depth):
                rise, fall = rate * np.float32(k == levels[first + n]), rate * rebuilt[n, k]
                level_biases[i, k] += rise - fall
                for f in range(width):
                    weights[i, k, f] = keeps * weights[i, k, f] + rise * seen[f] - fall * dreamt[f]
        for f in range(width):
            hidden_biases[f] += rate * (seen[f] - dreamt[f])


@kernel
def nearest_raters(
    nearest: Ints, similarities: Floats, rows: tuple[Ints, Ints, Floats], places: Ints
) -> tuple[Floats, Floats]:
    """Σ w·value and Σ w for each item, over its first raters in `nearest` that find a place.

    `rows` holds offsets, items and values. `places` holds each item's room, and is used up.
    """
    offsets, items, values = rows
    sums, weights = np.zeros(len(places)), np.zeros(len(places))
    for user in nearest:
        similarity = similarities[user]
        for at in range(unsigned(offsets[user]), unsigned(offsets[user + 1])):
            item = unsigned(items[at])
            if places[item]:
                places[item] -= 1
                sums[item] += similarity * values[at]
                weights[item] += similarity
    return sums, weights
