"""One pipeline on one fold, through a `Recommender` of its own. Jobs pickle, and share nothing.

An answer depends only on the events before it, so a replay can be cut into several jobs.
"""

import time
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import pairwise

import numpy as np

from streamrec.builtin.pipelines import Task
from streamrec.engine import Recommender
from streamrec.engine.models.fits import Progress
from streamrec.errors import QueryError, StreamrecError
from streamrec.evaluation.dataset import Dataset
from streamrec.evaluation.engines import CheckedPipeline, Engines, for_predict
from streamrec.evaluation.metrics import NO_ITEM
from streamrec.evaluation.protocols import Fold
from streamrec.events import Kind
from streamrec.plugin import Floats, Ints, Mask


@dataclass(frozen=True)
class Job:
    data: Dataset
    fold: Fold
    engines: Engines
    pipeline: CheckedPipeline
    n: int
    others: tuple[CheckedPipeline, ...] = ()
    """Pipelines that the same engine answers too, which saves them learning each event again."""
    steps: range | None = None
    """Those of the fold's steps to take, if not all."""

    def cut(self, parts: int) -> list["Job"]:
        """Jobs for consecutive steps, whose outcomes `joined` puts together."""
        bounds = np.linspace(0, len(self.fold.steps), parts + 1).astype(int).tolist()
        return [replace(self, steps=range(*each)) for each in pairwise(bounds)]


@dataclass
class Answers:
    """What a pipeline answered, in the fold's order. A task that it skips has no rows."""

    ratings: Floats
    fell_back: Mask
    lists: Ints
    seconds: dict[Task, float]
    fit_seconds: float = 0.0
    memory_used: int = 0
    others: list["Answers"] = field(default_factory=list)
    """Those of the job's other pipelines."""


Outcome = Answers | StreamrecError
Outcomes = Generator[Outcome, None, None]
Map = Callable[[Callable[[Job], Outcome], Sequence[Job]], Iterable[Outcome]]
"""Runs a function on each job and yields the outcomes in order, as an executor's `map` does."""


def joined(parts: Sequence[Answers]) -> Answers:
    """The answers to consecutive steps, as one."""
    return Answers(
        np.concatenate([part.ratings for part in parts]),
        np.concatenate([part.fell_back for part in parts]),
        np.concatenate([part.lists for part in parts]),
        {task: sum(part.seconds[task] for part in parts) for task in parts[0].seconds},
        sum(part.fit_seconds for part in parts),
        max(part.memory_used for part in parts),
        list(map(joined, zip(*(part.others for part in parts), strict=True))),
    )


def silent(description: str, done: int, total: int | None) -> None:
    """The `Progress` that shows nothing."""


def run_job(job: Job, advance: Callable[[float], None] = lambda share: None) -> Outcome:
    """A pipeline's failure is returned, so that it cannot take other jobs with it."""
    try:
        return _Run(job).answer(advance)
    except StreamrecError as error:
        return error


def run_jobs(jobs: Sequence[Job], map: Map | None, progress: Progress) -> Outcomes:
    """The jobs' outcomes, through `map` or else in this process, where progress is finer."""
    outcomes = iter(map(run_job, jobs)) if map else None
    for done, job in enumerate(jobs):

        def advance(share: float, done: int = done, name: str = job.pipeline.name) -> None:
            progress(f"Evaluating {name}", int(1000 * (done + share)), 1000 * len(jobs))

        advance(0)
        yield next(outcomes) if outcomes else run_job(job, advance)


