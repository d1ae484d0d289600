"""The default pipelines with one ingredient changed, and a plugin with the ideas left out."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from streamrec.builtin.similarities import Nearby
from streamrec.plugin import Feature, Floats, Observed, Pairs, Scale, Statistic, hookimpl
from streamrec.settings import Choices

BUDGET = ["top-k:k=100", "budget"]
BLEND = {"trending": 3}

RECOMMEND: dict[str, Choices] = {
    "default": {},
    "no order at all: `cosine`, `sum`": {"similarity": "cosine", "combiner": "sum"},
    "no window: `cosine`": {"similarity": "cosine"},
    "old ratings weigh as much: `sum:decay=0`": {"combiner": "sum", "blend": BLEND},
    "a flat window: `nearby:decay=0`": {"similarity": "nearby:decay=0"},
    "every rating alike: `nearby:others=1`": {"similarity": "nearby:others=1"},
    "likes alone: `nearby:others=0.01`": {"similarity": "nearby:others=0.01"},
    "no `budget`": {"selector": "top-k:k=100"},
    "no blend": {"blend": {}},
    "`trending:half_life=7`": {"blend": {"trending:half_life=7": 3}},
    "`trending:others=1`": {"blend": {"trending:others=1": 3}},
    "added: earlier ratings weigh 0.7": {"similarity": "varied:backward=0.7", "selector": BUDGET},
    "added: a norm with powers 0.4 and 0.6": {"similarity": "varied:tilt=0.1", "selector": BUDGET},
    "added: heavy users damped": {"similarity": "varied:heavy=0.5", "selector": BUDGET},
}
PREDICT: dict[str, Choices] = {
    "default": {},
    "`residual-cosine:shrink=0`": {"similarity": "residual-cosine:shrink=0"},
    "`pearson:shrink=50`": {"similarity": "pearson:shrink=50"},
    "`mean-centered`": {"combiner": "mean-centered"},
    "`baseline:damping=0`": {"combiner": "baseline:damping=0"},
}


@dataclass(frozen=True)
class Damped:
    """A feature of which a pair of ratings takes (100 / the user's count)^power."""

    feature: Feature
    power: float

    def __call__(self, observed: Observed) -> Floats:
        return self.feature(observed) * (100 / observed.count) ** (self.power / 2)


class Varied(Nearby):
    """`nearby`, with a direction in time, an asymmetric norm or damped users."""

    name = "varied"

    backward: float = 1.0
    tilt: float = 0.0
    heavy: float = 0.0

    def calibrated(self) -> bool:
        return True  # as `nearby` is, so that the blend stays the same

    def declare(self, scale: Scale) -> tuple[Statistic]:
        return (_varied(*super().declare(scale), self.backward, self.heavy),)

    def score(self, pairs: Pairs) -> Floats:
        (closeness,) = self.declare(pairs.scale)
        squares = Statistic(closeness.left, closeness.right)
        norm = pairs.left[squares] ** (0.5 - self.tilt) * pairs.right[squares] ** (0.5 + self.tilt)
        return pairs[closeness] / (norm + self.damping)


@lru_cache
def _varied(plain: Statistic, backward: float, heavy: float) -> Statistic:
    feature, window = Damped(plain.left, heavy) if heavy else plain.left, np.array(plain.window)
    window[: len(window) // 2] *= backward
    return Statistic(feature, feature, tuple(window))


@hookimpl
def streamrec_similarities() -> list[type[Nearby]]:
    return [Varied]
