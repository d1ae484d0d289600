"""Learning to order: Hedge weighs the experts, and a greedy pass orders the items."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from pydantic import Field

from streamrec.plugin import Cause, Data, Floats, Ints, Labels, Profile, check_deadline, slots_of
from streamrec_orders.orders import Numbering, Orders, PreferenceModel, read

EXPERTS_AT_ONCE = 500
UNIT = 2**30
"""Weights are whole multiples of 1 / UNIT, so that sums are exact and ties are ties."""


class LearnedOrder(PreferenceModel):
    """Orders items as the users do who ordered this user's items best.

    Other users are the experts. Each of the user's ratings is a round of Hedge, w ← w · beta^loss,
    on the pairs that it forms with the earlier ones. PREF(i, k) = Σ w · R(i, k) is then ordered
    greedily, by Σ PREF(i, k) − PREF(k, i) over the remaining k.
    """

    name = "learned-order"

    beta: float = Field(
        default=0.5, gt=0, lt=1, description="What a wholly wrong round multiplies a weight by."
    )
    experts: int = Field(default=100, ge=1, le=2**31, description="How many of the best to ask.")
    candidates: int = Field(default=200, ge=1, le=2000, description="How many items to order.")
    history: int = Field(
        default=50, ge=2, le=2000, description="How many of the latest ratings give feedback."
    )

    def fit(self, data: Data) -> "Experts":
        orders, numbering = read(data, self, self.order)
        lower, higher = orders.level_bounds()
        by_item = orders.item_offsets, orders.owners[orders.entries], orders.levels[orders.entries]
        return Experts(self, numbering, orders, by_item, (lower - higher).astype(np.int32))


def hedge_weights(losses: Floats, beta: float) -> Floats:
    weights: Floats = beta ** (losses - losses.min())
    return weights / float(weights.sum())


class Ordering(NamedTuple):
    slots: Ints
    before: Ints
    """For each pair of them, the weight of the experts who put the first before the second."""
    places: Ints


@dataclass(frozen=True)
class Experts:
    model: LearnedOrder
    numbering: Numbering
    orders: Orders
    by_item: tuple[Ints, Ints, Ints]
    """Offsets, owners and levels, laid out by item so that a query reads them in sequence."""
    borda_scores: Ints
    """For each entry, the items that its order puts after it, less those that it puts before."""

    def score(self, profile: Profile, items: Ints) -> Floats:
        scores = np.full(self.orders.slots, np.nan)
        if ordering := self._order(profile):
            scores[ordering.slots] = 1 - ordering.places / len(ordering.places)
        return scores[self.numbering.slot_of[items]]

    def explain(self, profile: Profile, item: int, labels: Labels) -> Iterator[Cause]:
        if ordering := self._order(profile):
            slots, before, places = ordering
            at = slots.searchsorted(self.numbering.slot_of[item])
            margins = before[at] - before[:, at]
            yield Cause(
                1 - places[at] / len(places),
                f"users who order things alike put it before {np.count_nonzero(margins > 0)} "
                f"and after {np.count_nonzero(margins < 0)} of {len(places) - 1} other items",
            )

    def weigh(self, profile: Profile) -> tuple[Ints, Floats] | None:
        """The best experts and their weights; None if the feedback tells none apart."""
        from streamrec_orders.kernels import hedge_losses

        model = self.model
        feedback = self.numbering.latest(profile, model.order, model.history)
        losses = hedge_losses(self.orders.size, self.by_item, *feedback)
        others = np.flatnonzero(np.arange(len(losses)) != self.numbering.own_order(profile))
        if np.isnan(losses[others]).all():
            return None
        losses = np.nan_to_num(losses).round(9)
        chosen = others[_lowest(losses[others], model.experts)]
        return chosen, hedge_weights(losses[chosen], model.beta)

    def _order(self, profile: Profile) -> Ordering | None:
        from streamrec_orders.kernels import greedy_order, preferences

        if not (weighed := self.weigh(profile)):
            return None
        chosen, weights = weighed[0], np.ceil(weighed[1] * UNIT).astype(np.int64)
        slots = self._candidates(profile, chosen, weights)
        place_of = slots_of(slots, self.orders.slots)
        before = np.zeros((len(slots), len(slots)), np.int64)
        for start in range(0, len(chosen), EXPERTS_AT_ONCE):
            check_deadline()
            part = slice(start, start + EXPERTS_AT_ONCE)
            before += preferences(self.orders, chosen[part], weights[part], place_of, len(slots))
        return Ordering(slots, before, np.argsort(greedy_order(before)))

    def _candidates(self, profile: Profile, chosen: Ints, weights: Ints) -> Ints:
        """The unseen items of the highest potential, and the latest seen, which link them."""
        orders, model = self.orders, self.model
        sizes = orders.offsets[chosen + 1] - orders.offsets[chosen]
        entries = np.arange(sizes.sum()) + (orders.offsets[chosen + 1] - sizes.cumsum()).repeat(
            sizes
        )
        items = orders.items[entries]
        potentials = np.bincount(
            items, self.borda_scores[entries] * weights.repeat(sizes), orders.slots
        )
        is_candidate = np.zeros(orders.slots, np.bool_)
        is_candidate[items] = True
        latest = self.numbering.latest(profile, model.order, model.history)[0]
        links = latest[is_candidate[latest]]
        is_candidate[self.numbering.slot_of[profile.items]] = False
        unseen = np.flatnonzero(is_candidate)
        return np.sort(np.append(unseen[_lowest(-potentials[unseen], model.candidates)], links))


def _lowest(values: Floats | Ints, count: int) -> Ints:
    """Where the lowest values are. Ties go to the first."""
    if count >= len(values):
        return np.arange(len(values))
    near = np.flatnonzero(values <= np.partition(values, count - 1)[count - 1])
    return near[np.argsort(values[near], kind="stable")[:count]]
