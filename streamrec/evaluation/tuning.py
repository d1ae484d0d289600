"""`tune`: searches pipelines on validation data, and tests the winner on data that it never saw."""

from __future__ import annotations

import json
import logging
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, cast

from streamrec.builtin.pipelines import Task
from streamrec.engine.fits import Progress
from streamrec.errors import QueryError, StreamrecError, unknown
from streamrec.evaluation.compare import Exam
from streamrec.evaluation.dataset import Dataset
from streamrec.evaluation.engines import Engines, Entrant
from streamrec.evaluation.jobs import Map, silent
from streamrec.evaluation.metrics import average
from streamrec.evaluation.protocols import Holdout, Protocol, usual_protocol
from streamrec.evaluation.results import ERRORS, METRICS, Evaluation
from streamrec.evaluation.space import Search, Space
from streamrec.settings import Choices, PipelineSpec

if TYPE_CHECKING:
    import optuna

GOALS: dict[str, Task] = {
    metric: task
    for task, metrics in METRICS.items()
    for metric in metrics
    if metric not in ("coverage", "fallback")
}
TRIAL_QUERIES = 2000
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
    trials: int = 50,
    timeout: float | None = None,
    trial_queries: int = TRIAL_QUERIES,
    protocol: Protocol | None = None,
    n: int = 10,
    plugins: Iterable[object] = (),
    progress: Progress = silent,
    map: Map | None = None,
    at_once: int = 1,
    **settings: Any,
) -> Tuning:
    """Find the pipeline that is best on `metric`, in at most `trials` trials.

    No trial starts after `timeout` seconds. `map` gets the jobs of `at_once` trials at a time.
    The rest is as for `evaluate`.
    """
    if metric not in GOALS:
        raise QueryError(unknown("metric", metric, GOALS))
    if min(trials, trial_queries, at_once) < 1:
        raise QueryError("give at least 1 for the trials, their queries and those run at once")
    task, engines = GOALS[metric], Engines.of(data, plugins, settings)
    outer, inner = (protocol or usual_tuning_protocol(data, metric)()).for_tuning()
    test = Exam(data, outer, [task], n, engines)
    inner = inner.model_copy(update={"queries": min(inner.queries, trial_queries)})
    validation = Exam(data.take(test.folds[0].train), inner, [task], n, engines)
    searcher = _Searcher(validation, metric, Space(test.entrance, task, search or {}), inner.seed)

    tried: list[Trial] = []
    start = time.monotonic()
    while len(tried) < trials:
        progress("Trying pipelines", len(tried), trials)
        tried += searcher.step(min(at_once, trials - len(tried)), map)
        if timeout is not None and time.monotonic() - start >= timeout:
            break
    best = _best(tried, metric)
    entries = {CURRENT: Choices(), TUNED: cast(Choices, best.pipeline)}
    return Tuning(metric, best, tried, test.compare(entries, map, progress), _toml(task, best))


def usual_tuning_protocol(data: Dataset, metric: str) -> type[Protocol]:
    """A hold-out predicts in bulk, so it rests on far more ratings than a replay in that time."""
    return Holdout if metric in ERRORS else usual_protocol(data)


def require_optuna() -> None:
    try:
        import optuna
    except ImportError:
        raise StreamrecError(
            "tuning needs Optuna; install streamrec with its `tune` extra, or `pip install optuna`"
        ) from None
    if optuna.logging.get_verbosity() == logging.INFO:
        optuna.logging.set_verbosity(logging.WARNING)


class _Searcher:
    def __init__(self, exam: Exam, metric: str, space: Space, seed: int) -> None:
        require_optuna()
        import optuna

        self._exam, self._metric, self._task, self._space = exam, metric, GOALS[metric], space
        # The openings take the place of the sampler's random start.
        sampler = optuna.samplers.TPESampler(seed=seed % 2**32, n_startup_trials=1)
        self._study = optuna.create_study(
            sampler=sampler, direction="minimize" if metric in ERRORS else "maximize"
        )
        self._failed = optuna.trial.TrialState.PRUNED
        for parameters in space.openings():
            self._study.enqueue_trial(parameters)

    def step(self, count: int, map: Map | None) -> Iterator[Trial]:
        """Run `count` more trials."""
        asked = [self._study.ask() for _ in range(count)]
        entrants = [self._entrant(self._space.suggest(each)) for each in asked]
        outcomes = self._exam.sit(entrants, map, silent)
        for each, entrant, answers in zip(asked, entrants, outcomes, strict=True):
            trial = Trial(dict(entrant.choices))
            if isinstance(answers, StreamrecError) or not answers:
                trial.error = entrant.note or str(answers)
            else:
                terms = self._exam.scorers[self._task].terms(answers)
                trial.value = average(self._metric, terms[self._metric])
            self._tell(each, trial.value)
            yield trial

    def _entrant(self, spec: PipelineSpec) -> Entrant:
        choices = cast(Choices, spec.model_dump(mode="json", exclude_none=True))
        try:
            checked = self._exam.entrance.spell_out(self._task, choices)
        except QueryError as error:
            return Entrant("a trial", choices, {}, str(error))
        return Entrant("a trial", choices, {self._task: checked})

    def _tell(self, trial: optuna.Trial, value: float | None) -> None:
        self._study.tell(trial, value, state=self._failed if value is None else None)


def _best(trials: list[Trial], metric: str) -> Trial:
    """Of equally good trials the earliest wins, and the current pipeline comes first."""
    scored = [trial for trial in trials if trial.value is not None]
    if not scored:
        raise QueryError(f"every trial failed; the first said: {trials[0].error}")
    return (min if metric in ERRORS else max)(scored, key=lambda trial: trial.value or 0.0)


def _toml(task: Task, trial: Trial) -> str:
    lines = [f"{key} = {_toml_value(value)}" for key, value in trial.pipeline.items()]
    return "\n".join([f"[pipelines.{task}]", *lines, ""])


def _toml_value(value: object) -> str:
    """Strings, numbers and lists are written alike in JSON and TOML."""
    if not isinstance(value, dict):
        return json.dumps(value, ensure_ascii=False)
    pairs = ", ".join(f"{_toml_value(key)} = {_toml_value(each)}" for key, each in value.items())
    return f"{{ {pairs} }}" if pairs else "{}"
