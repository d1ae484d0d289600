"""Replays a log through a pipeline, and records the ranker's candidates before each question."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np

from streamrec.builtin.pipelines import lists_repeats
from streamrec.builtin.ranker import Ranker, with_learned
from streamrec.builtin.signals import EXTRA, Context
from streamrec.builtin.weights import Weights, features_of
from streamrec.engine.models.fits import Progress
from streamrec.errors import StreamrecError
from streamrec.evaluation import metrics
from streamrec.evaluation.dataset import Dataset
from streamrec.evaluation.engines import Engines, PipelineChecker
from streamrec.evaluation.jobs import Job, run_job
from streamrec.evaluation.protocols import Fold
from streamrec.evaluation.softmax import Example
from streamrec.plugin import Floats, Ints, Mask, Ranking, Reranker, Totals, hookimpl
from streamrec.query.options import COMPONENTS
from streamrec.settings import PipelineSpec

N = 10
_RECORDER = "recorder"
_KEPT = {
    *(option.name for option in COMPONENTS),
    "keep_seen",
    "events",
    "exclude_seen",
    "diversity",
}
"""The keys of a pipeline that a replay keeps. Filters and boosts are about today's catalog."""


class Candidates(NamedTuple):
    """What the ranker had before it for one question."""

    items: Ints
    values: Floats
    seen: Mask
    is_browsing: bool


@dataclass
class Recording:
    signals: tuple[str, ...]
    candidates: list[Candidates]
    """For each question of the fold, with items as the `Dataset` numbers them."""
    lists: Ints
    """What the pipeline answered as it stands."""
    wanted: list[Ints]
    """Each question's right answers, without those that the pipeline would never list."""
    is_ranked: bool = False
    """Whether the pipeline has the ranker as it stands."""
    ranks_last: bool = True
    """Whether no reranker comes after the ranker, so that `ranked_by` gives the served lists."""

    def examples(self, questions: Sequence[int]) -> list[Example]:
        ideal = np.cumsum(1 / np.log2(np.arange(N) + 2))
        return [
            Example(*found[1:], np.isin(found.items, wanted) / ideal[min(len(wanted), N) - 1])
            for found, wanted in ((self.candidates[q], self.wanted[q]) for q in questions)
        ]

    def ranked_by(self, weights: Weights, questions: Sequence[int]) -> Ints:
        """The lists that the ranker would have given with these weights."""
        weights = weights.for_signals(self.signals)
        lists = np.full((len(questions), N), metrics.NO_ITEM)
        for row, question in zip(lists, questions, strict=True):
            items, values, seen, is_browsing = self.candidates[question]
            if len(items):
                scores = weights.scores(features_of(values.astype(np.float64)), seen, is_browsing)
                best = items[np.lexsort((items, -scores))[:N]]
                row[: len(best)] = best
        return lists

    def ndcg(self, lists: Ints, questions: Sequence[int]) -> Floats:
        wanted = [self.wanted[question] for question in questions]
        offsets = np.cumsum([0, *map(len, wanted)])
        return metrics.ranking_terms(lists, offsets, np.concatenate(wanted))["ndcg"]


