"""Rules mined at query time, from the baskets of the user's neighbours."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from streamrec.plugin import (
    Cause,
    Circle,
    Combiner,
    Floats,
    Ints,
    Labels,
    Neighbors,
    Usage,
    check_deadline,
    slots_of,
)
from streamrec_rules.baskets import liked
from streamrec_rules.rule_arrays import COUNT, HEAD, Heads, Rule, empty_rules, renamed, strength

WORDS_AT_ONCE = 1 << 26
"""The search compares at most about so many words of bits between two looks at the deadline."""
MOST_WORDS_A_SECOND = 5e9


class Mined(NamedTuple):
    """The best rule for each target that has one. Rules name items by their place in `numbers`."""

    rules: Ints
    numbers: Ints
    counts: Ints
    baskets: int


class NeighborRules(Combiner):
    """Ranks by the most confident association rule among the nearest users' likes."""

    name = "neighbor-rules"
    gives = "score"

    k: int = Field(
        default=50, ge=1, description="How many of the selected users to mine, the nearest first."
    )
    min_count: int = Field(
        default=3, ge=1, le=10**9, description="The fewest neighbours behind a rule."
    )
    confidence: float = Field(default=0.5, ge=0, le=1, description="A rule's lowest confidence.")
    max_body: int = Field(default=2, ge=1, le=3, description="The most items in a rule's body.")

    def objection(self, usage: Usage) -> str | None:
        return None if usage.by == "user" else "it mines similar users' likes; set `by` to user"

    def combine(self, neighbors: Neighbors) -> Floats:
        scores = np.full(len(neighbors.targets.items), np.nan)
        for circle in neighbors.circles():
            rules, numbers, _, baskets = self._mine(neighbors, circle)
            target = slots_of(neighbors.targets.items[circle.targets], len(neighbors.data.items))
            scores[circle.targets[target[numbers[rules[:, HEAD]]]]] = strength(rules, baskets)
        return scores

    def causes(self, neighbors: Neighbors, target: int, labels: Labels) -> Iterator[Cause]:
        circle = next(each for each in neighbors.circles() if target in each.targets)
        mined = self._mine(neighbors, circle._replace(targets=np.array([target])))
        weights = strength(mined.rules, mined.baskets).tolist()
        for weight, rule in zip(weights, Rule.all_of(*mined), strict=True):
            yield rule.cause(weight, labels)

    def _mine(self, neighbors: Neighbors, circle: Circle) -> Mined:
        """Only rules that can fire are sought: from the user's likes to the circle's targets."""
        from streamrec_rules import kernels

        check_deadline()
        data, (users, items) = neighbors.data, neighbors.targets
        nearest = np.lexsort((data.users.rank[circle.numbers], -circle.similarity))[: self.k]
        baskets = liked(data, data.by_user(circle.numbers[nearest]))
        basket_ids, zeros = (
            np.arange(len(nearest), dtype=np.int32),
            np.zeros(len(data.items), np.int32),
        )
        numbers, counts = kernels.count_items(baskets, basket_ids, zeros)
        order = np.lexsort((data.items.rank[numbers], -counts))[: np.sum(counts >= self.min_count)]
        numbers, counts = numbers[order], counts[order]
        likes = liked(data, data.by_user(users[circle.targets[:1]])).members
        parts = np.flatnonzero(np.isin(numbers, likes))
        heads = np.flatnonzero(np.isin(numbers, items[circle.targets]))

        rules = empty_rules(len(heads), self.max_body)
        if len(heads):
            bits = kernels.project(baskets, basket_ids, numbers, zeros)
            min_counts, min_confidence = (
                np.full(len(heads), self.min_count),
                np.full(len(heads), self.confidence),
            )
            wanted = Heads.of(bits[:, heads], counts[heads], min_counts, min_confidence)
            as_head = np.where(np.isin(parts, heads), heads.searchsorted(parts), len(heads))
            rows = np.ascontiguousarray(bits.T[parts])
            check_deadline(self._least_words(rows, wanted) / MOST_WORDS_A_SECOND)
            for span in _spans(len(parts), self.max_body, wanted.bits.size):
                check_deadline()
                kernels.search(rows, as_head, span, wanted, True, rules)
        rules = renamed(rules[rules[:, COUNT] > 0], heads, parts)
        return Mined(rules, numbers, counts, len(nearest))

    def _least_words(self, parts: NDArray[np.uint64], heads: Heads) -> int:
        """How many words of bits the search compares at the least.

        No body is pruned whose parts `min_count` neighbours all like. Each is compared with the
        heads that are frequent enough even for the commonest body.
        """
        likes = np.unpackbits(parts.view(np.uint8), axis=1)
        most_alike = np.argsort(likes.sum(axis=0))[-self.min_count :]
        shared = int(likes[:, most_alike].all(axis=1).sum())
        commonest = int(likes.sum(axis=1).max(initial=0))
        frequent = int(heads.with_at_least[math.ceil(self.confidence * commonest)])
        return math.comb(shared, self.max_body) * frequent


def _spans(parts: int, max_body: int, words: int) -> Iterator[tuple[int, int, int, int]]:
    """The search in short pieces: ranges for the first and the second part of a body."""
    pairs = max(1, WORDS_AT_ONCE // max(1, words * parts ** max(max_body - 2, 0)))
    firsts = pairs if max_body == 1 else max(1, pairs // max(parts, 1))
    for first in range(0, parts, firsts):
        seconds = parts if max_body == 1 else pairs
        for second in range(first, parts, seconds):
            yield first, min(first + firsts, parts), second, min(second + seconds, parts)
