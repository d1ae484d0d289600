"""Lets a live model, such as a hybrid, ask the named pipelines."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from streamrec.builtin.pipelines import Task
from streamrec.engine.fits import Fits
from streamrec.engine.pipelines import Pipeline, Pipelines
from streamrec.engine.predict import predict_alone
from streamrec.engine.recommend import Scorer
from streamrec.engine.store import Store
from streamrec.engine.viewer import Viewer
from streamrec.errors import QueryError
from streamrec.plugin import Cells, Floats, Profile


class Consulting:
    """`Consultant`."""

    def __init__(self, store: Store, fits: Fits, pipelines: Pipelines) -> None:
        self._store, self._fits, self._pipelines = store, fits, pipelines
        self._under_way: list[str] = []

    def ranked_by(self, pipeline: str, profile: Profile) -> Floats:
        ratings = self._store.ratings
        viewer = Viewer.of_user(ratings, profile.user)
        if profile.user < 0:
            viewer = Viewer.of_guest(ratings, np.array(profile.items))
        with self._consulting("recommend", pipeline) as resolved:
            scorer = Scorer(self._store, self._fits, viewer, keep_seen=True)
            scores = scorer.score(resolved, 0.0)
        return scores.total(scorer.is_open & scores.answered)

    def predicted_by(self, pipeline: str, cells: Cells) -> Floats:
        with self._consulting("predict", pipeline) as resolved:
            return self._store.data.scale.clip(
                predict_alone(self._store, self._fits, resolved, cells)[0]
            )

    @contextmanager
    def _consulting(self, task: Task, name: str) -> Iterator[Pipeline]:
        if name in self._under_way:
            raise QueryError(f"pipeline {name!r} is among its own parts")
        self._under_way.append(name)
        try:
            yield self._pipelines.part(task, name)
        finally:
            self._under_way.pop()
