"""Association rules X → y as rows of an integer array, and as text.

A row holds the head (consequent) y, the count n(X, y), the count n(X), and then the body
(antecedent) X, padded with -1.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamrec.plugin import Cause, Floats, Ints, Labels, check_deadline

HEAD, COUNT, BODY_COUNT, BODY = range(4)
TIE_BREAK = 1e-5
"""The share of its support that a rule's score gains, to order rules of one confidence."""


class Heads(NamedTuple):
    """The items that a search may conclude, the most frequent first, and what each demands."""

    bits: NDArray[np.uint64]
    min_counts: Ints
    """The lowest count of a rule."""
    confidence: Floats
    with_at_least: Ints
    """Element n is the number of heads that are in n baskets or more."""

    @classmethod
    def of(
        cls, bits: NDArray[np.uint64], counts: Ints, min_counts: Ints, confidence: Floats
    ) -> "Heads":
        tallies = np.bincount(counts, minlength=64 * len(bits) + 1)
        return cls(
            np.ascontiguousarray(bits), min_counts, confidence, tallies[::-1].cumsum()[::-1].copy()
        )


def empty_rules(size: int, max_body: int) -> Ints:
    return np.zeros((size, BODY + max_body), np.int32)


def renamed(rules: Ints, heads: Ints, parts: Ints) -> Ints:
    """A copy, with what the rules' heads and body items stand for."""
    copy = rules.copy()
    copy[:, HEAD], copy[:, BODY:] = heads[rules[:, HEAD]], np.append(parts, -1)[rules[:, BODY:]]
    return copy


def strength(rules: Ints, baskets: int) -> Floats:
    """Orders rules by confidence, then support."""
    counts = rules[:, COUNT].astype(np.float64)
    return counts / rules[:, BODY_COUNT] + TIE_BREAK * counts / baskets


class Rule(NamedTuple):
    """One rule X → y in members of baskets, with the counts of baskets behind it."""

    body: list[int]
    head: int
    count_of_both: int
    count_of_body: int
    count_of_head: int
    baskets: int

    @classmethod
    def all_of(cls, rules: Ints, numbers: Ints, counts: Ints, baskets: int) -> Iterable["Rule"]:
        """`numbers` and `counts` are those of the items that the rows refer to."""
        for row in rules:
            check_deadline()
            head, count, body_count, *parts = row.tolist()
            body = [int(numbers[part]) for part in sorted(parts) if part >= 0]
            yield cls(body, int(numbers[head]), count, body_count, int(counts[head]), baskets)

    def row(self, labels: Labels) -> dict[str, Any]:
        confidence = self.count_of_both / self.count_of_body
        return {
            "if": " & ".join(_label(member, labels) for member in self.body),
            "then": _label(self.head, labels),
            "size": len(self.body),
            "count": self.count_of_both,
            "support": self.count_of_both / self.baskets,
            "confidence": confidence,
            "lift": self.count_of_both * self.baskets / (self.count_of_body * self.count_of_head),
        }

    def cause(self, weight: float, labels: Labels) -> Cause:
        text = "{if} → {then} (support {support:.3g}, confidence {confidence:.3g}, lift {lift:.3g})"
        only = max(self.body[0], ~self.body[0]) if len(self.body) == 1 else None
        return Cause(weight, text.format_map(self.row(labels)), only)


def _label(member: int, labels: Labels) -> str:
    return labels.item(member) if member >= 0 else f"dislikes {labels.item(~member)}"
