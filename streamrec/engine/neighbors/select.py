"""Runs a pipeline's similarity and selectors over blocks of statistics, for `Store`."""

from collections.abc import Hashable
from typing import Any

import numpy as np

from streamrec.engine.neighbors.names import name_of
from streamrec.engine.neighbors.views import Columns, PairLists, SwappedPairs
from streamrec.engine.plugin_calls import checked_mask, checked_values, describe, guarded
from streamrec.engine.statistics.build import Block
from streamrec.engine.statistics.prefilter import EVERYONE, Criteria, Prefilter
from streamrec.engine.statistics.rows import counter, statistics_to_cache
from streamrec.engine.statistics.side import Side
from streamrec.errors import PluginError, QueryError
from streamrec.jit import topk
from streamrec.jit.arrays import as_plain
from streamrec.plugin import (
    CO_RATINGS,
    Data,
    Declared,
    Ints,
    Mask,
    Quotient,
    Scale,
    Scope,
    Statistic,
    Usage,
)
from streamrec.plugin.components import Stage

NEIGHBORS_TOTAL = 10.0
"""In a blend, what the neighbours' scores add up to. A model's add up to at most its weight."""


class Stages:
    """A neighbourhood pipeline on one scale, and the statistics that it needs.

    With `reverse`, rows belong to the neighbours and not to the targets, as when recommending
    walks out from a user's items. The combiner's statistics are then kept transposed. By item, a
    similarity always goes from the rated item to the target, so without `reverse` its own are.
    """

    def __init__(self, usage: Usage, scale: Scale, reverse: bool) -> None:
        self.usage, self.reverse = usage, reverse
        scoring = _declared(usage.similarity, usage, scale)
        self._swaps: dict[Declared, Declared] = {}
        """What the similarity reads and what is kept in its place, if rows are on its right."""
        if usage.by == "item" and not reverse:
            self._swaps = {each: _transposed(each) for each in (counter(scoring), *scoring)}
        stored = [self._swaps.get(each, each) for each in scoring]
        selecting = [each for stage in usage.selectors for each in _declared(stage, usage, scale)]
        self.combining = _declared(usage.combiner, usage, scale)
        combining = [_transposed(each) if reverse else each for each in self.combining]
        self._support = counter(scoring)
        self.wanted = tuple(dict.fromkeys((self._support, *stored, *selecting, *combining)))
        self.kept = statistics_to_cache(self.wanted)
        self.per_target = usage.by == "user" and any(each.per_target for each in usage.selectors)
        self.scope = guarded(usage.similarity, usage.similarity.scope)
        if not isinstance(self.scope, Scope):
            raise PluginError(f"{describe(usage.similarity)} must return a Scope from `scope`")
        self.identity = (
            usage.by,
            self.scope,
            usage.similarity,
            usage.selectors,
            self.wanted,
            self.combining,
            reverse,
        )
        """Equal for stages that give the same neighbour lists."""
        is_calibrated = _promise(usage.similarity, "score", "calibrated")
        self.blend_total = 0.0 if is_calibrated else NEIGHBORS_TOTAL
        """What a blend scales the neighbours' scores to add up to; 0 leaves them as they are."""
        self._quotient = _promise(usage.similarity, "score", "quotient", scale)
        self._among = _promise(usage.selectors[0], "select", "among")
        if self._quotient is not None and not (
            isinstance(self._quotient, Quotient) and self._quotient.products in scoring
        ):
            raise PluginError(
                f"{describe(usage.similarity)} must give a Quotient of products that it declares"
            )
        if self._among is not None and not (isinstance(self._among, int) and self._among > 0):
            raise PluginError(f"{describe(usage.selectors[0])} must select among at least 1")

    def prefilter(self, side: Side, allowed: Mask | None) -> Prefilter | None:
        """What spares scoring most pairs, where only the selected ones are of use."""
        quotient, similarity = self._quotient, self.usage.similarity
        if not (quotient and self._among) or self._swaps or self._support != self.kept[0]:
            return None
        criteria = Criteria(
            min(self._among, len(side.subjects)),
            side.total(quotient.squares),
            float(quotient.damping),
            float(similarity.shrink),
            max(float(similarity.min_support), 1.0),  # a pair without co-raters is no pair
            EVERYONE if allowed is None else as_plain(allowed, np.bool_),
        )
        return Prefilter(quotient.products, quotient.squares, criteria)

    def score(self, side: Side, data: Data, block: Block) -> PairLists:
        """The block's pairs that the first selector may consider, with their similarities."""
        similarity, support = self.usage.similarity, block.columns[self._support]
        columns: dict[Hashable, Any] = {each: block.columns[each] for each in self.wanted}
        columns |= {"ids": block.ids, "support": support}
        scores = np.empty(0)
        if len(block.ids):
            pairs = PairLists(side, data, block.rows, block.offsets, columns)
            seen = self._swapped(pairs) if self._swaps else pairs
            scores = guarded(similarity, similarity.score, seen)
        offsets, positions, ids, values = topk.eligible(
            checked_values(similarity, scores, len(block.ids)),
            support,
            block.offsets,
            block.ids,
            float(similarity.shrink),
            float(similarity.min_support),
            -np.inf if self.usage.selectors[0].negative else 0.0,
        )
        own: Columns = {"ids": ids, "similarity": values}
        return PairLists(side, data, block.rows, offsets, columns, positions, own)

    def select(self, candidates: PairLists, targets: Ints | None = None) -> PairLists:
        """By user, `targets` may name the item that each list is for."""
        if self.per_target and targets is not None:
            candidates = candidates.for_targets(targets)
        has_negatives = self.usage.selectors[0].negative
        for selector in self.usage.selectors:
            if has_negatives and not selector.negative:
                candidates = candidates.keep(np.flatnonzero(candidates.similarity > 0))
                has_negatives = False
            if len(candidates):
                mask = guarded(selector, selector.select, candidates)
                kept = np.flatnonzero(checked_mask(selector, mask, len(candidates)))
                candidates = candidates.keep(kept)
        return candidates

    def evidence(self, lists: PairLists) -> dict[Hashable, Any]:
        """The columns that a combiner needs of selected lists, with its target on the left."""
        columns: dict[Hashable, Any] = {
            key: lists.column(key) for key in ("ids", "similarity", "support")
        }
        for each in self.combining:
            column = lists.column(_transposed(each) if self.reverse else each)
            columns[each] = _sides_swapped(column) if self.reverse else column
        return columns

    def _swapped(self, pairs: PairLists) -> SwappedPairs:
        columns: dict[Hashable, Any] = {key: pairs.column(key) for key in ("ids", "support")}
        for read, kept in self._swaps.items():
            columns[read] = _sides_swapped(pairs.shared[kept])
        return SwappedPairs(pairs, columns)


