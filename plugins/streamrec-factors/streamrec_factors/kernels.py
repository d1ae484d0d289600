"""Kernels for the training of `mf` and `rbm`, and for the neighbours of `lsi`.

This module loads numba, so it is imported on first use.
"""

import numpy as np

from streamrec.plugin import Floats, Ints, kernel, unsigned
from streamrec_factors.ratings import Floats32, Side

SIMD = {"reassoc", "contract", "nsz"}
"""The fastmath flags that let the compiler reorder sums, and so use vector instructions."""


@kernel(fastmath=SIMD)
def sgd_epoch(
    users: Ints, items: Ints, values: Floats32, user_side: Side, item_side: Side, rate: np.float32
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


@kernel(fastmath=SIMD)
def _sigmoid(inputs: Floats32) -> None:
    for f in range(len(inputs)):
        inputs[f] = 1 / (1 + np.exp(-inputs[f]))


@kernel(fastmath=SIMD)
def cd_epoch(
    users: Ints,
    rows: tuple[Ints, Ints, Ints],
    machine: tuple[Floats32, Floats32, Floats32],
    uniforms: Floats32,
    rate: np.float32,
    decay: np.float32,
) -> None:
    """One step of contrastive divergence for each user in turn, on their rated items only.

    `rows` holds offsets, items and levels, and `uniforms` a uniform number a user and hidden unit.
    `positive` and `negative` are the hidden probabilities in the two phases.
    """
    offsets, items, levels = rows
    weights, level_biases, hidden_biases = machine
    _, depth, width = weights.shape
    positive, negative = np.empty(width, np.float32), np.empty(width, np.float32)
    states = np.empty(width, np.float32)
    visible = np.empty((len(weights), depth), np.float32)
    keeps = np.float32(1) - rate * decay
    for user in users:
        first, count = offsets[user], offsets[user + 1] - offsets[user]
        for f in range(width):
            positive[f] = negative[f] = hidden_biases[f]
        for n in range(count):
            i, k = unsigned(items[first + n]), unsigned(levels[first + n])
            for f in range(width):
                positive[f] += weights[i, k, f]
        _sigmoid(positive)
        for f in range(width):
            states[f] = uniforms[user, f] < positive[f]

        for n in range(count):
            i, highest, total = unsigned(items[first + n]), np.float32(-np.inf), np.float32(0)
            for k in range(depth):
                energy = level_biases[i, k]
                for f in range(width):
                    energy += weights[i, k, f] * states[f]
                visible[n, k], highest = energy, max(highest, energy)
            for k in range(depth):
                visible[n, k] = np.exp(visible[n, k] - highest)
                total += visible[n, k]
            for k in range(depth):
                visible[n, k] = share = visible[n, k] / total
                for f in range(width):
                    negative[f] += share * weights[i, k, f]
        _sigmoid(negative)

        for n in range(count):
            i = unsigned(items[first + n])
            for k in range(depth):
                up, down = rate * np.float32(k == levels[first + n]), rate * visible[n, k]
                level_biases[i, k] += up - down
                for f in range(width):
                    weights[i, k, f] = (
                        keeps * weights[i, k, f] + up * positive[f] - down * negative[f]
                    )
        for f in range(width):
            hidden_biases[f] += rate * (positive[f] - negative[f])


@kernel(fastmath=SIMD)
def nearest_raters(
    nearest: Ints, similarities: Floats, rows: tuple[Ints, Ints, Floats], quotas: Ints
) -> tuple[Floats, Floats]:
    """Σ w·value and Σ w for each item, over its first raters in `nearest`, up to its quota.

    `rows` holds offsets, items and values. `quotas` holds each item's quota, and is used up.
    """
    offsets, items, values = rows
    sums, weights = np.zeros(len(quotas)), np.zeros(len(quotas))
    for user in nearest:
        similarity = similarities[user]
        for at in range(unsigned(offsets[user]), unsigned(offsets[user + 1])):
            item = unsigned(items[at])
            if quotas[item]:
                quotas[item] -= 1
                sums[item] += similarity * values[at]
                weights[item] += similarity
    return sums, weights
