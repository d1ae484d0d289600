"""One pipeline on one fold, through a `Recommender` of its own. Jobs pickle, and share nothing."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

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


@dataclass
class Answers:
    """What a pipeline answered, in the fold's order. A task that it skips has no rows."""

    ratings: Floats
    fell_back: Mask
    lists: Ints
    seconds: dict[Task, float]
    fit_seconds: float = 0.0
    memory_used: int = 0


Outcome = Answers | StreamrecError
Map = Callable[[Callable[[Job], Outcome], Sequence[Job]], Iterable[Outcome]]
"""Runs a function on each job and yields the outcomes in order, as an executor's `map` does."""


def silent(description: str, done: int, total: int | None) -> None:
    """The `Progress` that shows nothing."""


def run_job(job: Job, advance: Callable[[float], None] = lambda share: None) -> Outcome:
    """A pipeline's failure is returned, so that it cannot take other jobs with it."""
    try:
        return _Run(job).answer(advance)
    except StreamrecError as error:
        return error


def run_jobs(jobs: Sequence[Job], map: Map | None, progress: Progress) -> Iterator[Outcome]:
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
        self._choices, tasks = job.pipeline.choices, job.pipeline.tasks
        self._predicting = for_predict(self._choices)
        self._users = np.array(self._events.users.names, object)
        self._items = np.array(job.data.all_items, object)
        self._item_numbers = {name: number for number, name in enumerate(self._items)}
        predictions = len(job.fold.predicted) if "predict" in tasks else 0
        questions = len(job.fold.questions.users) if "recommend" in tasks else 0
        self._answers = Answers(
            np.empty(predictions),
            np.empty(predictions, np.bool_),
            np.full((questions, job.n), NO_ITEM, np.int32),
            {"predict": 0.0, "recommend": 0.0},
        )
        self._known = 0, 0
        self._fits = _FitClock()
        self._engine: Recommender = job.engines.start(job.fold.refits, self._fits.report)

    def answer(self, advance: Callable[[float], None]) -> Answers:
        answers, predicted, asked = self._answers, 0, 0
        sizes = len(answers.ratings), len(answers.lists)
        self._train()
        advance(0)
        self._fits.allowed = self._fold.refits
        for first, stop, *stops in self._fold.steps.tolist():
            predict_to, ask_to = map(min, stops, sizes)
            if (predict_to, ask_to) == (predicted, asked):
                continue
            self._know(first, stop)
            if predict_to > predicted:
                self._predict(slice(predicted, predict_to))
            for question in range(asked, ask_to):
                self._ask(question)
                advance((question + 1) / sizes[1])
            if not sizes[1]:
                advance(predict_to / sizes[0])
            predicted, asked = predict_to, ask_to
        answers.fit_seconds = self._fits.seconds
        answers.memory_used = self._engine.summary().memory_used
        return answers

    def _train(self) -> None:
        """Load the training rows, then fit models and load kernels before any query is timed."""
        engine, pipeline = self._engine, self._job.pipeline
        engine.apply(self._events.take(self._fold.train))
        engine.apply_catalog(self._job.data.catalog)
        known = self._events.event(self._fold.train[0])
        for model in pipeline.helpers:
            engine.recommend(known.user, 1, model=model)
        if "predict" in pipeline.tasks:
            engine.predict(known.user, known.item, **self._predicting)
        if "recommend" in pipeline.tasks:
            engine.recommend(known.user, 1, **self._choices)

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

    def _predict(self, part: slice) -> None:
        data, rows = self._job.data, self._fold.predicted[part]
        users, items = self._users[data.users[rows]], self._items[data.items[rows]]
        with self._timing("predict"):
            found = self._engine.predict_detailed(users, items, **self._predicting)
        self._answers.ratings[part], self._answers.fell_back[part] = found.ratings, found.fell_back

    def _ask(self, question: int) -> None:
        user = self._users[self._fold.questions.users[question]]
        with self._timing("recommend"):
            found = self._engine.recommend(user, self._job.n, **self._choices).items
        numbers = [self._item_numbers[each.item] for each in found]
        self._answers.lists[question, : len(numbers)] = numbers

    @contextmanager
    def _timing(self, task: Task) -> Iterator[None]:
        """A refit that a query sets off counts as fitting, as a worker does it on the side."""
        start = time.perf_counter() - self._fits.seconds
        yield
        self._answers.seconds[task] += time.perf_counter() - self._fits.seconds - start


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