def record(
    data: Dataset,
    fold: Fold,
    engines: Engines,
    name: str,
    learned: Mapping[str, object] | None,
    signals: Sequence[str],
    progress: Progress,
) -> Recording:
    """Replay `fold` through the pipeline `name`, with the weights that it has `learned` so far.

    Those that it adds to the ranker are recorded besides `signals`.
    """
    checker = PipelineChecker(engines)
    spec = checker.spell_out("recommend", {"pipeline": name})
    before, ranker, after, has_ranker = _split_at_ranker(spec, checker)
    current: Reranker | None = ranker if has_ranker else None
    if learned:
        (current,) = with_learned((ranker,), learned)
    names = (*signals, *(EXTRA + each for each in dict.fromkeys(ranker.signals)))
    nothing = Candidates(np.empty(0, np.int32), np.empty((len(names), 0)), np.empty(0, bool), False)
    found, latest, total = (
        list[Candidates](),
        SimpleNamespace(items=None),
        len(fold.questions.users),
    )

    class Recorder(Ranker):
        name = _RECORDER

        def rerank(self, ranking: Ranking) -> Iterator[tuple[int, float]]:
            if not len(ranking.above):
                context = Context(ranking)
                values, seen = context.values(names), context.seen
                items, latest.items = ranking.items.copy(), ranking.data.items
                found[-1] = Candidates(items, values.astype(np.float32), seen, context.is_browsing)
            return iter(current.rerank(ranking) if current else enumerate(ranking.given_scores))

        def extra_items(self, ranking: Ranking) -> Ints:
            if _RECORDER not in ranking.shared:  # each query comes here, even without candidates
                ranking.shared[_RECORDER] = True
                progress("Replaying the log", len(found), total)
                found.append(nothing)
            return ranker.extra_items(ranking)

    plugin = SimpleNamespace(streamrec_rerankers=hookimpl(lambda: [Recorder]))
    recorder = str(ranker).replace(Ranker.name, _RECORDER, 1)
    engines = replace(engines, plugins=(*engines.plugins, plugin))
    lists = _lists(_job(data, fold, engines, name, spec, (*before, recorder, *after)))

    numbers, wanted = _dataset_numbers(data, latest.items), right_answers(fold, spec)
    # A job asks once before the first question, to warm up.
    found = [each._replace(items=numbers[each.items]) for each in found[len(found) - total :]]
    ranks_last = not (after or spec.diversity)
    return Recording(names, found, lists, wanted, current is not None, ranks_last)


def right_answers(fold: Fold, spec: PipelineSpec) -> list[Ints]:
    """Those of each question, less the repeats if the pipeline never lists any."""
    questions, can_list = fold.questions, ~fold.repeats | lists_repeats(spec)
    spans = map(slice, questions.offsets[:-1], questions.offsets[1:])
    return [questions.liked[span][can_list[span]] for span in spans]


def served_with(
    data: Dataset,
    fold: Fold,
    engines: Engines,
    name: str,
    learned: Mapping[str, object],
    questions: Sequence[int],
    progress: Progress,
) -> Ints:
    """The lists that the whole pipeline gives for these questions, with `learned` weights."""
    spec = PipelineChecker(engines).spell_out("recommend", {"pipeline": name})
    engines = replace(engines, weights={_RECORDER: learned})
    job = _job(data, fold, engines, name, spec, spec.reranker)
    asked = np.append(0, fold.steps[:, -1])
    # A fitted model must be fitted at the same moments as in the first replay.
    first = int(asked.searchsorted(min(questions), "right")) - 1 if job.pipeline.is_live else 0
    lists = _lists(
        replace(job, steps=range(first, len(fold.steps))),
        lambda share: progress("Testing the weights", int(1000 * share), 1000),
    )
    return lists[[question - asked[first] for question in questions]]


def _job(
    data: Dataset,
    fold: Fold,
    engines: Engines,
    name: str,
    spec: PipelineSpec,
    rerankers: Sequence[str] | None,
) -> Job:
    """A replay of `spec` with these rerankers, under a name that no other pipeline consults."""
    kept = PipelineSpec(**spec.model_dump(include=_KEPT), reranker=rerankers)
    pipelines = engines.settings.pipelines | {_RECORDER: kept}
    engines = replace(
        engines, settings=engines.settings.model_copy(update={"pipelines": pipelines})
    )
    pipeline = PipelineChecker(engines).check(name, {"pipeline": _RECORDER}, ["recommend"])
    return Job(data, fold, engines, pipeline, N)


def _lists(job: Job, advance: Callable[[float], None] = lambda share: None) -> Ints:
    if isinstance(answers := run_job(job, advance), StreamrecError):
        raise answers
    return answers.lists


def _split_at_ranker(
    spec: PipelineSpec, checker: PipelineChecker
) -> tuple[list[str], Ranker, list[str], bool]:
    """The rerankers before the pipeline's ranker, that ranker, those after it, and whether it has
    one at all. If it has none, learned weights put one first."""
    for at, each in enumerate(specs := list(spec.reranker or ())):
        if type(reranker := checker.registry.create(Reranker, each)) is Ranker:
            return specs[:at], reranker, specs[at + 1 :], True
    return [], Ranker(), specs, False


def _dataset_numbers(data: Dataset, last: Totals | None) -> Ints:
    """By the engine's number of an item. The engine never renumbers, so its last view will do."""
    number_of = {name: number for number, name in enumerate(data.all_items)}
    return np.array([number_of[name] for name in (last.ids if last else ())], np.int32)