def _declared(stage: Stage, usage: Usage, scale: Scale) -> tuple[Declared, ...]:
    declared = guarded(stage, lambda: tuple(dict.fromkeys(stage.declare(scale))))
    for each in declared:
        if not isinstance(each, Declared):
            raise PluginError(
                f"{describe(stage)} declares {name_of(each)}, which is not a statistic"
            )
        if each == CO_RATINGS and stage is not usage.similarity:
            raise PluginError(f"{describe(stage)} declares CO_RATINGS, which only a similarity may")
        if isinstance(each, Statistic) and each.window and usage.by == "user":
            raise QueryError(f"{describe(stage)} needs a window, which exists only by item")
    return declared


def _promise(stage: Stage, method: str, about_it: str, *arguments: object) -> Any:
    """What a stage says about one of its methods, unless a subclass has since replaced that."""
    own = next(cls for cls in type(stage).__mro__ if {method, about_it} & vars(cls).keys())
    return guarded(stage, getattr(stage, about_it), *arguments) if about_it in vars(own) else None


def _transposed(declared: Declared) -> Declared:
    return declared.transposed if isinstance(declared, Statistic) else declared


def _sides_swapped(column: Any) -> Any:
    """Co-ratings and histograms are their own transposes, with left and right exchanged."""
    if isinstance(column, tuple):
        offsets, left, right, *rest = column
        return offsets, right, left, *rest
    return column.swapaxes(1, 2) if column.ndim == 3 else column