class _Run:
    def __init__(self, job: Job) -> None:
        self._job, self._fold, self._events = job, job.fold, job.data.events
        self._users = np.array(self._events.users.names, object)
        self._items = np.array(job.data.all_items, object)
        self._item_numbers = {name: number for number, name in enumerate(self._items)}
        self._known = 0, 0
        self._fits = _FitClock()
        self._engine: Recommender = job.engines.start(job.fold.refits, self._fits.report)

    def answer(self, advance: Callable[[float], None]) -> Answers:
        job, pipelines = self._job, [self._job.pipeline, *self._job.others]
        own = job.steps or range(len(job.fold.steps))
        steps = self._fold.steps[own.start : own.stop].tolist()
        predicted, asked = starts = self._fold.steps[own.start - 1, 2:] if own.start else (0, 0)
        found = [self._blank(each, *np.subtract(steps[-1][2:], starts)) for each in pipelines]
        self._train(pipelines)
        advance(0)
        self._fits.allowed = self._fold.refits
        predicting = [each for each in zip(pipelines, found, strict=True) if len(each[1].ratings)]
        listing = [each for each in zip(pipelines, found, strict=True) if len(each[1].lists)]
        for done, (first, stop, predict_to, ask_to) in enumerate(steps):
            predictions, questions = slice(predicted, predict_to), range(asked, ask_to)
            if predicting and predict_to > predicted:
                self._know(first, stop)
                for pipeline, answers in predicting:
                    self._predict(pipeline, predictions, answers, starts[0])
            for question in questions if listing else ():
                self._know(first, stop)
                for pipeline, answers in listing:
                    self._ask(pipeline, question, answers, starts[1])
                advance((done + (question + 1 - asked) / len(questions)) / len(steps))
            advance((done + 1) / len(steps))
            predicted, asked = predict_to, ask_to
        answers, *answers.others = found
        answers.fit_seconds = self._fits.seconds
        answers.memory_used = self._engine.summary().memory_used
        return answers

    def _blank(self, pipeline: CheckedPipeline, predictions: int, questions: int) -> Answers:
        predictions *= "predict" in pipeline.tasks
        questions *= "recommend" in pipeline.tasks
        return Answers(
            np.empty(predictions),
            np.empty(predictions, np.bool_),
            np.full((questions, self._job.n), NO_ITEM, np.int32),
            {"predict": 0.0, "recommend": 0.0},
        )

    def _train(self, pipelines: Sequence[CheckedPipeline]) -> None:
        """Load the training rows, then fit models and load kernels before any query is timed."""
        engine = self._engine
        engine.apply(self._events.take(self._fold.train))
        engine.apply_catalog(self._job.data.catalog)
        known = self._events.event(self._fold.train[0])
        for pipeline in pipelines:
            for model in pipeline.helpers:
                engine.recommend(known.user, 1, model=model)
            if "predict" in pipeline.tasks:
                engine.predict(known.user, known.item, **for_predict(pipeline.choices))
            if "recommend" in pipeline.tasks:
                engine.recommend(known.user, 1, **pipeline.choices)

    def _know(self, first: int, stop: int) -> None:
        """Make `stream[first:stop]` the part of the stream that the engine holds."""
        stream, (held_first, held_stop) = self._fold.stream, self._known
        if len(going := stream[held_first : min(first, held_stop)]):
            # `forget` would make fitted models fit again.
            unrate = np.full(len(going), Kind.UNRATE, np.uint8)
            self._engine.apply(replace(self._events.take(going), kinds=unrate))
        if len(coming := stream[max(first, held_stop) : stop]):
            self._engine.apply(self._events.take(coming))
        self._known = first, stop

    def _predict(self, pipeline: CheckedPipeline, part: slice, into: Answers, start: int) -> None:
        data, rows = self._job.data, self._fold.predicted[part]
        users, items = self._users[data.users[rows]], self._items[data.items[rows]]
        with self._timing(into, "predict"):
            found = self._engine.predict_detailed(users, items, **for_predict(pipeline.choices))
        own = slice(part.start - start, part.stop - start)
        into.ratings[own], into.fell_back[own] = found.ratings, found.fell_back

    def _ask(self, pipeline: CheckedPipeline, question: int, into: Answers, start: int) -> None:
        user = self._users[self._fold.questions.users[question]]
        with self._timing(into, "recommend"):
            found = self._engine.recommend(user, self._job.n, **pipeline.choices).items
        numbers = [self._item_numbers[each.item] for each in found]
        into.lists[question - start, : len(numbers)] = numbers

    @contextmanager
    def _timing(self, answers: Answers, task: Task) -> Iterator[None]:
        """A refit that a query sets off counts as fitting, as a worker does it on the side."""
        start = time.perf_counter() - self._fits.seconds
        yield
        answers.seconds[task] += time.perf_counter() - self._fits.seconds - start


@dataclass
class _FitClock:
    """Times an engine's fits. It does not refer to the run, whose end thus frees the engine."""

    seconds: float = 0.0
    allowed: bool = True
    _latest: float = 0.0

    def report(self, description: str, done: int, total: int | None) -> None:
        """A fit's first report has no total, and its last comes when it ends."""
        if not self.allowed:
            raise QueryError(
                f"{description.lower()} now would let one test user inform the others; "
                "use another protocol for this pipeline"
            )
        now = time.perf_counter()
        if total is not None:
            self.seconds += now - self._latest
        self._latest = now
