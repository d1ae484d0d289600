"""Live models that score alike for every user, in the form that the shortcut reads."""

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

LEADERS = 256
"""How many of a model's best items are at hand. A query that needs more reads all items."""
MAX_SURVEYS = 8


class ModelScores(NamedTuple):
    """Each item gains `factor` times its value, unless that is NaN or lies past the end."""

    values: Floats
    factor: float
    leaders: Ints
    """The items of the highest values, falling. Ties are in any order."""


NO_MODEL_SCORES = ModelScores(np.empty(0), 1.0, np.empty(0, np.int32))


class Survey(NamedTuple):
    """What one pass over a fit's scores has found."""

    fitted: Fitted
    backdrop: ModelScores
    magnitude: float
    abstains: bool
    """Whether any item has no score."""


class Surveys:
    def __init__(self, store: Store, fits: Fits) -> None:
        self._store, self._fits = store, fits
        self._latest: dict[Model, Survey] = {}

    def get(self, model: Model, max_age: float) -> Survey | None:
        """None unless the fit is a sound `ItemScores`. The general way reports what is unsound."""
        survey = self._latest.get(model)
        if survey and (self.is_current(survey) or _age(survey) < max_age):
            return survey
        fitted, exists = self._fits.get(model), self._store.data.exists
        if not fitted or type(fitted.fit) is not ItemScores:
            return None
        scores = fitted.fit.scores
        if not isinstance(scores, np.ndarray) or scores.shape != exists.shape:
            return None
        if scores.dtype.kind not in "fiub":
            return None
        values = as_plain(scores, np.float64)
        magnitude, abstains, leaders = _survey(values, exists, LEADERS)
        if math.isinf(magnitude):
            return None
        if len(self._latest) >= MAX_SURVEYS:
            self._latest.clear()
        self._latest[model] = Survey(fitted, ModelScores(values, 1.0, leaders), magnitude, abstains)
        return self._latest[model]

    def is_current(self, survey: Survey) -> bool:
        return survey.fitted.moment.version == self._store.ratings.version

    def scores_all(self, survey: Survey) -> bool:
        return self.is_current(survey) and not survey.abstains


def _age(survey: Survey) -> float:
    return time.monotonic() - survey.fitted.moment.clock


@kernel
def _survey(values: Floats, exists: Mask, most: int) -> tuple[float, bool, Ints]:
    """Over the items that exist: the sum of absolute values, whether any is NaN, and the leaders.

    The best k items lie in the k blocks with the highest peaks, so only those are sorted.
    """
    width = int(math.sqrt(len(values) / most)) + 1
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

    items, size = np.empty(most * width, np.int32), 0
    blocks, whole = np.arange(len(peaks)).astype(np.int32), np.array([0, len(peaks)])
    for start in width * blocks[topk.top(peaks, whole, np.array([most]), blocks, blocks)]:
        for item in range(start, min(start + width, len(values))):
            items[size] = item
            size += exists[item]
    places, whole = np.arange(size).astype(np.int32), np.array([0, size])
    return (
        magnitude,
        abstains,
        items[topk.best(values[items[:size]], whole, most, places, places)[1]],
    )
