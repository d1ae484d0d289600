"""The belief network's kernels, for structure learning and inference.

This module loads numba, so it is imported on first use. Sets of users or items are bitsets.
"""

import numpy as np
from numpy.typing import NDArray

from streamrec.plugin import Floats, Ints, kernel, popcount, unsigned
from streamrec_graphs.csr import CodedRows, Codes
from streamrec_graphs.trees import DISLIKE, LEAF, LIKE, UNRATED, Forest

Bits = NDArray[np.uint64]
NEGLIGIBLE = 1e-7
"""A gain below this is rounding."""


@kernel
def _bit(number: int) -> int:
    return unsigned(1) << unsigned(number % 64)


@kernel
def _has(bits: Bits, number: int) -> bool:
    return bool(bits[number // 64] & _bit(number))


@kernel
def state_bits(by_item: CodedRows, users: int) -> Bits:
    """Row 3 · item + state holds the users who have the item in that state."""
    items = len(by_item.offsets) - 1
    bits = np.zeros((3 * items, (users + 63) // 64), np.uint64)
    everyone = np.zeros(bits.shape[1], np.uint64)
    for user in range(users):
        everyone[user // 64] |= _bit(user)
    for item in range(items):
        for w in range(len(everyone)):
            bits[3 * item + UNRATED, w] = everyone[w]
        for at in range(by_item.offsets[item], by_item.offsets[item + 1]):
            user = by_item.others[at]
            bits[3 * item + UNRATED, user // 64] ^= _bit(user)
            bits[3 * item + by_item.codes[at], user // 64] |= _bit(user)
    return bits


@kernel
def most_informative(by_user: CodedRows, by_item: CodedRows, wanted: int) -> Ints:
    """For each item, the others of the highest mutual information with it, ties by slot."""
    users, items = len(by_user.offsets) - 1, len(by_item.offsets) - 1
    n_log_n, totals = np.zeros(users + 1), np.zeros((items, 3), np.int64)
    for n in range(1, users + 1):
        n_log_n[n] = n * np.log(n)
    for item in range(items):
        totals[item, UNRATED] = users - (by_item.offsets[item + 1] - by_item.offsets[item])
        for at in range(by_item.offsets[item], by_item.offsets[item + 1]):
            totals[item, by_item.codes[at]] += 1
    found, joint = np.zeros((items, wanted), np.int32), np.zeros((3, 3 * items), np.int32)
    for item in range(items):
        for at in range(by_item.offsets[item], by_item.offsets[item + 1]):
            user, cells = by_item.others[at], joint[by_item.codes[at]]
            for k in range(unsigned(by_user.offsets[user]), unsigned(by_user.offsets[user + 1])):
                cells[unsigned(3 * by_user.others[k] + by_user.codes[k])] += 1
        highest = np.full(wanted, -np.inf)
        for other in range(items):
            # Up to terms that only depend on `item`, this is the information times the users.
            value, liking, disliking = 0.0, totals[item, LIKE], totals[item, DISLIKE]
            for state in (DISLIKE, LIKE, UNRATED):
                cell, total = 3 * other + state, totals[other, state]
                a = liking if state == UNRATED else joint[LIKE, cell]
                b = disliking if state == UNRATED else joint[DISLIKE, cell]
                value += n_log_n[a] + n_log_n[b] + n_log_n[total - a - b] - n_log_n[total]
                liking, disliking = liking - a, disliking - b
                joint[LIKE, cell] = joint[DISLIKE, cell] = 0
            at = wanted
            while other != item and at and value > highest[at - 1] + NEGLIGIBLE:
                at -= 1
                if at + 1 < wanted:
                    highest[at + 1], found[item, at + 1] = highest[at], found[item, at]
                highest[at], found[item, at] = value, other
    return found


@kernel
def _common(a: Bits, row: int, b: Bits, other: int) -> int:
    count = 0
    for w in range(a.shape[1]):
        count += popcount(a[row, w] & b[other, w])
    return count


@kernel
def gains(
    bits: Bits, item: int, path: Ints, parents: Ints, of_state: Floats, of_leaf: Floats
) -> Floats:
    """What splitting the leaf on each parent adds to the score. `path` lists rows of `bits`."""
    leaf, whole = bits[3 * item : 3 * item + 3].copy(), np.zeros(3, np.int64)
    for own in range(3):
        for step in path:
            for w in range(bits.shape[1]):
                leaf[own, w] &= bits[step, w]
        whole[own] = _common(leaf, own, leaf, own)
    before = of_leaf[whole[0] + whole[1] + whole[2]]
    for own in range(3):
        before += of_state[whole[own]]
    result = np.empty(len(parents))
    for k, parent in enumerate(parents):
        after, liking, disliking, others = 0.0, 0, 0, 0
        for own in range(3):
            a = _common(leaf, own, bits, 3 * parent + LIKE)
            b = _common(leaf, own, bits, 3 * parent + DISLIKE)
            after += of_state[a] + of_state[b] + of_state[whole[own] - a - b]
            liking, disliking, others = liking + a, disliking + b, others + whole[own] - a - b
        result[k] = after + of_leaf[liking] + of_leaf[disliking] + of_leaf[others] - before
    return result


@kernel
def no_edges(items: int) -> Bits:
    """Each item's descendants, itself included."""
    descendants = np.zeros((items, (items + 63) // 64), np.uint64)
    for item in range(items):
        descendants[item, item // 64] = _bit(item)
    return descendants


@kernel
def best_allowed(gains: Floats, parents: Ints, descendants: Bits) -> int:
    """The place of the highest gain whose parent is no descendant, or -1 if none helps."""
    best, highest = -1, 0.0
    for k in range(len(gains)):
        if gains[k] > highest + NEGLIGIBLE and not _has(descendants, parents[k]):
            best, highest = k, gains[k]
    return best


@kernel
def link(descendants: Bits, parent: int, child: int) -> bool:
    """Add the edge, unless it closes a cycle."""
    if _has(descendants[child], parent):
        return False
    if not _has(descendants[parent], child):
        for item in range(len(descendants)):
            above_parent = descendants[item, parent // 64] & _bit(parent)
            if above_parent and not descendants[item, child // 64] & _bit(child):
                for w in range(descendants.shape[1]):
                    descendants[item, w] |= descendants[child, w]
    return True


@kernel
def node_counts(bits: Bits, tree: Ints, split: Ints, branch: Ints) -> Ints:
    """The users who reach each node, by their state of its tree's item."""
    above, counts = np.full(len(tree), -1), np.empty((len(tree), 3), np.int64)
    for node in range(len(tree)):
        if split[node] != LEAF:
            above[branch[node] : branch[node] + 3] = node
        users = bits[3 * tree[node] : 3 * tree[node] + 3].copy()
        for own in range(3):
            at = node
            while above[at] >= 0:
                up = above[at]
                step, at = 3 * split[up] + at - branch[up], up
                for w in range(bits.shape[1]):
                    users[own, w] &= bits[step, w]
            counts[node, own] = _common(users, own, users, own)
    return counts


@kernel
def log_odds(forest: Forest, states: Codes, alternative: int) -> Floats:
    """For each item, ln P(like | the others' states) − ln P(alternative | the same).

    An item changes a child's leaf only if it is asked about on the way there.
    """
    odds, split, branch = np.zeros(len(states)), forest.split, forest.branch
    for item in range(len(states)):
        node = item
        while split[node] != LEAF:
            parent = split[node]
            for state, sign in ((LIKE, 1), (alternative, -1)):
                leaf = branch[node] + state
                while split[leaf] != LEAF:
                    leaf = branch[leaf] + states[split[leaf]]
                odds[parent] += sign * forest.log_probability[leaf, states[item]]
            node = branch[node] + states[parent]
        odds[item] += forest.log_probability[node, LIKE] - forest.log_probability[node, alternative]
    return odds
