"""Runs the metrics that plugins offer through `streamrec_metrics` on an evaluation's lists."""

from collections.abc import Iterable, Sequence

import numpy as np

from streamrec.engine.data import DataView, sides_of
from streamrec.engine.plugin_calls import checked_values, guarded
from streamrec.engine.ratings.matrix import Ratings
from streamrec.evaluation.dataset import Dataset
from streamrec.evaluation.metrics import Estimate, estimate
from streamrec.evaluation.protocols import Fold
from streamrec.events import Ids
from streamrec.jit.arrays import readonly
from streamrec.plugin import Floats, Ints, Metric, TopLists
from streamrec.plugin.registry import Registry
from streamrec.settings import EngineSettings

DEFAULT_METRICS = ("novelty", "intra-list-diversity")


class ListMetrics:
    """The metrics that `specs` name, as `name:option=value`. A wrong name fails at once."""

    def __init__(
        self, registry: Registry, specs: Iterable[str], data: Dataset, settings: EngineSettings
    ) -> None:
        metrics = (registry.create(Metric, spec) for spec in specs)
        self._metrics = {str(metric): metric for metric in metrics}
        self._data, self._settings = data, settings
        self._known: tuple[Fold, DataView] | None = None

    def estimates(
        self, folds: Sequence[Fold], lists: Sequence[Ints], seed: int
    ) -> dict[str, Estimate]:
        """Each metric that has a value for some list. `lists` holds each fold's answers."""
        if not self._metrics:
            return {}
        by_fold = list(map(self._terms, folds, lists))
        users = np.concatenate([fold.questions.users for fold in folds])
        found: dict[str, Estimate] = {}
        for name in self._metrics:
            terms = np.concatenate([each[name] for each in by_fold])
            if (has_value := ~np.isnan(terms)).any():
                found |= estimate({name: terms[has_value]}, users[has_value], seed)
        return found

    def _terms(self, fold: Fold, items: Ints) -> dict[str, Floats]:
        if not len(items):
            return dict.fromkeys(self._metrics, np.empty(0))
        questions, data = fold.questions, self._training_data(fold)
        firsts = np.arange(len(items)) * len(data.items)
        right = firsts.repeat(np.diff(questions.offsets)) + questions.liked
        hits = np.isin(firsts[:, None] + items, right) & (items >= 0)
        lists = TopLists(readonly(items), readonly(hits), readonly(questions.users), data)
        return {
            name: checked_values(metric, guarded(metric, metric.measure, lists), len(items))
            for name, metric in self._metrics.items()
        }

    def _training_data(self, fold: Fold) -> DataView:
        """The fold's training rows, under the numbers that the `Dataset` gives to the ids."""
        if self._known is None or self._known[0] is not fold:
            data, ratings = self._data, Ratings(self._settings.scale)
            ratings.number(ratings.users, Ids.of(data.events.users.names))
            ratings.number(ratings.items, Ids.of(data.all_items))
            ratings.apply(data.events.take(fold.train))
            ratings.revalue_unstated()
            ratings.apply_catalog(data.catalog)
            self._known = fold, DataView(ratings, sides_of(ratings), int(self._settings.fit_memory))
        return self._known[1]
