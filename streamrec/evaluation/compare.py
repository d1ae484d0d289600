"""`evaluate`: several pipelines on the same folds."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from itertools import chain, islice
from typing import Any, Literal, cast

from streamrec.builtin.pipelines import Task
from streamrec.engine.models.fits import Progress
from streamrec.errors import NoDataError, QueryError, StreamrecError, unknown
from streamrec.evaluation.dataset import Dataset
from streamrec.evaluation.engines import CheckedPipeline, Compared, Engines, PipelineChecker
from streamrec.evaluation.jobs import Answers, Job, Map, Outcome, joined, run_jobs, silent
from streamrec.evaluation.list_metrics import DEFAULT_METRICS, ListMetrics
from streamrec.evaluation.processes import run_in_processes
from streamrec.evaluation.protocols import Protocol, Replay, usual_protocol
from streamrec.evaluation.results import Evaluation
from streamrec.evaluation.scoring import Scorer, score
from streamrec.query.options import N

LONG_REPLAY = 2000
"""A replay of fewer steps is over before further processes have started."""
MAX_PROCESSES = 64

Result = list[Answers] | StreamrecError
"""A pipeline's answers by fold, or its failure."""
Metrics = Literal["all", "ranking", "rating"]
_TASKS: dict[str, tuple[Task, ...]] = {
    "all": ("recommend", "predict"),
    "ranking": ("recommend",),
    "rating": ("predict",),
}
_WHY_NO_QUERIES = {
    "recommend": "no held-out like comes from a user with other ratings, so no list can be scored",
    "predict": "no held-out row has a rating, so there is no RMSE or MAE",
}


def evaluate(
    data: Dataset,
    compare: Compared | None = None,
    *,
    protocol: Protocol | None = None,
    metrics: Metrics = "all",
    n: int = 10,
    target: str | Sequence[str] | None = None,
    list_metrics: Sequence[str] = DEFAULT_METRICS,
    plugins: Iterable[object] = (),
    progress: Progress = silent,
    map: Map | None = None,
    processes: int = 1,
    **settings: Any,
) -> Evaluation:
    """Measure pipelines beside simple models, such as popular, trending and baseline.

    `compare` maps the name of each row to a query's options, or lists configured pipelines.
    `target` names the types of event that count as right answers, and `list_metrics` the installed
    metrics to add.
    `plugins` and `settings` are as for `Recommender`. `map` runs the jobs, one for each pipeline
    and fold, and may be an executor's. Without it, a long replay is shared among `processes`.
    """
    if metrics not in _TASKS:
        raise QueryError(unknown("choice of metrics", metrics, _TASKS))
    if not 1 <= processes <= MAX_PROCESSES:
        raise QueryError(f"processes must be from 1 to {MAX_PROCESSES}, not {processes}")
    data = data.with_target(target)
    engines = Engines.of(data, plugins, settings)
    evaluator = Evaluator(data, protocol or usual_protocol(data)(), _TASKS[metrics], n, engines)
    return evaluator.compare(compare, map, progress, list_metrics, processes)


