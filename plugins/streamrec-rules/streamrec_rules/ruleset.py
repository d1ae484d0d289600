"""A fitted rule model: it scores items by the rules that a user fires, and lists them."""

from collections.abc import Iterable, Iterator

import numpy as np

from streamrec.plugin import Cause, Floats, Ints, Labels, Mask, Profile, Row, Scale
from streamrec_rules.baskets import Baskets, item_of, verdicts
from streamrec_rules.rule_arrays import BODY, BODY_COUNT, COUNT, HEAD, Rule, strength

SHOWN = 10
"""The most rules that explain a score which only the best of them sets."""


class RuleSet:
    """An item's score is its best fired rule's confidence or, if `summed`, Σ support · confidence.

    The rules that predict a dislike of it count against it in the same way. `rules` are ordered
    by the first member of their bodies.
    """

    def __init__(self, rules: Ints, baskets: Baskets, scale: Scale, summed: bool) -> None:
        self.rules, self.numbers, self.baskets = rules, baskets.numbers, baskets.size
        self._slots, self._counts = baskets.slots, baskets.counts
        self._scale, self._summed = scale, summed
        self._starts = rules[:, BODY].searchsorted(np.arange(len(self.numbers) + 1))

    def score(self, profile: Profile, items: Ints) -> Floats:
        from streamrec_rules.kernels import fire

        fired = fire(self.rules, self._starts, self._basket(profile), self.baskets, self._summed)
        scores = fired[self._slots[items]] - fired[self._slots[~items]]
        return np.where(scores > 0, scores, np.nan)

    def explain(self, profile: Profile, item: int, labels: Labels) -> Iterator[Cause]:
        basket = self._basket(profile)
        for head, sign in (item, 1), (~item, -1):
            rules = self.rules[self.rules[:, HEAD] == self._slots[head]]
            fired = self._strongest_first(rules[basket[rules[:, BODY:]].all(axis=1)])
            if self._summed:
                weights = fired[:, COUNT] / self.baskets * fired[:, COUNT] / fired[:, BODY_COUNT]
            else:
                weights = strength(fired[:SHOWN], self.baskets)
                weights[1:] = 0
            for weight, rule in zip(weights.tolist(), self._read(fired), strict=False):
                yield rule.cause(sign * weight + 0.0, labels)

    def describe(self, labels: Labels, item: int | None) -> Iterator[Row]:
        """The rules, or those with the item on either side, by confidence and then support."""
        rules = self.rules
        if item is not None:
            is_own = np.append(item_of(self.numbers) == item, False)
            rules = rules[is_own[rules[:, HEAD]] | is_own[rules[:, BODY:]].any(axis=1)]
        for rule in self._read(self._strongest_first(rules)):
            yield rule.row(labels)

    def _basket(self, profile: Profile) -> Mask:
        """By slot. The last element is where a body's padding and a member without a slot land."""
        likes, dislikes = verdicts(self._scale, profile, dislikes=True)
        basket = np.zeros(len(self.numbers) + 1, np.bool_)
        basket[self._slots[np.append(profile.items[likes], ~profile.items[dislikes])]] = True
        basket[-1] = True
        return basket

    def _strongest_first(self, rules: Ints) -> Ints:
        return rules[np.argsort(-strength(rules, self.baskets), kind="stable")]

    def _read(self, rules: Ints) -> Iterable[Rule]:
        return Rule.all_of(rules, self.numbers, self._counts, self.baskets)
