"""Turns a pipeline's answers on all folds into its row of results."""

from collections.abc import Sequence
from datetime import UTC, datetime

import numpy as np

from streamrec.builtin.pipelines import Task
from streamrec.evaluation import metrics
from streamrec.evaluation.dataset import Dataset
from streamrec.evaluation.engines import CheckedPipeline
from streamrec.evaluation.jobs import Answers
from streamrec.evaluation.metrics import Estimate
from streamrec.evaluation.protocols import Fold, Protocol, Replay
from streamrec.evaluation.results import ERRORS, HEADLINE, Lead, Point, Row
from streamrec.plugin import Floats, Ints, Mask

STRETCHES = 10
HISTORY_FROM = (0, 1, 3, 10, 30, 100, 300)

Groups = list[tuple[str, Ints]]


class Scorer:
    """Scores one task's queries, pooled over the folds."""

    def __init__(self, data: Dataset, protocol: Protocol, folds: list[Fold], task: Task) -> None:
        self._data, self._folds, self._task, self._seed = data, folds, task, protocol.seed
        tested = [fold.predicted if task == "predict" else fold.questions.rows for fold in folds]
        history = [fold.history[rows] for fold, rows in zip(folds, tested, strict=True)]
        self._rows = np.concatenate(tested)
        self.queries = len(self._rows)
        self._by_history = _history_groups(np.concatenate(history))
        self._stretches = _stretches(data.times[self._rows]) if isinstance(protocol, Replay) else []
        repeats = np.concatenate([fold.repeats for fold in folds])
        self.has_both = bool(repeats.any() and not repeats.all())
        """Whether the right answers hold new items and repeats."""
        self._scored: dict[str, dict[str, Floats]] = {}
        """The terms of each row that was filled, by its name."""

    def terms(self, answers: Sequence[Answers]) -> dict[str, Floats]:
        """By metric, a term for each query: NaN where the metric does not apply."""
        parts = list(map(self._fold_terms, self._folds, answers))
        return {metric: np.concatenate([part[metric] for part in parts]) for metric in parts[0]}

    def fill(self, row: Row, answers: Sequence[Answers]) -> None:
        """Add this task's results to `row`. Later rows are compared with the first."""
        task, terms, users = self._task, self.terms(answers), self._data.users[self._rows]
        row.metrics |= metrics.estimate(terms, users, self._seed)
        if task == "recommend":
            size = len(self._data.all_items)
            shares = [metrics.coverage(each.lists, size) for each in answers]
            row.metrics["coverage"] = Estimate(float(np.mean(shares)))
        row.query_ms[task] = 1000 * sum(each.seconds[task] for each in answers) / self.queries
        metric = HEADLINE[task]
        if first := next(iter(self._scored.values()), None):
            gap = metrics.difference(metric, terms[metric], first[metric], users, self._seed)
            row.against_first[metric] = gap
        self._scored[row.name] = terms
        row.by_history[metric] = _points(metric, terms[metric], self._by_history)
        if self._stretches:
            row.along_replay[metric] = _points(metric, terms[metric], self._stretches)

    def leads(self) -> dict[str, Lead]:
        """For each metric of quality, the two best of the rows that were filled."""
        rows, leads = self._scored, {}
        for metric in next(iter(rows.values())) if len(rows) > 1 else ():
            if metric != "fallback":
                values = {name: metrics.average(metric, own[metric]) for name, own in rows.items()}
                best, second, *_ = sorted(
                    values, key=values.__getitem__, reverse=metric not in ERRORS
                )
                leads[metric] = Lead(best, second, self.gap(metric, best, second))
        return leads

    def gap(self, metric: str, name: str, other: str) -> Estimate:
        """The paired difference of two rows that were filled."""
        terms = self._scored[name][metric], self._scored[other][metric]
        return metrics.difference(metric, *terms, self._data.users[self._rows], self._seed)

    def _fold_terms(self, fold: Fold, answers: Answers) -> dict[str, Floats]:
        if self._task == "recommend":
            questions = fold.questions
            terms = metrics.ranking_terms(answers.lists, questions.offsets, questions.liked)
            if self.has_both:
                terms["ndcg_new"] = ndcg_of_some(answers.lists, fold, ~fold.repeats)
                terms["ndcg_repeats"] = ndcg_of_some(answers.lists, fold, fold.repeats)
            return terms
        errors = metrics.rating_terms(answers.ratings, self._data.ratings[fold.predicted])
        return errors | {"fallback": answers.fell_back.astype(np.float64)}


def ndcg_of_some(lists: Ints, fold: Fold, wanted: Mask) -> Floats:
    """Each list's nDCG if only the `wanted` right answers count; NaN if it has none of them."""
    kept, questions = fold.questions.only(wanted)
    terms = np.full(len(lists), np.nan)
    terms[kept] = metrics.ranking_terms(lists[kept], questions.offsets, questions.liked)["ndcg"]
    return terms


def score(
    pipeline: CheckedPipeline, answers: Sequence[Answers], scorers: dict[Task, Scorer]
) -> Row:
    parts = {
        t: spec.model_dump(mode="json", exclude_none=True) for t, spec in pipeline.tasks.items()
    }
    row = Row(pipeline.name, pipeline.reference, parts, pipeline.note)
    for task in pipeline.tasks:
        scorers[task].fill(row, answers)
        row.fit_seconds = float(np.mean([each.fit_seconds for each in answers]))
        row.memory_used = max(each.memory_used for each in answers)
    return row


def _points(metric: str, terms: Floats, groups: Groups) -> list[Point]:
    return [Point(label, len(at), metrics.average(metric, terms[at])) for label, at in groups]


def _history_groups(history: Ints) -> Groups:
    groups = []
    for low, stop in zip(HISTORY_FROM, [*HISTORY_FROM[1:], np.inf], strict=True):
        if len(at := np.flatnonzero((history >= low) & (history < stop))):
            least, most = history[at].min(), history[at].max()
            span = f"{low}+" if stop == np.inf else f"{low}–{stop - 1}"
            groups.append((str(least) if least == most else span, at))
    return groups


def _stretches(times: Floats) -> Groups:
    parts = [at for at in np.array_split(np.arange(len(times)), STRETCHES) if len(at)]
    return [(f"{datetime.fromtimestamp(times[at[0]], UTC):%Y-%m-%d}", at) for at in parts]
