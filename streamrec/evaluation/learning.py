"""`learn`: fits the ranker's weights on a log's own past, and tests them on its last stretch."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from streamrec.builtin.pipelines import Learned, with_built_ins
from streamrec.builtin.ranker import Ranker
from streamrec.builtin.weights import Weights, default_weights
from streamrec.engine.models.fits import Progress
from streamrec.errors import NoDataError, QueryError, unknown
from streamrec.evaluation import metrics, softmax
from streamrec.evaluation.dataset import Dataset
from streamrec.evaluation.engines import Engines
from streamrec.evaluation.jobs import silent
from streamrec.evaluation.metrics import Estimate
from streamrec.evaluation.protocols import Replay
from streamrec.evaluation.recording import Recording, record, right_answers, served_with
from streamrec.settings import EngineSettings, PipelineSpec

REPLAYED_SHARE = 0.4
"""Questions come from this last share of the log."""
QUESTIONS = 4500
TEST_SHARE = 1 / 3
"""The last questions, which the fit never sees."""
FEWEST_QUESTIONS = 300
_IN_ORDER_OF_TIME = ("newest", "recency")
"""The models whose order is the whole point of a list."""


@dataclass(slots=True)
class Learning:
    """What `learn` found. The figures are nDCG@10 on the test questions."""

    pipeline: str
    message: str
    """The outcome in words."""
    better: bool = False
    """Whether the new weights beat the pipeline as it stood, beyond chance."""
    recorded: bool = False
    """Whether they are now in use."""
    before: float | None = None
    after: float | None = None
    gain: Estimate | None = None
    fit_questions: int = 0
    test_questions: int = 0
    weights: dict[str, Any] | None = None


def learn(
    data: Dataset,
    pipeline: str = "recommend",
    *,
    current: Learned | None = None,
    target: str | Sequence[str] | None = None,
    plugins: Iterable[object] = (),
    progress: Progress = silent,
    **settings: Any,
) -> Learning:
    """Fit and test weights for a pipeline, and record nothing.

    `current` holds the weights in use, which the new ones must beat. The rest is as for `evaluate`.
    """
    data, engines = data.with_target(target), Engines.of(data, plugins, settings)
    spec = _learnable(pipeline, engines.settings.pipelines)
    if not data.is_dated:
        return Learning(pipeline, "Too little data: the events have no order in time to replay.")
    (fold,) = Replay(test_share=REPLAYED_SHARE, queries=QUESTIONS).divide(data)
    if (count := len(fold.questions.users)) < FEWEST_QUESTIONS:
        return _too_little(pipeline, count)
    usable = [question for question, wanted in enumerate(right_answers(fold, spec)) if len(wanted)]
    if len(usable) < FEWEST_QUESTIONS:
        return _mostly_repeats(pipeline, count, len(usable))
    prior, learned = _prior(data), (current or {}).get(pipeline)
    recording = record(data, fold, engines, pipeline, learned, prior.signals, progress)

    progress("Fitting the weights", 0, None)
    cut = round(len(usable) * (1 - TEST_SHARE))
    earlier, later = usable[:cut], usable[cut:]
    fitted = softmax.fit(recording.examples(earlier), prior.for_signals(recording.signals))
    document = fitted.for_signals(_informative(recording, earlier)).document()
    before = recording.ndcg(recording.lists[later], later)
    weights, users = Weights.parse(document), fold.questions.users[later]
    if recording.ranks_last:
        lists = recording.ranked_by(weights, later)
    else:
        lists = served_with(data, fold, engines, pipeline, document, later, progress)
    after = recording.ndcg(lists, later)
    gain = metrics.difference("ndcg", after, before, users)
    better = _is_clear(gain)
    verdict = "better" if better else "not clearly better"
    if not better and gain.value > 0 and recording.is_ranked:
        # Other weights cost no time, so a small gain is worth having. The loss can tell one
        # from chance on far fewer questions than nDCG can.
        examples, in_use = recording.examples(later), Weights.parse(learned) if learned else prior
        new, old = (
            softmax.losses(examples, each.for_signals(recording.signals))
            for each in (weights, in_use)
        )
        if better := _is_clear(metrics.difference("loss", old, new, users)):
            verdict = "better: the gain is small, but the loss on those questions clearly falls"
    was, now = float(before.mean()), float(after.mean())
    span = "none" if gain.low is None else f"{gain.low:+.4f} to {gain.high:+.4f}"
    message = (
        f"Fitted on {len(earlier):,} questions, and tested on {len(later):,} later ones.\n"
        f"nDCG@10 goes from {was:.4f} to {now:.4f}, "
        f"a gain of {gain.value:+.4f} (95% interval {span}).\n"
        f"The new weights are {verdict}."
    )
    return Learning(pipeline, message, better, False, was, now, gain, cut, len(later), document)


def learn_and_record(
    load: Callable[[], Dataset],
    current: Learned,
    write: Callable[[str, dict[str, Any] | None], None],
    settings: EngineSettings,
    pipeline: str,
    dry_run: bool,
    reset: bool,
    progress: Progress | None,
    **options: Any,
) -> Learning:
    """The method `learn`. `write` records a pipeline's weights or, given None, drops them."""
    if reset:
        if pipeline not in current:
            _named(pipeline, settings.pipelines)
            return Learning(pipeline, f"{pipeline} has no learned weights.")
        if dry_run:
            return Learning(pipeline, f"This would drop the learned weights of {pipeline}.")
        write(pipeline, None)
        return Learning(pipeline, f"Dropped the learned weights of {pipeline}.")
    _learnable(pipeline, settings.pipelines)
    try:
        data = load()
    except NoDataError:
        raise NoDataError("there are no events to learn from yet; ingest or track some") from None
    # The scale travels with the dataset.
    options |= {
        key: getattr(settings, key) for key in EngineSettings.model_fields if key != "scale"
    }
    result = learn(data, pipeline, current=current, progress=progress or silent, **options)
    if result.better and not dry_run:
        write(pipeline, result.weights)
        result.recorded = True
    result.message += f" {pipeline} now uses them." if result.recorded else " Nothing has changed."
    return result


