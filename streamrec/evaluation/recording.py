"""Replays a log through a pipeline, and records the ranker's candidates before each question."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np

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
from streamrec.query import COMPONENTS
from streamrec.settings import PipelineSpec

N = 10
_RECORDER = "recorder"
_KEPT = {*(option.name for option in COMPONENTS), "keep_seen", "events", "exclude_seen"}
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
    before, ranker, has_ranker = _split_at_ranker(spec, checker)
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
    kept = PipelineSpec(**spec.model_dump(include=_KEPT), reranker=(*before, recorder))
    settings = engines.settings.model_copy(
        update={"pipelines": engines.settings.pipelines | {_RECORDER: kept}}
    )
    engines = replace(engines, settings=settings, plugins=(*engines.plugins, plugin))
    pipeline = PipelineChecker(engines).check(name, {"pipeline": _RECORDER}, ["recommend"])
    answers = run_job(Job(data, fold, engines, pipeline, N))
    if isinstance(answers, StreamrecError):
        raise answers

    numbers, questions = _dataset_numbers(data, latest.items), fold.questions
    can_list = ~fold.repeats | bool(spec.keep_seen or spec.exclude_seen)
    spans = map(slice, questions.offsets[:-1], questions.offsets[1:])
    wanted = [questions.liked[span][can_list[span]] for span in spans]
    # A job asks once before the first question, to warm up.
    found = [each._replace(items=numbers[each.items]) for each in found[len(found) - total :]]
    return Recording(names, found, answers.lists, wanted, current is not None)


def _split_at_ranker(
    spec: PipelineSpec, checker: PipelineChecker
) -> tuple[list[str], Ranker, bool]:
    """The rerankers before the pipeline's ranker, that ranker, and whether it has one at all."""
    for at, each in enumerate(specs := list(spec.reranker or ())):
        if type(reranker := checker.registry.create(Reranker, each)) is Ranker:
            return specs[:at], reranker, True
    return [], Ranker(), False


def _dataset_numbers(data: Dataset, last: Totals | None) -> Ints:
    """By the engine's number of an item. The engine never renumbers, so its last view will do."""
    number_of = {name: number for number, name in enumerate(data.all_items)}
    return np.array([number_of[name] for name in (last.ids if last else ())], np.int32)
