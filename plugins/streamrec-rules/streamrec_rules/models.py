"""The `rules` and `adaptive-rules` models. Of N baskets, n(X) hold all of X:

support = n(X, y) / N;  confidence = n(X, y) / n(X);  lift = confidence / (n(y) / N)
"""

from functools import partial
from typing import TYPE_CHECKING, ClassVar, Self

import numpy as np
from pydantic import Field, model_validator

from streamrec.plugin import Data, Model, require_memory
from streamrec_rules.baskets import Baskets, count_for
from streamrec_rules.rule_arrays import BODY, empty_rules
from streamrec_rules.ruleset import RuleSet

if TYPE_CHECKING:
    from streamrec_rules.mining import Miner


class RuleModel(Model):
    gives = "score"
    remedy: ClassVar[str]
    """How to make do with less memory."""

    confidence: float = Field(default=0.5, ge=0, le=1, description="A rule's lowest confidence.")
    lift: float = Field(default=0.0, ge=0, description="A rule's lowest lift.")
    max_body: int = Field(default=2, ge=1, le=8, description="The most items in a rule's body.")
    dislikes: bool = Field(default=True, description="Let rules use and predict dislikes too.")

    def _prepare(self, data: Data, support: float, fewest: int) -> tuple[Baskets, "Miner"]:
        from streamrec_rules.mining import Miner

        self._check_memory(data, 0)
        baskets = Baskets(data, support, fewest, self.dislikes)
        # Given the head, a lift is a confidence.
        confidence = np.maximum(
            self.confidence, self.lift * (baskets.counts / max(baskets.size, 1))
        )
        return baskets, Miner(baskets, self.max_body, confidence, partial(self._check_memory, data))

    def _check_memory(self, data: Data, size: int) -> None:
        require_memory(data, self, Baskets.BYTES_PER_RATING * data.size, size, self.remedy)


class Rules(RuleModel):
    """Ranks by the most confident association rule that the user's ratings fire."""

    name = "rules"
    remedy = "raise its option `support` or `confidence`, lower `max_body`"

    support: float = Field(default=0.02, ge=0, le=1, description="A rule's lowest support.")

    def fit(self, data: Data) -> RuleSet:
        baskets, miner = self._prepare(data, self.support, 1)
        min_counts = np.full(len(baskets.counts), baskets.fewest)
        found, held = [empty_rules(0, self.max_body)], 0
        for slot in data.rounds(len(min_counts)):
            found.append(miner.rules_from(slot, min_counts, held))
            held += found[-1].nbytes
        return RuleSet(np.concatenate(found), baskets, data.scale, summed=False)


class AdaptiveRules(RuleModel):
    """Ranks by association rules, with a support for each item that gives it enough of them."""

    name = "adaptive-rules"
    remedy = "raise its option `min_count`, lower `max_rules` or `max_body`"

    support: float = Field(
        default=0.02, ge=0, le=1, description="The support that each item's search starts from."
    )
    min_rules: int = Field(default=10, ge=1, description="With fewer rules, the support falls.")
    max_rules: int = Field(default=100, ge=1, description="With more rules, the support rises.")
    min_count: int = Field(
        default=2, ge=1, le=10**9, description="The fewest baskets behind any rule."
    )

    @model_validator(mode="after")
    def _has_a_range(self) -> Self:
        if self.min_rules > self.max_rules:
            raise ValueError(f"min_rules ({self.min_rules}) must not exceed max_rules")
        return self

    def fit(self, data: Data) -> RuleSet:
        from streamrec_rules.mining import AdaptiveSupport

        baskets, miner = self._prepare(data, 0, self.min_count)
        start = count_for(self.support, baskets.size)
        adaptive = AdaptiveSupport(baskets, self.max_body, start, self.min_rules, self.max_rules)
        for slot in data.rounds(len(baskets.counts)):
            adaptive.add(miner.rules_from(slot, adaptive.min_counts, adaptive.held))
        rules = adaptive.prune()
        rules = rules[np.argsort(rules[:, BODY], kind="stable")]
        return RuleSet(rules, baskets, data.scale, summed=True)
