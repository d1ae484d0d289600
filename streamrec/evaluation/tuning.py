"""`tune`: searches pipelines on validation data, and tests the winner on data that it never saw."""

import json
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from streamrec.builtin.pipelines import Task
from streamrec.engine.models.fits import Progress
from streamrec.errors import QueryError, StreamrecError, unknown
from streamrec.evaluation.compare import Evaluator
from streamrec.evaluation.dataset import Dataset
from streamrec.evaluation.engines import CheckedPipeline, Engines
from streamrec.evaluation.jobs import Map, silent
from streamrec.evaluation.metrics import average
from streamrec.evaluation.protocols import Holdout, Protocol, usual_protocol
from streamrec.evaluation.results import ERRORS, METRICS, Evaluation
from streamrec.evaluation.space import Search, Space
from streamrec.query import COMPONENTS
from streamrec.settings import Choices, PipelineSpec

GOALS: dict[str, Task] = {
    metric: task
    for task, metrics in METRICS.items()
    for metric in metrics
    if metric not in ("coverage", "fallback", "ndcg_new", "ndcg_repeats")
}
TRIAL_QUERIES = 2000
SEARCHING_TRIALS = 40
CURRENT, TUNED = "current", "tuned"


@dataclass(slots=True)
class Trial:
    """One pipeline that was tried, and its metric on the validation data or why it has none."""

    pipeline: dict[str, Any]
    value: float | None = None
    error: str | None = None


@dataclass(slots=True)
class Tuning:
    metric: str
    best: Trial
    trials: list[Trial]
    test: Evaluation
    """The rows `current` and `tuned`, and the references, on the test data."""
    toml: str
    """The block for streamrec.toml that makes the winner the default."""


def tune(
    data: Dataset,
    metric: str = "ndcg",
    *,
    search: Search | None = None,
    trials: int | None = None,
    timeout: float | None = None,
    trial_queries: int = TRIAL_QUERIES,
    protocol: Protocol | None = None,
    n: int = 10,
    target: str | Sequence[str] | None = None,
    plugins: Iterable[object] = (),
    progress: Progress = silent,
    map: Map | None = None,
    at_once: int = 1,
    **settings: Any,
) -> Tuning:
    """Find the pipeline that is best on `metric`, among those that `search` allows.

    Unless `trials` is given, there is one for each component and `SEARCHING_TRIALS` more. No trial
    starts after `timeout` seconds. `map` gets the jobs of `at_once` trials at a time. The rest is
    as for `evaluate`.
    """
    from streamrec.evaluation.search import Searcher

    if metric not in GOALS:
        raise QueryError(unknown("metric", metric, GOALS))
    if min(trial_queries, at_once) < 1 or (trials is not None and trials < 1):
        raise QueryError("give at least 1 for the trials, their queries and those run at once")
    data = data.with_target(target)
    task, engines = GOALS[metric], Engines.of(data, plugins, settings)
    outer, inner = (protocol or usual_tuning_protocol(data, metric)()).for_tuning()
    test = Evaluator(data, outer, [task], n, engines)
    inner = inner.model_copy(update={"queries": min(inner.queries, trial_queries)})
    validation = Evaluator(data.take(test.folds[0].train), inner, [task], n, engines)
    searcher = Searcher(Space(test.checker, task, search or {}), inner.seed)
    judge, trials = _Judge(validation, metric, map), trials or searcher.openings + SEARCHING_TRIALS

    tried: list[Trial] = []
    start = time.monotonic()
    while len(tried) < trials:
        progress("Trying pipelines", len(tried), trials)
        for trial in judge.run([searcher.ask() for _ in range(min(at_once, trials - len(tried)))]):
            searcher.tell(len(tried), _loss(trial, metric))
            tried.append(trial)
        if timeout is not None and time.monotonic() - start >= timeout:
            break
    best = _best(tried, metric)
    compared = {CURRENT: Choices(), TUNED: best.pipeline}
    toml = _toml(task, best, engines.settings.pipelines.get(task, PipelineSpec()))
    return Tuning(metric, best, tried, test.compare(compared, map, progress), toml)


def usual_tuning_protocol(data: Dataset, metric: str) -> type[Protocol]:
    """A hold-out predicts in bulk, so it rests on far more ratings than a replay in that time."""
    return Holdout if metric in ERRORS else usual_protocol(data)


class _Judge:
    """Scores pipelines on the validation data, each only once."""

    def __init__(self, evaluator: Evaluator, metric: str, map: Map | None) -> None:
        self._evaluator, self._metric, self._task, self._map = evaluator, metric, GOALS[metric], map
        self._judged: dict[str, Trial] = {}

    def run(self, specs: list[PipelineSpec]) -> list[Trial]:
        new = {str(spec): self._checked(spec) for spec in specs if str(spec) not in self._judged}
        outcomes = self._evaluator.run(list(new.values()), self._map, silent)
        for (key, pipeline), answers in zip(new.items(), outcomes, strict=True):
            trial = self._judged[key] = Trial(dict(pipeline.choices))
            if isinstance(answers, StreamrecError) or not answers:
                trial.error = pipeline.note or str(answers)
            else:
                terms = self._evaluator.scorers[self._task].terms(answers)
                trial.value = average(self._metric, terms[self._metric])
        return [self._judged[str(spec)] for spec in specs]

    def _checked(self, spec: PipelineSpec) -> CheckedPipeline:
        choices = spec.model_dump(mode="json", exclude_none=True)
        try:
            return self._evaluator.checker.check("a trial", choices, [self._task])
        except QueryError as error:
            return CheckedPipeline("a trial", choices, {}, str(error.__cause__))


def _loss(trial: Trial, metric: str) -> float | None:
    return trial.value if trial.value is None or metric in ERRORS else -trial.value


def _best(trials: list[Trial], metric: str) -> Trial:
    """Of equally good trials the earliest wins, and the current pipeline comes first."""
    losses = {at: loss for at, t in enumerate(trials) if (loss := _loss(t, metric)) is not None}
    if not losses:
        raise QueryError(f"every trial failed; the first said: {trials[0].error}")
    return trials[min(losses, key=losses.__getitem__)]


def _toml(task: Task, trial: Trial, current: PipelineSpec) -> str:
    """The trial's components, and the current pipeline's other keys, under which it ran."""
    kept = current.model_dump(exclude={part.name for part in COMPONENTS}, exclude_none=True)
    lines = [f"{key} = {_toml_value(value)}" for key, value in (trial.pipeline | kept).items()]
    return "\n".join([f"[pipelines.{task}]", *lines, ""])


def _toml_value(value: object) -> str:
    """Strings, numbers and lists are written alike in JSON and TOML."""
    if not isinstance(value, dict):
        return json.dumps(value, ensure_ascii=False)
    pairs = ", ".join(f"{_toml_value(key)} = {_toml_value(each)}" for key, each in value.items())
    return f"{{ {pairs} }}" if pairs else "{}"
