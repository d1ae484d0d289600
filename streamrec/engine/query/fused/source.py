"""When the fused kernel applies. Its lists equal those of the general source, `ScoredItems`."""

import numpy as np

from streamrec.engine.models.fits import Fits
from streamrec.engine.query.filters import NO_FILTERS, Filters
from streamrec.engine.query.fused.context import MAX_N, FusedContext
from streamrec.engine.query.fused.plan import Plan
from streamrec.engine.query.pipelines import Pipeline
from streamrec.engine.query.sources import ListRequest, Ranked
from streamrec.engine.store import Store
from streamrec.jit.types import Array
from streamrec.plugin import Floats, Ints, Model, WeightedSum
from streamrec.results import Recommendation

MAX_PLANS = 8


class FusedSource:
    """Each method gives nothing where the kernel does not apply."""

    def __init__(self, store: Store, fits: Fits) -> None:
        self._context, self._ratings = FusedContext(store, fits), store.ratings
        self._users = store.ratings.users.vocabulary
        self._plans: dict[Pipeline, Plan | None] = {}

    def top(self, request: ListRequest, n: int) -> Ranked | None:
        pipeline = request.pipeline
        if n > MAX_N:
            return None
        self._deepen_if_needed()
        if isinstance(pipeline.main, Model) and not pipeline.blend:
            return self._context.by_model(pipeline.main, "model", request, n, 0.0)
        plan = self._plan(pipeline)
        return plan.top(request, n) if plan else None

    def from_cache(
        self, pipeline: Pipeline, user: str, n: int, max_age: float, filters: Filters
    ) -> list[Recommendation] | None:
        """A list from one kernel call, if all that it needs is cached."""
        plan = self._plans.get(pipeline)
        if n > MAX_N or not plan:
            return None
        size = plan.from_cache(self._users.number(user), n, max_age, filters)
        if filters is not NO_FILTERS:
            self._deepen_if_needed()
            if size < n and filters.narrow:
                return None  # the fallback may have more to add
        return self._context.results(size, plan.sources) if size > 0 else None

    def top_of_many(
        self, pipeline: Pipeline, users: Ints, n: int, filters: Filters
    ) -> tuple[dict[str, Array], Ints]:
        """The columns item, score and source, and each user's number of rows: 0 if not served."""
        plan, known, sizes = self._plan(pipeline), users >= 0, np.zeros(len(users), np.int64)
        if n > MAX_N or not plan:
            return {}, sizes
        if not (served := plan.top_of_many(users[known], n, filters)):
            return {}, sizes
        found, sizes[known] = served
        filled = np.arange(n + 1) < sizes[known, None]
        return {
            "item": self._ratings.items.vocabulary.objects[found.items[filled]],
            "score": found.scores[filled],
            "source": np.array(plan.sources, object)[found.reached[filled].astype(np.intp)],
        }, sizes

    def scores_of(self, pipeline: Pipeline, users: Ints, item: int) -> Floats | None:
        """What the neighbours give to one item for each of these users; NaN for nothing."""
        plan = self._plan(pipeline)
        return plan.scores_of(users, item) if plan and len(users) else None

    def release_arrays(self) -> None:
        """Keep no array of the ratings alive, as a write is about to replace it."""
        for plan in filter(None, self._plans.values()):
            plan.release_arrays()

    def _deepen_if_needed(self) -> None:
        if self._context.deepened():
            self.release_arrays()

    def _plan(self, pipeline: Pipeline) -> Plan | None:
        if pipeline not in self._plans:
            if len(self._plans) >= MAX_PLANS:
                del self._plans[next(iter(self._plans))]
            self._plans[pipeline] = _plan_for(self._context, pipeline)
        return self._plans[pipeline]


def _plan_for(context: FusedContext, pipeline: Pipeline) -> Plan | None:
    usage, blend = pipeline.main, [model for model, _ in pipeline.blend]
    if isinstance(usage, Model) or len(blend) > 1 or not all(model.live for model in blend):
        return None
    if blend and usage.selectors[0].negative:
        return None  # the scores, which a blend is scaled to, might cancel
    combiner = usage.combiner
    is_plain = usage.by == "item" and type(combiner).combine is WeightedSum.combine
    if is_plain and isinstance(combiner, WeightedSum):
        return Plan(context, pipeline, combiner)
    return None
