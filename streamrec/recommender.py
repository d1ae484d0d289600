"""The public `Recommender`: the engine, with the methods that need packages above it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from streamrec import engine
from streamrec.interop.ingesting import Ingesting
from streamrec.interop.saving import Saving

if TYPE_CHECKING:
    from streamrec.evaluation.learning import Learning


class Recommender(Saving, Ingesting):
    __doc__ = engine.Recommender.__doc__

    def learn(
        self,
        pipeline: str = "recommend",
        *,
        target: str | Sequence[str] | None = None,
        dry_run: bool = False,
        reset: bool = False,
    ) -> Learning:
        """Fit the ranker's weights on the events so far, and use them if they give better lists.

        `target` names the types of event to foresee. `reset` drops the pipeline's weights.
        """
        from streamrec.evaluation import Dataset
        from streamrec.evaluation.learning import learn_and_record

        def load() -> Dataset:
            with self.paused() as store:
                ratings = store.ratings
                plan, scale = ratings.dump_plan(250_000), ratings.scale_tracker.declared
                batches = [ratings.dump(users).take(slice(None)) for users in plan]
            return Dataset.of(batches, scale).with_catalog(self.dump_catalog())

        def write(name: str, document: dict[str, Any] | None) -> None:
            others = {key: each for key, each in self.weights().items() if key != name}
            self.set_weights(others | ({name: document} if document else {}))

        return learn_and_record(
            load,
            self.weights(),
            write,
            self._settings,
            pipeline,
            dry_run,
            reset,
            target=target,
            plugins=self._plugins,
            progress=self._schedule.progress,
        )
