"""Similarities for behaviour, which count who did both and ignore how they rated."""

from functools import lru_cache
from typing import Literal

import numpy as np
from pydantic import Field

from streamrec.plugin import (
    COUNT,
    Floats,
    Pairs,
    Quotient,
    Scale,
    Scope,
    Similarity,
    Statistic,
    Usage,
    one,
)


class _Counting(Similarity):
    shrink: float = Field(default=0.0, ge=0, description="Multiply by n / (n + shrink).")
    damping: float = Field(default=10.0, ge=0, description="Added to the norm.")

    def products(self) -> Statistic:
        return COUNT

    def declare(self, scale: Scale) -> tuple[Statistic]:
        return (self.products(),)

    def score(self, pairs: Pairs) -> Floats:
        return self.quotient(pairs.scale).of(pairs)

    def quotient(self, scale: Scale) -> Quotient:
        return Quotient(self.products(), COUNT, self.damping)


class CoOccurrence(_Counting):
    """How many users, or orders, have both items: n / (√(n_i · n_j) + damping)."""

    name = "co-occurrence"

    within: Literal["user", "order"] = Field(
        default="user", description="Without order ids, a user's timestamp makes an order."
    )

    def objection(self, usage: Usage) -> str | None:
        is_wrong = usage.by == "user" and self.within == "order"
        return "orders hold items, not users" if is_wrong else None

    def scope(self) -> Scope:
        return Scope(orders=self.within == "order")


class Follows(_Counting):
    """How often users go on from one item to the other: sequential rules, with a direction.

    Σ 1 / steps / (√(n_i · n_j) + damping), over the times that j came 1 to `window` steps after i.
    """

    name = "follows"

    window: int = Field(default=10, ge=1, le=1000, description="The most steps that count.")
    repeats: bool = Field(
        default=True, description="Follow every interaction, not just an item's latest."
    )

    def objection(self, usage: Usage) -> str | None:
        return "steps in a history exist only between items" if usage.by == "user" else None

    def scope(self) -> Scope:
        return Scope(repeats=self.repeats)

    def products(self) -> Statistic:
        return _after(self.window)


@lru_cache
def _after(window: int) -> Statistic:
    return Statistic(one, one, (*np.zeros(window + 1), *1 / np.arange(1, window + 1)))