def _is_clear(gain: Estimate) -> bool:
    return gain.value > 0 and gain.excludes_zero


def _named(pipeline: str, configured: Mapping[str, PipelineSpec]) -> PipelineSpec:
    named = {name: spec for name, spec in with_built_ins(configured).items() if name != "predict"}
    if pipeline == "predict":
        raise QueryError("`predict` gives no list to rank; `streamrec tune --metric rmse` tunes it")
    if pipeline not in named:
        raise QueryError(unknown("pipeline", pipeline, named))
    return named[pipeline]


def _learnable(pipeline: str, configured: Mapping[str, PipelineSpec]) -> PipelineSpec:
    spec = _named(pipeline, configured)
    model, *rerankers = (
        each.partition(":")[0].strip() for each in (spec.model or "", *(spec.reranker or ()))
    )
    if model in _IN_ORDER_OF_TIME and Ranker.name not in rerankers:
        raise QueryError(
            f"`{pipeline}` is in order of time, which learned weights would undo; "
            "learn for `recommend` or `for-you`"
        )
    return spec


def _too_little(pipeline: str, count: int) -> Learning:
    return Learning(
        pipeline,
        f"Too little data: the last {REPLAYED_SHARE:.0%} of the log has {count:,} likes or orders "
        f"by returning users to learn from, and at least {FEWEST_QUESTIONS} are needed.",
    )


def _mostly_repeats(pipeline: str, count: int, usable: int) -> Learning:
    return Learning(
        pipeline,
        f"Too little data: of {count:,} likes or orders drawn from the last {REPLAYED_SHARE:.0%} "
        f"of the log, {usable:,} have an item that is new to the user, and at least "
        f"{FEWEST_QUESTIONS} are needed. The others are repeats, which {pipeline} never lists. "
        "Learn for `for-you`, or give the pipeline an `exclude_seen` with only the types that "
        "should rule an item out.",
    )


def _prior(data: Dataset) -> Weights:
    """The default weights for most of the log, with the signals for every kind of event in it."""
    kinds = [default_weights(for_behavior) for for_behavior in np.unique(~data.stated).tolist()]
    signals = dict.fromkeys(name for weights in kinds for name in weights.signals)
    return default_weights(bool(data.stated.mean() < 0.5)).for_signals(list(signals))


def _informative(recording: Recording, questions: Sequence[int]) -> list[str]:
    """The signals that ever had a value. The others would only take time."""
    has_value = np.any(
        [(recording.candidates[q].values > 0).any(axis=1) for q in questions], axis=0
    )
    return [
        name
        for name, kept in zip(recording.signals, has_value, strict=True)
        if kept or name in ("seen", "disliked", "only-rated")
    ]
