"""The feature by which `nearby` and `trending` tell likes from other ratings."""

from dataclasses import dataclass

import numpy as np

from streamrec.plugin import Feature, Floats, Observed, Scale, one


@dataclass(frozen=True)
class Liking:
    lowest_like: float
    others: float

    def __call__(self, observed: Observed) -> Floats:
        return np.where(observed.stated & (observed.rating < self.lowest_like), self.others, 1.0)


def liking(scale: Scale, others: float) -> Feature:
    """1 for a like, and `others` for any other rating."""
    return one if others == 1 or scale.lowest_like == -np.inf else Liking(scale.lowest_like, others)
