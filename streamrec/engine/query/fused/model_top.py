"""The scores and top k items of non-personalised live models, cached for the fused kernel."""

from __future__ import annotations

import math
import time
from typing import NamedTuple

import numpy as np

from streamrec.engine.models.fits import Fits, Fitted
from streamrec.engine.store import Store
from streamrec.jit import topk
from streamrec.jit.arrays import as_plain
from streamrec.jit.compile import kernel
from streamrec.plugin import Floats, Ints, ItemScores, Mask, Model

TOP_K = 256
"""How many of a model's best items are kept in order. A query that needs more reads all items."""
DEEPER, MAX_TOP_K = 8, 16_384
"""Where filters keep running out of them, so many times as many are kept, until the next write."""
MAX_MODELS = 8


class ModelScores(NamedTuple):
    """Each item gains `factor` times its value, unless that is NaN or lies past the end."""

    values: Floats
    factor: float
    top: Ints
    """The items of the highest values, falling. Ties are in any order."""


NO_MODEL_SCORES = ModelScores(np.empty(0), 1.0, np.empty(0, np.int32))


class ModelTop(NamedTuple):
    """A fit's scores, with what the kernel's callers must know of them as a whole."""

    fitted: Fitted
    scores: ModelScores
    magnitude: float
    """The sum of the absolute scores."""
    abstains: bool
    """Whether any item has no score."""


class ModelTops:
    def __init__(self, store: Store, fits: Fits) -> None:
        self._store, self._fits = store, fits
        self._latest: dict[Model, ModelTop] = {}

    def get(self, model: Model, max_age: float) -> ModelTop | None:
        """None unless the fit is a sound `ItemScores`. The general source reports faults."""
        cached = self._latest.get(model)
        if cached and (self.is_current(cached) or _age(cached) < max_age):
            return cached
        fitted, exists = self._fits.get(model), self._store.data.exists
        if not fitted or type(fitted.fit) is not ItemScores:
            return None
        scores = fitted.fit.scores
        if not isinstance(scores, np.ndarray) or scores.shape != exists.shape:
            return None
        if scores.dtype.kind not in "fiub":
            return None
        values = as_plain(scores, np.float64)
        magnitude, abstains, top = _summarize(values, exists, TOP_K)
        if math.isinf(magnitude):
            return None
        if len(self._latest) >= MAX_MODELS:
            self._latest.clear()
        self._latest[model] = ModelTop(fitted, ModelScores(values, 1.0, top), magnitude, abstains)
        return self._latest[model]

    def deepen(self) -> bool:
        """Keep more of each model's best items. False if none has more to keep."""
        exists, has_more = self._store.data.exists, False
        for model, cached in self._latest.items():
            values, _, top = cached.scores
            if TOP_K <= len(top) < MAX_TOP_K and len(values) > DEEPER * len(top):
                top = _summarize(values, exists[: len(values)], DEEPER * len(top))[2]
                self._latest[model] = cached._replace(scores=ModelScores(values, 1.0, top))
                has_more = True
        return has_more

    def is_current(self, cached: ModelTop) -> bool:
        return cached.fitted.moment.version == self._store.ratings.version

    def scores_all(self, cached: ModelTop) -> bool:
        return self.is_current(cached) and not cached.abstains


def _age(cached: ModelTop) -> float:
    return time.monotonic() - cached.fitted.moment.clock


@kernel
def _summarize(values: Floats, exists: Mask, k: int) -> tuple[float, bool, Ints]:
    """Over the items that exist: the sum of absolute values, whether any is NaN, and the top k.

    `values` and `exists` are by item.
    The best k items lie in the k blocks with the highest peaks, so only those are sorted.
    """
    width = int(math.sqrt(len(values) / k)) + 1
    peaks, magnitude, abstains = np.empty((len(values) + width - 1) // width), 0.0, False
    for block in range(len(peaks)):
        peak = -np.inf
        for item in range(block * width, min((block + 1) * width, len(values))):
            if exists[item]:
                if np.isnan(values[item]):
                    abstains = True
                else:
                    magnitude += abs(values[item])
                    peak = max(peak, values[item])
        peaks[block] = peak

    items, size = np.empty(k * width, np.int32), 0
    blocks, whole = np.arange(len(peaks)).astype(np.int32), np.array([0, len(peaks)])
    for start in width * blocks[topk.top(peaks, whole, np.array([k]), blocks, blocks)]:
        for item in range(start, min(start + width, len(values))):
            items[size] = item
            size += exists[item]
    places, whole = np.arange(size).astype(np.int32), np.array([0, size])
    return (
        magnitude,
        abstains,
        items[topk.best(values[items[:size]], whole, k, places, places)[1]],
    )
