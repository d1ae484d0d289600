"""The last reranking step of a list: the options `pin`, `max_per` and `explore`.

They are one step because each bears on the others: a pinned or explored item counts towards a cap,
and a cap must not move a pin. The list is filled from its top, so pages agree.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import count

import numpy as np

from streamrec.deadlines import check_deadline
from streamrec.engine.query.conditions import unknown_attribute
from streamrec.engine.query.explore import LittleKnown, explored_places
from streamrec.engine.query.rerank import Top
from streamrec.engine.query.sources import Adjusted, Ranked, ScoredItems
from streamrec.engine.ratings.columns import FILED_UNDER, Columns, Key
from streamrec.engine.store import Store
from streamrec.errors import QueryError
from streamrec.plugin import Ints, Mask

DEEPER = 8
"""When the caps have turned too many away, this many times as many items are fetched."""
_FEW = 256
"""Up to this many items are simply tried one by one."""
_REASONS = {"pin": "pinned to this place", "explore": "little known, and given this place"}


class Caps:
    """Counts the listed items by their values of each attribute in `max_per`."""

    def __init__(self, columns: Columns, max_per: dict[str, int]) -> None:
        self._columns = columns
        columns.trim()
        self._caps = [
            (columns.slot(_key(name, columns)), most, Counter[float]())
            for name, most in max_per.items()
        ]
        self.listed: set[int] = set()

    def reserve(self, pinned: Iterable[int]) -> None:
        """Pinned items count before all others, and are listed whatever the caps."""
        for item in pinned:
            self._take(item, always=True)

    def taken(self, items: Ints, start: int = 0) -> Iterator[int]:
        """The indexes, from `start`, of the items that are new to the list and have room in it."""
        while start < len(items):
            check_deadline()
            indexes = np.arange(start, min(max(2 * start, _FEW), len(items)))
            start += len(indexes)
            if start > _FEW:
                indexes = indexes[self.have_room(items[indexes])]
            for at, item in zip(indexes.tolist(), items[indexes].tolist(), strict=True):
                if item not in self.listed and self._take(item):
                    yield at

    def _take(self, item: int, always: bool = False) -> bool:
        """Count the item if there is room for it, and say whether there was."""
        values = [self._columns.values_of(slot, item) for slot, _, _ in self._caps]
        for own, (_, most, counts) in zip(values, self._caps, strict=True):
            if not always and any(counts[value] >= most for value in own):
                return False
        for own, (_, _, counts) in zip(values, self._caps, strict=True):
            for value in own:
                counts[value] += 1
        self.listed.add(item)
        return True

    def have_room(self, items: Ints) -> Mask:
        """Whether each of these many items has room now."""
        room = np.ones(len(items), np.bool_)
        for slot, most, counts in self._caps:
            full = [value for value, listed in counts.items() if listed >= most]
            room &= ~self._columns.have_any(slot, items, full)
        return room


def _key(name: str, columns: Columns) -> Key:
    if name in columns.names:
        return name
    if name not in ("category", "categories"):
        raise QueryError(f"invalid max_per: {unknown_attribute(name, columns, 'category')}")
    return FILED_UNDER


class Placement:
    """One query's placing. `top` is its list, made from the list `candidates`."""

    def __init__(
        self, store: Store, candidates: Top, scored: ScoredItems, little_known: LittleKnown
    ) -> None:
        self._candidates, self._scored, self._little_known = candidates, scored, little_known
        self._filters, self._items = scored.request.filters, store.ratings.items
        self._caps = Caps(store.ratings.catalogs["item"].columns, self._filters.max_per or {})

    def top(self, n: int) -> Ranked:
        """A pinned or explored item takes the score above it, so the scores stay in order."""
        pins = self._pins()
        depth = n + len(pins) + (2 * n if self._filters.max_per else 0)
        self._ranked = self._candidates(depth)
        ranked, explored = self._next_ranked(depth), self._next_explored()
        is_explored = explored_places(self._filters.explore, self._seed())
        score = float(self._ranked.scores[0]) if len(self._ranked.items) else 0.0
        rows: list[tuple[int, float, str]] = []
        for place in range(1, n + 1):
            if place in pins:
                rows.append((pins.pop(place), score, "pin"))
            elif is_explored(place) and (item := next(explored, None)) is not None:
                rows.append((item, score, "explore"))
            elif row := next(ranked, None):
                rows.append(row)
                score = row[1]
            elif pins:  # the list ends above their places, so they move up
                rows.append((pins.pop(min(pins)), score, "pin"))
            else:
                break
        placed = {
            item: Adjusted(source, _REASONS[source], score, replaces=True)
            for item, score, source in rows
            if source in _REASONS
        }
        return self._ranked._replace(
            items=np.array([row[0] for row in rows], np.int32),
            scores=np.array([row[1] for row in rows], np.float64),
            sources=[row[2] for row in rows],
            rescored=(*self._ranked.rescored, placed),
        )

    def _pins(self) -> dict[int, int]:
        """The pinned items that may be listed, by place. They count before all others."""
        number = self._items.vocabulary.number
        pins = {at: n for id, at in (self._filters.pin or {}).items() if (n := number(id)) >= 0}
        if pins:
            passed = self._scored.passing(np.array(list(pins.values()), np.int32))
            pins = {at: pins[at] for at, passes in zip(pins, passed, strict=True) if passes}
        self._caps.reserve(pins.values())
        return pins

    def _next_ranked(self, depth: int) -> Iterator[tuple[int, float, str]]:
        start = 0
        while True:
            items, scores, sources = self._ranked[:3]
            for at in self._caps.taken(items, start):
                yield int(items[at]), float(scores[at]), sources[at]
            if len(items) < depth or (DEEPER * depth > _FEW and not self._has_room_for_any()):
                return
            start, depth = depth, DEEPER * depth
            self._ranked = self._candidates(depth)

    def _has_room_for_any(self) -> bool:
        """Where all caps are full, this spares a sort of the whole catalog."""
        left = self._scored.mask.copy()
        left[list(self._caps.listed)] = False
        return bool(self._caps.have_room(np.flatnonzero(left)).any())

    def _next_explored(self) -> Iterator[int]:
        start = 0
        for depth in (16 * DEEPER**round for round in count()):
            items = self._little_known.in_turn(self._seed(), depth)
            passed = items[start:][self._scored.passing(items[start:])]
            yield from (int(passed[at]) for at in self._caps.taken(passed))
            if len(items) < depth:
                return
            start = depth

    def _seed(self) -> str:
        """The user's id, or else the guest's items."""
        request = self._scored.request
        return request.user or " ".join(
            sorted(self._items.vocabulary.names_of(request.history.items))
        )
