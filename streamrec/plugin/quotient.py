"""The form of similarity whose best pairs the core can find without scoring them all."""

from dataclasses import dataclass

import numpy as np

from streamrec.jit.types import Floats
from streamrec.plugin.arrays import ratio
from streamrec.plugin.statistics import Statistic
from streamrec.plugin.views import Pairs


@dataclass(frozen=True)
class Quotient:
    """products[i, j] / (√(squares[i] · squares[j]) + damping), `squares` being each side's total.

    There is no evidence where the denominator is not above 0.
    """

    products: Statistic
    squares: Statistic
    damping: float = 0.0

    def of(self, pairs: Pairs) -> Floats:
        norms = np.sqrt(pairs.left[self.squares] * pairs.right[self.squares])
        return ratio(pairs[self.products], norms + self.damping)
