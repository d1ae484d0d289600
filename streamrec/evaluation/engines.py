"""The settings that every job's `Recommender` gets, and the pipelines to compare."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from pydantic import ValidationError

from streamrec.builtin.pipelines import Learned, Task
from streamrec.engine import Recommender
from streamrec.engine.models.fits import Progress
from streamrec.engine.query.pipelines import Pipeline, Pipelines
from streamrec.errors import QueryError, SettingsError
from streamrec.evaluation.dataset import Dataset
from streamrec.plugin import Model
from streamrec.plugin.registry import Registry
from streamrec.query import EVALUATE, PREDICT
from streamrec.query.options import RERANKER
from streamrec.settings import Choices, EngineSettings, PipelineSpec, explain, query_defaults

DEFAULT = "default"
"""The name of the row that answers as a query without choices does."""
REFERENCES = ("popular", "trending", "baseline")
BEHAVIOR_REFERENCES: dict[str, Choices] = {
    "best-sellers": {"model": "best-sellers", "keep_seen": True},
    # Best sellers only break ties, and fill a short list.
    "most-bought": {
        "model": "frequency:decay=1",
        "blend": {"best-sellers": 1e-3},
        "keep_seen": True,
    },
}
"""What a few lines of counting achieve where users come back to items."""
_NEVER = 1e18

Compared = Mapping[str, Choices] | Sequence[str]
"""Choices by the name to show, or the names of configured pipelines."""


@dataclass(frozen=True)
class CheckedPipeline:
    """A checked pipeline to evaluate."""

    name: str
    choices: Choices
    tasks: dict[Task, PipelineSpec]
    """What it is asked to do, and all the parts that do it."""
    note: str | None = None
    reference: bool = False
    helpers: tuple[str, ...] = ()
    """The models that only some of its queries need, to be fitted before the first."""
    is_live: bool = False
    """Whether it has no fitted model, whose answers would depend on when it was fitted."""


@dataclass(frozen=True)
class Engines:
    settings: EngineSettings
    plugins: tuple[object, ...]
    weights: Learned = field(default_factory=dict)
    """Learned ones, which must come from before the tested events."""
    on_behavior: bool = False

    @classmethod
    def of(cls, data: Dataset, plugins: Iterable[object], settings: Mapping[str, Any]) -> "Engines":
        """Only a declared scale is passed on: an inferred one would tell of held-out ratings."""
        declared = (data.scale.low, data.scale.high) if data.scale.declared else None
        try:
            checked = EngineSettings(**{"scale": declared, **settings})
        except ValidationError as error:
            raise SettingsError(explain(error, "setting", EngineSettings)) from None
        if checked.scale != declared:
            raise SettingsError("give `scale` to the Dataset, which checks the ratings against it")
        # Expiry goes by today's date, and without a catalog `catalog_only` would list nothing.
        unsuited = {
            "expire_after": None,
            "catalog_only": checked.catalog_only and bool(data.catalog),
        }
        return cls(checked.model_copy(update=unsuited), tuple(plugins), {}, data.scale.implicit)

    def start(self, refits: bool, progress: Progress) -> Recommender:
        settings = dict(self.settings) | ({} if refits else {"refit_share": _NEVER})
        engine = Recommender(plugins=self.plugins, progress=progress, **settings)
        engine.set_weights(self.weights)
        return engine


class PipelineChecker:
    """Checks pipelines before any work is done, and finds out which tasks each can do."""

    def __init__(self, engines: Engines) -> None:
        self._configured = engines.settings.pipelines
        self.registry = Registry(engines.plugins, engines.settings.blocked_plugins)
        self._pipelines = Pipelines(
            self.registry, self._configured, on_behavior=engines.on_behavior
        )

    def check_all(
        self, compared: Compared | None, tasks: Sequence[Task], data: Dataset
    ) -> list[CheckedPipeline]:
        """Those to compare, or else every configured pipeline, and then the references."""
        has_behavior = "recommend" in tasks and bool(data.behavior.any())
        if not compared:
            configured = [n for n in self._configured if n not in ("recommend", "predict")]
            compared = [DEFAULT, *["for-you"] * has_behavior, *configured]
        if not isinstance(compared, Mapping):
            names = [compared] if isinstance(compared, str) else compared
            compared = {name: Choices(pipeline=name) for name in names}
        pipelines = [self.check(name, choices, tasks) for name, choices in compared.items()]
        references = {model: Choices(model=model) for model in REFERENCES}
        if has_behavior:
            events = {"events": list(data.target)} if data.target else {}
            references |= {name: each | events for name, each in BEHAVIOR_REFERENCES.items()}
        for name, choices in references.items():
            if choices not in compared.values():
                shown = f"{name} (built in)" if name in compared else name
                pipelines.append(self.check(shown, choices, tasks, reference=True))
        return pipelines

    def check(
        self, name: str, choices: Choices, tasks: Sequence[Task], reference: bool = False
    ) -> CheckedPipeline:
        if choices.get("pipeline") == DEFAULT and DEFAULT not in self._configured:
            choices = {k: value for k, value in choices.items() if k != "pipeline"}
        able, note = {}, None
        for task in tasks:
            try:
                able[task] = self.spell_out(task, choices)
            except QueryError as refusal:
                # Whatever can rank is a sound pipeline, which merely gives no ratings.
                try:
                    self.spell_out("recommend", choices)
                except QueryError as error:
                    raise QueryError(f"in {name!r}: {error}") from error
                note = f"no RMSE or MAE: {str(refusal).partition(';')[0]}"
        if list(able) == ["predict"] and (unused := choices.keys() - for_predict(choices).keys()):
            note = f"{' and '.join(f'`{key}`' for key in sorted(unused))} cannot change RMSE or MAE"
        models = [model for task in able for model in self._resolved(task, choices).models]
        helpers, is_live = self._helpers(list(able.values())), all(each.live for each in models)
        return CheckedPipeline(name, choices, able, note, reference, helpers, is_live)

    def _helpers(self, specs: list[PipelineSpec]) -> tuple[str, ...]:
        """The blended models, and those of any pipeline that a hybrid's options name."""
        helpers: list[str] = []
        unnamed = dict(self._configured)
        for spec in specs:
            helpers += spec.blend or {}
            options = " ".join(m.partition(":")[2] for m in [spec.model or "", *(spec.blend or {})])
            for name in [name for name in unnamed if name in options]:
                specs.append(part := unnamed.pop(name))
                helpers += [part.model] if part.model else []
        return tuple(dict.fromkeys(helpers))

    def _resolved(self, task: Task, choices: Choices) -> Pipeline:
        parts = EVALUATE.request(choices).choices()
        if task == "predict":
            parts.pop(RERANKER.name, None)
        return self._pipelines.resolve(task, parts)

    def spell_out(self, task: Task, choices: Choices) -> PipelineSpec:
        """The pipeline with nothing left to a default."""
        spec = _spec(self._resolved(task, choices))
        if task == "predict":
            return spec
        request = EVALUATE.request(choices)
        parts = request.choices()
        named = self._pipelines.named[request.pipeline or task]
        given = request.with_defaults(query_defaults(named)).values
        rerankers = parts.get(RERANKER.name, named.reranker) or None
        options = {key: value for key, value in given.items() if key not in parts}
        return spec.model_copy(update=options | {RERANKER.name: rerankers})


def for_predict(choices: Choices) -> Choices:
    """Those of a row's options that bear on a predicted rating."""
    used = PREDICT.options.keys() - PREDICT.unused
    # An empty `blend` is what lets a pipeline that has one predict at all.
    return {
        key: value for key, value in choices.items() if key in used or (key, value) == ("blend", {})
    }


def _spec(pipeline: Pipeline) -> PipelineSpec:
    main = pipeline.main
    parts: dict[str, Any] = {
        "blend": {str(model): weight for model, weight in pipeline.blend},
        "fallback": str(pipeline.fallback),
    }
    if isinstance(main, Model):
        return PipelineSpec(model=str(main), **parts)
    return PipelineSpec(
        similarity=str(main.similarity),
        selector=tuple(map(str, main.selectors)),
        combiner=str(main.combiner),
        by=main.by,
        history=pipeline.history,
        **parts,
    )
