"""Learns a belief network's structure: greedily, the best split that closes no cycle.

With s the pseudo-count and n_k a leaf's users in state k, n in all:

    leaf score = lnΓ(3s) − lnΓ(3s + n) + Σ_k (lnΓ(s + n_k) − lnΓ(s)) + 2 ln κ
"""

from collections.abc import Callable, Iterable
from heapq import heappop, heappush
from math import lgamma, log
from typing import NamedTuple

import numpy as np

from streamrec.plugin import Floats, Ints
from streamrec_graphs import belief_kernels as kernels
from streamrec_graphs.csr import CodedRows
from streamrec_graphs.trees import LEAF, Forest

BYTES_PER_NODE = 600
"""While the search runs, not counting the gains of the node's possible splits."""
CHECK_EVERY = 64


class Split(NamedTuple):
    """A leaf's best split that is not yet known to close a cycle. The least one is the best."""

    loss: float
    node: int
    choice: int
    gains: Floats
    path: tuple[int, ...]
    """Each split above the leaf, as 3 · item + state."""


class Search:
    """`check_memory` raises if given too many bytes."""

    def __init__(
        self, items: int, users: int, candidates: int, check_memory: Callable[[int], None]
    ):
        self._items, self._users, self._candidates, self._check_memory = (
            items,
            users,
            candidates,
            check_memory,
        )
        self._fixed = items * (3 * (users // 8 + 8) + items // 8 + 8)
        self._reserve(items)

    def read(self, by_user: CodedRows, by_item: CodedRows) -> None:
        self._bits = kernels.state_bits(by_item, self._users)
        self._parents = kernels.most_informative(by_user, by_item, self._candidates)

    def grow(
        self, pseudo_count: float, kappa: float, depth: int, progress: Iterable[int]
    ) -> Forest:
        """`progress` has an element for each item, and one is used up as each tree is finished."""
        items, bits, parents, progress = self._items, self._bits, self._parents, iter(progress)
        of_state = _log_rising_factorial(pseudo_count, self._users)
        of_leaf = 2 * log(kappa) - _log_rising_factorial(3 * pseudo_count, self._users)
        descendants = kernels.no_edges(items)
        tree, split, branch = list(range(items)), [LEAF] * items, [0] * items
        gain, heap, waiting = np.zeros(items), list[Split](), [0] * items

        def push(node: int, gains: Floats, path: tuple[int, ...]) -> None:
            item = tree[node]
            if (choice := kernels.best_allowed(gains, parents[item], descendants[item])) >= 0:
                heappush(heap, Split(-float(gains[choice]), node, choice, gains, path))
                waiting[item] += 1

        def examine(node: int, path: tuple[int, ...]) -> None:
            if len(path) < depth:
                item, steps = tree[node], np.array(path, np.int64)
                push(node, kernels.gains(bits, item, steps, parents[item], of_state, of_leaf), path)

        for root in range(items):
            examine(root, ())
        while heap:
            loss, node, choice, gains, path = heappop(heap)
            item = tree[node]
            if kernels.link(descendants, parent := int(parents[item, choice]), item):
                split[node], branch[node] = parent, len(tree)
                gain[item] -= loss
                tree += [item] * 3
                split += [LEAF] * 3
                branch += [0] * 3
                if len(tree) % CHECK_EVERY == 0:
                    self._reserve(len(tree) + 3 * CHECK_EVERY)
                for state in range(3):
                    examine(branch[node] + state, (*path, 3 * parent + state))
            else:
                push(node, gains, path)
            waiting[item] -= 1
            if not waiting[item]:
                next(progress, None)
        return self._forest(np.array([tree, split, branch], np.int32), pseudo_count, gain)

    def _forest(self, nodes: Ints, pseudo_count: float, gain: Floats) -> Forest:
        tree, split, branch = nodes
        counts = kernels.node_counts(self._bits, tree, split, branch)
        smoothed = counts + pseudo_count
        log_probability = np.log(smoothed / smoothed.sum(axis=1, keepdims=True))
        return Forest(tree, split, branch, counts, log_probability, gain)

    def _reserve(self, nodes: int) -> None:
        self._check_memory(self._fixed + nodes * (BYTES_PER_NODE + 8 * self._candidates))


def _log_rising_factorial(start: float, most: int) -> Floats:
    """lnΓ(start + n) − lnΓ(start), for n up to `most`."""
    return np.array([lgamma(start + n) - lgamma(start) for n in range(most + 1)])
