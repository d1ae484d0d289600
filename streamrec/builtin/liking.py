"""The features by which `nearby` and `trending` weigh likes, other ratings and behaviour."""

from dataclasses import dataclass

import numpy as np

from streamrec.plugin import Feature, Floats, Observed, Scale, one


@dataclass(frozen=True)
class Liking:
    lowest_like: float
    others: float
    power: float
    """Of the strength. 0 where every entry has the strength 1."""

    def __call__(self, observed: Observed) -> Floats:
        liked = observed.strength**self.power if self.power else 1.0
        return np.where(observed.stated & (observed.rating < self.lowest_like), self.others, liked)


def liking(scale: Scale, others: float, power: float = 1.0) -> Feature:
    """1 for a like, `others` for any other rating, and for behaviour its strength to a `power`."""
    power = power if scale.weakest < 1 else 0.0
    if not power and (others == 1 or scale.lowest_like == -np.inf):
        return one
    return Liking(scale.lowest_like, others, power)
