"""Mutual information in a neighbourhood pipeline: as a similarity, and as a selector."""

from typing import Any

import numpy as np
from pydantic import Field, model_validator

from streamrec.plugin import Candidates, Declared, Floats, Mask, Pairs, Scale, Selector, Similarity
from streamrec_information.estimate import Estimator, share_of

DEFAULT_K = 30


class MutualInformation(Estimator, Similarity):
    """How many bits one item's rating tells about the other's, whatever form the relation has.

    `shrink=0` asks for the textbook value, so it also turns `correction` off unless that is given.
    """

    name = "mutual-information"

    signed: bool = Field(
        default=False,
        description="Negate it where one rating tends to fall as the other rises.",
    )

    @model_validator(mode="wrap")
    @classmethod
    def _unshrunk_is_uncorrected(cls, options: dict[str, Any], validate: Any) -> Any:
        similarity = validate(options)
        return similarity if similarity.shrink else validate({"correction": False, **options})

    def declare(self, scale: Scale) -> tuple[Declared, ...]:
        return (self.histogram(scale),)

    def score(self, pairs: Pairs) -> Floats:
        return self.bits(pairs, self.signed)


class InformationPruning(Estimator, Selector):
    """The candidates whose ratings tell the most about the target's, by count, share or threshold.

    A candidate must pass each limit that is given. Those that tell nothing come last, in order of
    similarity, so that sparse ratings and bare likes still find neighbours.
    """

    name = "mutual-information"

    k: int | None = Field(
        default=None,
        ge=1,
        le=2**31,
        description=f"How many to keep; {DEFAULT_K} if no limit is given.",
    )
    share: float | None = Field(
        default=None, gt=0, le=1, description="The share of the candidates to keep, rounded up."
    )
    min: float | None = Field(default=None, ge=0, description="The fewest bits to keep.")

    def declare(self, scale: Scale) -> tuple[Declared, ...]:
        return (self.histogram(scale),)

    def select(self, candidates: Candidates) -> Mask:
        bits, quotas = self.bits(candidates), candidates.sizes
        if self.share is not None:
            quotas = share_of(quotas, self.share)
        if self.k is not None or (self.share is None and self.min is None):
            quotas = np.minimum(quotas, np.int64(self.k or DEFAULT_K))
        kept = candidates.top(np.where(bits > 0, bits, np.nan), quotas)
        if self.min:
            return kept & (bits >= self.min)
        spare = quotas - candidates.sum(kept.astype(np.float64)).astype(np.int64)
        return kept | candidates.top(np.where(bits > 0, np.nan, candidates.similarity), spare)