class Evaluator:
    """The folds of one protocol on one dataset, on which any pipeline can be run and scored."""

    def __init__(
        self, data: Dataset, protocol: Protocol, tasks: Sequence[Task], n: int, engines: Engines
    ) -> None:
        self._data, self._protocol, self._n, self._engines = data, protocol, N.parse(n), engines
        self.checker, self.folds = PipelineChecker(engines), protocol.divide(data)
        for fold in self.folds:
            if not 0 < len(fold.train) < len(data):
                left_out = "test" if len(fold.train) else "learn from"
                raise NoDataError(
                    f"with {len(data):,} in all, {protocol.describe()} leaves no ratings to "
                    f"{left_out}; use more ratings or another split"
                )
        scorers = {task: Scorer(data, protocol, self.folds, task) for task in tasks}
        self.scorers = {task: scorer for task, scorer in scorers.items() if scorer.queries}
        self._notes = [_WHY_NO_QUERIES[task] for task in tasks if task not in self.scorers]
        if data.target and "recommend" in self.scorers:
            self._notes.append(f"only {' and '.join(data.target)} events count as right answers")
        if not self.scorers:
            raise NoDataError(f"{self._notes[0]}; try other metrics or another protocol")

    def run(
        self,
        pipelines: Sequence[CheckedPipeline],
        map: Map | None,
        progress: Progress,
        processes: int = 1,
    ) -> Iterator[Result]:
        """Each pipeline's answers on every fold, or its first failure, as soon as it is known."""
        is_long = isinstance(self._protocol, Replay) and len(self.folds[0].steps) >= LONG_REPLAY
        parts = processes if is_long and not map else 1
        groups = _sharing_an_engine(pipelines)
        plans = [self._plan([pipelines[at] for at in group], parts) for group in groups]
        jobs = [job for plan in plans for of_fold in plan for job in of_fold]
        outcomes = (
            run_in_processes(jobs, parts, progress) if parts > 1 else run_jobs(jobs, map, progress)
        )
        waiting, found = zip(groups, plans, strict=True), dict[int, Result]()
        with closing(outcomes):
            for at, pipeline in enumerate(pipelines):
                if pipeline.tasks and at not in found:
                    group, plan = next(waiting)
                    by_fold = [list(islice(outcomes, len(of_fold))) for of_fold in plan]
                    found.update(zip(group, _by_pipeline(by_fold, len(group)), strict=True))
                yield found.pop(at, [])

    def _plan(self, group: Sequence[CheckedPipeline], parts: int) -> list[list[Job]]:
        """By fold, the jobs for its consecutive parts. A fitted model must see a replay whole."""
        first, *others = group
        jobs = (
            Job(self._data, fold, self._engines, first, self._n, tuple(others))
            for fold in self.folds
        )
        return [job.cut(parts if first.is_live else 1) for job in jobs]

    def compare(
        self,
        compared: Compared | None,
        map: Map | None,
        progress: Progress,
        list_metrics: Sequence[str] = (),
        processes: int = 1,
    ) -> Evaluation:
        pipelines, rows = self.checker.check_all(compared, list(self.scorers), self._data), []
        specs = [list_metrics] if isinstance(list_metrics, str) else list_metrics
        added = ListMetrics(self.checker.registry, specs, self._data, self._engines.settings)
        outcomes = self.run(pipelines, map, progress, processes)
        for pipeline, answers in zip(pipelines, outcomes, strict=True):
            if isinstance(answers, StreamrecError):
                raise type(answers)(f"in {pipeline.name!r}: {answers}") from answers
            rows.append(row := score(pipeline, answers, self.scorers))
            if "recommend" in pipeline.tasks:
                lists = [each.lists for each in answers]
                row.metrics |= added.estimates(self.folds, lists, self._protocol.seed)
        events, protocol = self._data.events, self._protocol
        return Evaluation(
            len(events),
            len(events.users.names),
            len(events.items.names),
            {"name": protocol.name, "description": protocol.describe(), **protocol.model_dump()},
            self._n,
            {task: scorer.queries for task, scorer in self.scorers.items()},
            rows,
            self._notes,
            {
                metric: lead
                for each in self.scorers.values()
                for metric, lead in each.leads().items()
            },
            "events" if self._data.behavior.any() else "ratings",
        )


def _sharing_an_engine(pipelines: Sequence[CheckedPipeline]) -> list[list[int]]:
    """The places of the pipelines to run, in groups. Each compared one has an engine of its own.

    The references come last and keep no statistics, so they can join the first if that is live.
    """
    able = [at for at, each in enumerate(pipelines) if each.tasks]
    groups = [[at] for at in able if not pipelines[at].reference]
    references = [at for at in able if pipelines[at].reference]
    if groups and pipelines[groups[0][0]].is_live:
        groups[0] += references
    elif references:
        groups.append(references)
    return groups


def _by_pipeline(outcomes: list[list[Outcome]], size: int) -> list[Result]:
    """From the outcomes, by fold and part, of jobs for so many pipelines."""
    for outcome in chain.from_iterable(outcomes):
        if isinstance(outcome, StreamrecError):
            return [outcome] * size
    folds = [joined(parts) for parts in cast(list[list[Answers]], outcomes)]
    return [[[fold, *fold.others][at] for fold in folds] for at in range(size)]
