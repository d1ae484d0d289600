"""`tune`: searches pipelines on validation data, and tests the winner on data that it never saw."""

import json
import re
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from streamrec.builtin.pipelines import BUILT_IN, Task, lists_repeats, with_built_ins
from streamrec.engine.models.fits import Progress
from streamrec.errors import NoDataError, QueryError, StreamrecError, unknown
from streamrec.evaluation.compare import Evaluator
from streamrec.evaluation.dataset import Dataset
from streamrec.evaluation.engines import CheckedPipeline, Engines
from streamrec.evaluation.jobs import Map, silent
from streamrec.evaluation.metrics import Estimate, average
from streamrec.evaluation.protocols import Holdout, Protocol, usual_protocol
from streamrec.evaluation.results import ERRORS, METRICS, Evaluation
from streamrec.evaluation.space import Search, Space
from streamrec.query.options import COMPONENTS
from streamrec.settings import Choices, PipelineSpec

GOALS: dict[str, Task] = {
    metric: task
    for task, metrics in METRICS.items()
    for metric in metrics
    if metric not in ("coverage", "fallback")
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
    """The block for streamrec.toml that makes the winner the tuned pipeline."""
    gain: Estimate
    """The metric of `tuned` less that of `current`, on the test data."""


def tune(
    data: Dataset,
    metric: str = "ndcg",
    *,
    pipeline: str | None = None,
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

    It starts from `pipeline`, or else `recommend` or `predict`, whose rerankers and options stay.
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
    name, search = pipeline or task, search or {}
    current = _tunable(name, engines.settings.pipelines, metric, search)
    chosen = Choices(pipeline=name)
    outer, inner = (protocol or usual_tuning_protocol(data, metric)()).for_tuning()
    test = Evaluator(data, outer, [task], n, engines)
    inner = inner.model_copy(update={"queries": min(inner.queries, trial_queries)})
    validation = Evaluator(data.take(test.folds[0].train), inner, [task], n, engines)
    has_both = test.scorers[task].has_both and validation.scorers[task].has_both
    if metric in ("ndcg_new", "ndcg_repeats") and not has_both:
        raise NoDataError(
            f"{metric} needs both new items and repeats among the right answers; tune by ndcg"
        )
    searcher = Searcher(Space(test.checker, task, chosen, search), inner.seed)
    judge = _Judge(validation, metric, chosen, map)
    trials = trials or searcher.openings + SEARCHING_TRIALS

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
    tested = test.compare({CURRENT: chosen, TUNED: chosen | best.pipeline}, map, progress)
    gain = test.scorers[task].gap(metric, TUNED, CURRENT)
    return Tuning(metric, best, tried, tested, _toml(name, best, current), gain)


def _tunable(
    name: str, configured: Mapping[str, PipelineSpec], metric: str, search: Search
) -> PipelineSpec:
    """The pipeline of this name, unless such a search makes no sense for it."""
    if name not in (named := with_built_ins(configured)):
        raise QueryError(unknown("pipeline", name, named))
    spec = named[name]
    if name in BUILT_IN and (name == "predict") != (GOALS[metric] == "predict"):
        gives = "ratings" if name == "predict" else "lists"
        raise QueryError(f"`{name}` gives {gives}, to which the metric {metric} does not apply")
    if metric == "ndcg_repeats" and not lists_repeats(spec):
        raise QueryError(f"`{name}` never lists repeats; tune `for-you`, or by ndcg_new")
    is_defined = name in BUILT_IN and spec.model and spec.model == BUILT_IN[name].model
    if is_defined and not any(search.values()):
        raise QueryError(
            f"`{name}` is defined by its model, which a free search would replace; "
            f"name what to try, as in --model {spec.model}"
        )
    return spec


def usual_tuning_protocol(data: Dataset, metric: str) -> type[Protocol]:
    """A hold-out predicts in bulk, so it rests on far more ratings than a replay in that time."""
    return Holdout if metric in ERRORS else usual_protocol(data)


class _Judge:
    """Scores pipelines on the validation data, each only once."""

    def __init__(self, evaluator: Evaluator, metric: str, chosen: Choices, map: Map | None) -> None:
        self._chosen = chosen
        self._evaluator, self._metric, self._task, self._map = evaluator, metric, GOALS[metric], map
        self._judged: dict[str, Trial] = {}

    def run(self, specs: list[PipelineSpec]) -> list[Trial]:
        new = {
            str(spec): Trial(spec.model_dump(mode="json", exclude_none=True))
            for spec in specs
            if str(spec) not in self._judged
        }
        self._judged |= new
        pipelines = [self._checked(trial) for trial in new.values()]
        outcomes = self._evaluator.run(pipelines, self._map, silent)
        for trial, pipeline, answers in zip(new.values(), pipelines, outcomes, strict=True):
            if isinstance(answers, StreamrecError) or not answers:
                trial.error = pipeline.note or str(answers)
            else:
                terms = self._evaluator.scorers[self._task].terms(answers)
                trial.value = average(self._metric, terms[self._metric])
        return [self._judged[str(spec)] for spec in specs]

    def _checked(self, trial: Trial) -> CheckedPipeline:
        choices = self._chosen | trial.pipeline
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


def _toml(name: str, trial: Trial, current: PipelineSpec) -> str:
    """The trial's components, and the current pipeline's other keys, under which it ran."""
    kept = current.model_dump(exclude={part.name for part in COMPONENTS}, exclude_none=True)
    lines = [f"{key} = {_toml_value(value)}" for key, value in (trial.pipeline | kept).items()]
    table = name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else _toml_value(name)
    return "\n".join([f"[pipelines.{table}]", *lines, ""])


def _toml_value(value: object) -> str:
    """Strings, numbers and lists are written alike in JSON and TOML."""
    if not isinstance(value, dict):
        return json.dumps(value, ensure_ascii=False)
    pairs = ", ".join(f"{_toml_value(key)} = {_toml_value(each)}" for key, each in value.items())
    return f"{{ {pairs} }}" if pairs else "{}"
