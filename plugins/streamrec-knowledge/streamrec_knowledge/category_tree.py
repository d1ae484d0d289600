"""Cuts a category tree into groups of categories with similar numbers of likes.

The `taxonomy` model calls such a group a grain, and its number of likes is its volume.
"""

from __future__ import annotations

import heapq
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field

from streamrec.plugin import with_ancestors

UNCATEGORISED = "(no category)"
LIGHT = 0.25
"""Siblings below this share of the mean volume are merged."""


@dataclass(eq=False)
class Node:
    name: str
    parent: Node | None = None
    children: list[Node] = field(default_factory=list)
    volume: int = 0
    categories: list[str] = field(default_factory=list)
    """Those at or below it that have items. The empty one stands for none."""


def cut(volumes: Mapping[str, int], grains: int) -> list[list[Node]]:
    """Split the heaviest node until there are enough, then merge light siblings. Heaviest first."""
    root = _tree(volumes)
    kept, splittable = {root}, [(0, "", root)]
    while splittable and len(kept) < grains:
        node = heapq.heappop(splittable)[2]
        kept.remove(node)
        kept.update(node.children)
        for child in node.children:
            if child.children:
                heapq.heappush(splittable, (-child.volume, child.name, child))
    merged = _merged(sorted(kept, key=lambda node: (-node.volume, node.name)), root, grains)
    return sorted(merged, key=lambda nodes: (-sum(node.volume for node in nodes), nodes[0].name))


def _tree(volumes: Mapping[str, int]) -> Node:
    root = Node("")
    nodes: dict[tuple[str, bool], Node] = {}
    inner = {path for category in volumes for path in with_ancestors(category)[:-1]}
    for category, volume in volumes.items():
        steps = [(path, False) for path in with_ancestors(category)]
        if category in inner:
            steps.append((category, True))  # its own items need a leaf beside its subcategories
        lineage = [root]
        for step in steps:
            if step not in nodes:
                name = f"{step[0]} (itself)" if step[1] else step[0] or UNCATEGORISED
                nodes[step] = Node(name, lineage[-1])
                lineage[-1].children.append(nodes[step])
            lineage.append(nodes[step])
        for node in lineage:
            node.volume += volume
            node.categories.append(category)
    return root


def _merged(nodes: list[Node], root: Node, grains: int) -> list[list[Node]]:
    """Light siblings fill one grain after another, each up to the mean volume."""
    mean = root.volume / min(len(nodes), grains)
    merged: list[list[Node]] = []
    filling: dict[Node | None, list[Node]] = defaultdict(list)
    filled: dict[Node | None, int] = defaultdict(int)
    for node in nodes:
        if node.volume >= LIGHT * mean:
            merged.append([node])
            continue
        filling[node.parent].append(node)
        filled[node.parent] += node.volume
        if filled[node.parent] >= mean:
            merged.append(filling.pop(node.parent))
            del filled[node.parent]
    return merged + list(filling.values())
