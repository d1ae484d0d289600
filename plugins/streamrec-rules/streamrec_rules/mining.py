"""Finds rules, one item at a time: those whose body has no rarer item than it.

All that they need lies in that item's baskets, which makes the rows of bits short.
"""

from collections.abc import Callable

import numpy as np

from streamrec.plugin import Floats, Ints
from streamrec_rules import kernels
from streamrec_rules.baskets import Baskets
from streamrec_rules.rule_arrays import BODY_COUNT, COUNT, HEAD, Heads, empty_rules, renamed

COPIES = 3
"""How many times over rules and bits are held, while they are being sorted or joined."""


class Miner:
    """`confidence` has an element for each head. `check_memory` raises if given too many bytes."""

    def __init__(
        self,
        baskets: Baskets,
        max_body: int,
        confidence: Floats,
        check_memory: Callable[[int], None],
    ) -> None:
        self._baskets, self._confidence, self._check_memory = baskets, confidence, check_memory
        self._max_body, self._buffer = max_body, empty_rules(256, max_body)
        self._zeros = np.zeros(len(baskets.counts), np.int32)

    def rules_from(self, slot: int, min_counts: Ints, held: int) -> Ints:
        """`min_counts` is each head's lowest count, and `held` the bytes of the rules so far."""
        by_user, basket_ids = self._baskets.by_user, self._baskets.by_slot.row(slot)
        items, counts = kernels.count_items(by_user, basket_ids, self._zeros)
        heads = np.flatnonzero((counts >= min_counts[items]) & (items != slot))
        if not len(heads):
            return empty_rules(0, self._max_body)
        heads = heads[np.argsort(-counts[heads])]
        parts = np.flatnonzero((counts >= min_counts[items[heads]].min()) & (items <= slot))
        parts = parts[np.argsort(items[parts])]
        parts = np.roll(parts, 1)  # the item itself begins every body
        others = np.ones(len(items), np.bool_)
        others[heads] = False
        columns = np.concatenate((heads, parts[others[parts]]))
        column = np.empty(len(items), np.int64)
        column[columns] = np.arange(len(columns))

        held += len(columns) * (len(basket_ids) // 8 + 8)
        self._check_memory(COPIES * held)
        bits = kernels.project(by_user, basket_ids, items[columns], self._zeros)
        slots = items[heads]
        wanted = Heads.of(
            bits[:, : len(heads)], counts[heads], min_counts[slots], self._confidence[slots]
        )
        rows, as_head = (
            np.ascontiguousarray(bits.T[column[parts]]),
            column[parts].clip(0, len(heads)),
        )
        span = 0, 1, 0, len(rows)
        while (
            size := kernels.search(rows, as_head, span, wanted, False, self._buffer)
        ) == kernels.FULL:
            self._check_memory(COPIES * (held + 2 * self._buffer.nbytes))
            self._buffer = empty_rules(2 * len(self._buffer), self._max_body)
        return renamed(self._buffer[:size], slots, items[parts])


class AdaptiveSupport:
    """Keeps each head's rules of the highest counts, and says what a further one must reach.

    A head's threshold is `start`, lowered until `fewest` rules pass or raised until `most` do. It
    only rises as rules come in, so one pass finds what a search at each threshold would.
    """

    def __init__(self, baskets: Baskets, max_body: int, start: int, fewest: int, most: int) -> None:
        self._start, self._fewest, self._most = start, fewest, most
        self._kept: Ints = empty_rules(0, max_body)
        self._waiting, self._waiting_rules = list[Ints](), 0
        self._threshold = np.full(len(baskets.counts), baskets.fewest)
        self.min_counts = self._threshold.copy()

    @property
    def held(self) -> int:
        row = int(self._kept.shape[1]) * self._kept.itemsize
        return (len(self._kept) + self._waiting_rules) * row

    def add(self, rules: Ints) -> None:
        self._waiting.append(rules)
        self._waiting_rules += len(rules)
        if self._waiting_rules > len(self._kept):
            self.prune()

    def prune(self) -> Ints:
        """The rules to keep. Ties go to the higher confidence, then to the one found first."""
        rules: Ints = np.concatenate((self._kept, *self._waiting))
        sort_key = rules[:, BODY_COUNT] - (rules[:, COUNT].astype(np.int64) << 32)
        rules = rules[np.lexsort((sort_key, rules[:, HEAD]))]
        heads, counts = rules[:, HEAD], rules[:, COUNT]
        rank = (
            1 + np.arange(len(rules)) - heads.searchsorted(np.arange(len(self.min_counts)))[heads]
        )
        enough, last = rank == self._fewest, rank == self._most
        np.maximum.at(self._threshold, heads[enough], np.minimum(counts[enough], self._start))
        np.maximum.at(self._threshold, heads[last], counts[last])
        self.min_counts = self._threshold.copy()
        # No tie can displace a rule that always holds.
        self.min_counts[heads[last]] += counts[last] == rules[last, BODY_COUNT]
        rules = rules[(rank <= self._most) & (counts >= self._threshold[heads])]
        self._kept, self._waiting, self._waiting_rules = rules, [], 0
        return rules
