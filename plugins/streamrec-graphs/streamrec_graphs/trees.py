"""The decision trees of a belief network, one for each item."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from streamrec.plugin import Floats, Ints, Profile, Scale, Table
from streamrec_graphs.csr import Codes

UNRATED, LIKE, DISLIKE = range(3)
STATES = ("unrated", "liked", "disliked")
LEAF = -1

Path = list[tuple[int, int]]
"""From a root down: each split's item, and the state that it is in."""


def states_of(scale: Scale, rated: Table | Profile) -> Codes:
    return np.where(scale.likes(rated.ratings, rated.stated), np.int8(LIKE), np.int8(DISLIKE))


class Forest(NamedTuple):
    """The nodes of all trees. Node k is the root of item k's tree."""

    tree: Ints
    split: Ints
    """The item that a node asks about, or LEAF."""
    branch: Ints
    """A split leads on to the node `branch + state`."""
    counts: Ints
    """The users who reach a node, by their state of the tree's item."""
    log_probability: Floats
    gain: Floats
    """For each tree, what its splits added to the network's log score."""

    def descend(self, node: int, states: Codes) -> tuple[int, Path]:
        path = []
        while (parent := int(self.split[node])) != LEAF:
            path.append((parent, int(states[parent])))
            node = self.branch[node] + states[parent]
        return node, path

    def leaves(self, node: int) -> Iterator[tuple[int, Path]]:
        if (parent := int(self.split[node])) == LEAF:
            yield node, []
            return
        for state in (LIKE, DISLIKE, UNRATED):
            for leaf, path in self.leaves(self.branch[node] + state):
                yield leaf, [(parent, state), *path]
