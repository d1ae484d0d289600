"""Repairs the latest query's prefiltered rows after a write, so that `Rows` need not build them.

A shortlist is a row's k most similar pairs, and `SPARE` more. Most writes change only the pairs of
the items that they name. While there are at most `SPARE` such items, a row's top k lie among the
rest of its shortlist and its pairs with those items. For a symmetric statistic, those pairs are in
the items' own rows. So a user's next list takes the row of their new item, and not fifty rows.
"""

from collections.abc import Callable, Iterable

import numpy as np

from streamrec.engine.ratings.delta import Change
from streamrec.engine.statistics.build import Block, Request
from streamrec.engine.statistics.features import Transition, look_at_raters
from streamrec.engine.statistics.patch import NEW, OLD
from streamrec.engine.statistics.side import Side
from streamrec.jit.compile import bare
from streamrec.jit.types import Array
from streamrec.plugin import Declared, Ints, Statistic

SPARE = 16
MAX_ROWS, MAX_PAIRS = 128, 1 << 16
"""Shortlists lie outside the memory budget, so their rows, and rows times k, are bounded."""
MIN_WIDTH = 10_000
"""Narrower rows are quicker to scan again."""

Pairs = list[Array]
"""Columns: each pair's row, its partner, and then its wanted statistics."""


def can_repair(side: Side, counted: Statistic, asked: Request, rows: Ints) -> bool:
    if not asked.prefilter or len(rows) > MAX_ROWS or len(side.subjects) < MIN_WIDTH:
        return False
    if len(rows) * asked.prefilter.criteria.k > MAX_PAIRS:
        return False
    products = asked.prefilter.products
    is_plain = {*asked.wanted} == {counted, products} and products == products.transposed
    return is_plain and not look_at_raters(asked.prefilter[:2], side.raters)


class Shortlists:
    """Those of one query's rows. `asked` is what to build them with."""

    def __init__(self, asked: Request) -> None:
        assert asked.prefilter
        criteria = asked.prefilter.criteria
        wider = criteria._replace(k=criteria.k + SPARE, allowed=criteria.allowed.copy())
        self._prefilter = asked.prefilter._replace(criteria=wider)
        self.asked = asked._replace(prefilter=self._prefilter)
        self._parts: list[Pairs] = []
        self._spare: dict[int, int] = {}
        """By row, how many more items may change."""
        self._changed: set[int] = set()

    def add(self, block: Block) -> bool:
        """Keep new rows, unless ties have made them long. Returns whether it did."""
        if len(block.ids) > 4 * self._prefilter.criteria.k * len(block.rows):
            return False
        self._parts.append(_pairs_of(block, self.asked.wanted))
        self._spare.update(dict.fromkeys(block.rows.tolist(), SPARE))
        return True

    def blocks(self) -> list[Block]:
        """All rows as one block, if there are any, since a call costs more than its pairs."""
        if not self._spare:
            return []
        pairs: Pairs = list(map(np.concatenate, zip(*self._parts, strict=True)))
        owners, ids, *sums = pairs = _where(pairs, pairs[0].argsort(kind="stable"))
        self._parts, rows = [pairs], np.array(sorted(self._spare), np.int32)
        offsets = np.append(owners.searchsorted(rows), len(owners))
        return [Block(rows, offsets, ids, dict(zip(self.asked.wanted, sums, strict=True)))]

    def follow(self, transition: Transition) -> bool:
        """Note the items whose pairs or norms a change has moved. False if repair is now futile."""
        change = transition.change
        is_changed = change.was != change.now
        products, squares, _ = self._prefilter
        for feature in {products.left, squares.left, squares.right}:
            values = transition.stacked((feature,))[:, 0]
            is_changed |= values[:, OLD] != values[:, NEW]
        self._changed.update(change.ids[is_changed].tolist())
        has_shifted = products.window and _shifts_steps(change)
        return len(self._changed) <= SPARE and not has_shifted

    def take_over(
        self, old: "Shortlists", rows: Ints, whole: Callable[[Ints], Iterable[Block]]
    ) -> Ints:
        """Repair what `old` has of `rows`, and return the rest. `whole` gives unfiltered rows."""
        changed, least = old._changed, len(old._changed)
        usable = [r for r in rows.tolist() if old._spare.get(r, -1) >= least and r not in changed]
        if len(usable) <= len(changed) or not self._selects_like(old):
            return rows
        items, criteria = np.array(sorted(changed), np.int32), self._prefilter.criteria
        is_kept, is_changed = np.zeros((2, len(criteria.squares)), np.bool_)
        is_kept[usable] = is_changed[items] = True
        for part in old._parts:
            self._parts.append(_where(part, is_kept.take(part[0]) & ~is_changed.take(part[1])))
        for block in whole(items[criteria.allowed[items]] if len(criteria.allowed) else items):
            pairs = _pairs_of(block, self.asked.wanted)
            own, partners, *sums = _where(pairs, np.flatnonzero(is_kept.take(block.ids)))
            self._parts.append([partners, own, *sums])
        self._spare = {row: old._spare[row] - len(changed) for row in usable}
        return rows[~is_kept[rows]]

    def _selects_like(self, other: "Shortlists") -> bool:
        def settings(each: Shortlists) -> tuple[object, ...]:
            products, squares, (k, _, damping, shrink, least, allowed) = each._prefilter
            sums = tuple(each.asked.wanted), products, squares
            return *sums, k, damping, shrink, least, allowed.tobytes()

        return settings(self) == settings(other)


def _pairs_of(block: Block, wanted: Iterable[Declared]) -> Pairs:
    sizes = block.offsets[1:] - block.offsets[:-1]
    return [block.rows.repeat(sizes), block.ids, *(block.columns[each] for each in wanted)]


def _where(pairs: Pairs, chosen: Array) -> Pairs:
    return [column[chosen] for column in pairs]


@bare
def _shifts_steps(change: Change) -> bool:
    """Whether a step came or went between two ratings that stay, which moves their distance."""
    for g in range(len(change.offsets) - 1):
        k, stop, follows_one, has_shifted = change.offsets[g], change.offsets[g + 1], False, False
        while k < stop:
            time, was, now, stays = change.times[k], False, False, False
            while k < stop and change.times[k] == time:
                was, now = was | change.was[k], now | change.now[k]
                stays |= change.was[k] & change.now[k]
                k += 1
            if stays and has_shifted:
                return True
            has_shifted |= follows_one and was != now
            follows_one |= stays
    return False
