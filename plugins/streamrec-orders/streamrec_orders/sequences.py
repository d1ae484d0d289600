"""Sequential patterns, mined by prefix projection as they are asked for."""

import heapq
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from pydantic import Field

from streamrec.plugin import Cause, Data, Floats, Ints, Labels, Model, Profile, Row, check_deadline
from streamrec_orders.orders import Numbering, Orders, read_paths

MAX_DESCRIBED = 5000


class Sequences(Model):
    """What users went on to after the items that this user has just been through.

    An item scores by the longest body X in the user's recent history for which "X, then the item"
    is frequent, and then by that rule's confidence: len(X) − 1 + count(X, item) / count(X).
    """

    name = "sequences"
    gives = "score"

    min_count: int = Field(default=3, ge=1, le=2**31, description="The fewest users of a pattern.")
    length: int = Field(default=3, ge=2, le=4, description="The most items in a pattern.")
    history: int = Field(
        default=20, ge=1, le=100, description="How many of the user's latest items form bodies."
    )
    gap: int = Field(
        default=5, ge=1, le=2**31, description="The most steps from an item to a pattern's next."
    )

    def fit(self, data: Data) -> "Histories":
        orders, numbering = read_paths(data, self)
        # These rise through all entries, and leave room for a gap after each history.
        reach = min(self.gap, int(np.diff(orders.offsets).max()))
        steps = orders.offsets[orders.owners] + orders.owners * np.int64(reach) + orders.levels
        first, stop = (steps.searchsorted(steps + ahead, "right") for ahead in (0, reach))
        return Histories(self, numbering, orders, first, stop)


class Pattern(NamedTuple):
    items: tuple[int, ...]
    ends: Ints
    """The entries at which it ends. A path with repeats may hold it several times."""
    users: int
    """How many paths hold it."""


@dataclass(frozen=True)
class Histories:
    model: Sequences
    numbering: Numbering
    orders: Orders
    first: Ints
    stop: Ints
    """Entry e may be followed by the entries `first[e]:stop[e]`."""

    def score(self, profile: Profile, items: Ints) -> Floats:
        best, scratch = np.full(self.orders.slots, np.nan), self._scratch()
        for body in self._bodies(profile):
            heads, counts = self._heads(body, scratch)
            best[heads] = np.fmax(best[heads], self._scores(body, counts))
        return best[self.numbering.slot_of[items]]

    def explain(self, profile: Profile, item: int, labels: Labels) -> Iterator[Cause]:
        slot, fired = int(self.numbering.slot_of[item]), []
        for body in self._bodies(profile):
            if (count := self._extended(body, slot).users) >= self.model.min_count:
                fired.append((float(self._scores(body, count)), count, body.items, body.users))
        if fired:
            score, count, slots, users = max(fired)
            text = (
                f"{count} of the {users} users with {self._labelled(slots, labels)} went on to it"
            )
            yield Cause(score, text, int(self.numbering.item_in[slots[-1]]))

    def describe(self, labels: Labels, item: int | None) -> Iterator[Row]:
        """The commonest patterns, or those that begin with `item`."""
        for _, (body, head, count) in zip(
            range(MAX_DESCRIBED), self._commonest(item), strict=False
        ):
            yield {
                "after": self._labelled(body.items, labels),
                "comes": self._labelled((head,), labels),
                "users": count,
                "support": count / self.orders.size,
                "confidence": count / body.users,
            }

    def _bodies(self, profile: Profile) -> Iterator[Pattern]:
        """The frequent patterns in the user's recent history that leave room for a head."""
        model = self.model
        slots, steps = (
            each.tolist() for each in self.numbering.latest_path(profile, model.history)
        )
        pending = [(self._single(slot), step) for slot, step in zip(slots, steps, strict=True)]
        met = set[tuple[tuple[int, ...], int]]()
        while pending:
            check_deadline()
            body, last = pending.pop()
            if body.users < model.min_count or (body.items, last) in met:
                continue
            met.add((body.items, last))
            yield body
            if len(body.items) + 1 < model.length:
                for slot, step in zip(slots, steps, strict=True):
                    if last < step <= last + model.gap:
                        pending.append((self._extended(body, slot), step))

    def _commonest(self, start: int | None) -> Iterator[tuple[Pattern, int, int]]:
        """Bodies, heads and counts, by falling count. No pattern is commoner than its prefix."""
        # With repeats these exceed the items' users, which only makes the heap reach them sooner.
        counts, scratch = np.diff(self.orders.item_offsets), self._scratch()
        slots = np.flatnonzero(counts >= self.model.min_count)
        if start is not None:
            slots = slots[slots == self.numbering.slot_of[start]]
        # Each body has only its best remaining head in the heap.
        heap: list[tuple[int, tuple[int, ...], Pattern | None, Ints, Ints]] = []

        def push(body: Pattern | None, heads: Ints, counts: Ints) -> None:
            if len(heads):
                items = (*(body.items if body else ()), int(heads[0]))
                heapq.heappush(heap, (-int(counts[0]), items, body, heads, counts))

        push(None, *_by_count(slots, counts[slots]))
        while heap:
            check_deadline()
            _, items, body, heads, counts = heapq.heappop(heap)
            push(body, heads[1:], counts[1:])
            if body:
                yield body, items[-1], int(counts[0])
            if len(items) < self.model.length:
                longer = self._extended(body, items[-1]) if body else self._single(items[-1])
                push(longer, *_by_count(*self._heads(longer, scratch)))

    def _single(self, slot: int) -> Pattern:
        return self._pattern((slot,), self._entries(slot))

    def _extended(self, body: Pattern, slot: int) -> Pattern:
        from streamrec_orders.kernels import project

        ends = project(body.ends, self._entries(slot), self.first, self.stop)
        return self._pattern((*body.items, slot), ends)

    def _entries(self, slot: int) -> Ints:
        offsets = self.orders.item_offsets
        return self.orders.entries[offsets[slot] : offsets[slot + 1]]

    def _pattern(self, items: tuple[int, ...], ends: Ints) -> Pattern:
        owners = self.orders.owners[ends]
        return Pattern(
            items, ends, int(np.count_nonzero(owners[1:] != owners[:-1])) + (len(ends) > 0)
        )

    def _heads(self, body: Pattern, scratch: Ints) -> tuple[Ints, Ints]:
        from streamrec_orders.kernels import followers

        least = self.model.min_count
        return followers(body.ends, self.orders, self.first, self.stop, least, scratch)

    def _scores(self, body: Pattern, counts: Ints | int) -> Floats:
        return len(body.items) - 1 + np.divide(counts, body.users)

    def _scratch(self) -> Ints:
        return np.zeros((2, self.orders.slots), np.int32)

    def _labelled(self, slots: tuple[int, ...], labels: Labels) -> str:
        return ", then ".join(labels.item(self.numbering.item_in[slot]) for slot in slots)


def _by_count(heads: Ints, counts: Ints) -> tuple[Ints, Ints]:
    order = np.lexsort((heads, -counts))
    return heads[order], counts[order]
