"""Turns what settings and a query name into components that make sense together."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field, replace
from typing import get_args

from streamrec.builtin.pipelines import (
    NEIGHBORHOOD_PARTS,
    Learned,
    Task,
    changed,
    defaults_for,
    with_built_ins,
)
from streamrec.builtin.ranker import with_learned
from streamrec.builtin.selectors import TopK
from streamrec.engine.neighbors.select import Stages
from streamrec.engine.plugin_calls import describe, guarded
from streamrec.errors import QueryError, SettingsError, StreamrecError, unknown
from streamrec.plugin import Combiner, Model, Reranker, Scale, Selector, Similarity, Usage
from streamrec.plugin.registry import Registry
from streamrec.query.options import COMPONENTS, RERANKER
from streamrec.settings import By, Choices, PipelineSpec

MAX_REMEMBERED = 256


@dataclass(eq=False)
class Pipeline:
    """What answers one kind of query: neighbours or a model, a blend, a fallback, rerankers."""

    task: Task
    main: Usage | Model
    history: int
    blend: tuple[tuple[Model, float], ...]
    fallback: Model
    rerankers: tuple[Reranker, ...] = ()
    parts: tuple["Pipeline", ...] = ()
    """What its model and its rerankers consult."""
    _stages: tuple[Scale, Stages] | None = field(default=None, init=False)

    @property
    def models(self) -> list[Model]:
        blended = [model for model, _ in self.blend]
        own = [*([self.main] if isinstance(self.main, Model) else []), *blended, self.fallback]
        return own + [model for part in self.parts for model in part.models]

    def stages(self, scale: Scale) -> Stages:
        if isinstance(self.main, Model):
            raise QueryError(f"model {self.main.name!r} has no neighbours; name a similarity")
        if self._stages is None or self._stages[0] != scale:
            reverse = self.task == "recommend" and self.main.by == "item"
            self._stages = scale, Stages(self.main, scale, reverse)
        return self._stages[1]


class Pipelines:
    """The named pipelines, and the variations that queries make of them.

    Those that are configured are checked at once. The defaults are for ratings or for behaviour,
    and `suited_to` gives the right ones for a log.
    """

    def __init__(
        self,
        registry: Registry,
        named: Mapping[str, PipelineSpec],
        vet: Callable[[Pipeline], None] = lambda pipeline: None,
        weights: Learned | None = None,
        on_behavior: bool = False,
    ) -> None:
        self._given, self._on_behavior = named, on_behavior
        self._other_kind: Pipelines | None = None
        self._registry, self._vet, self._weights = registry, vet, weights or {}
        self.named = with_built_ins(named)
        """The built-in pipelines and the configured ones."""
        self._remembered: dict[Hashable, Pipeline] = {}
        self._built_in = self._build("recommend", PipelineSpec())
        self.configured = [self._check(name) for name in dict.fromkeys([*get_args(Task), *named])]

    def suited_to(self, scale: Scale) -> "Pipelines":
        if scale.implicit == self._on_behavior:
            return self
        self._other_kind = self._other_kind or Pipelines(
            self._registry, self._given, self._vet, self._weights, scale.implicit
        )
        return self._other_kind

    def resolve(self, task: Task, choices: Choices) -> Pipeline:
        key = (task, repr(choices)) if choices else task
        if key not in self._remembered:
            pipeline = self._build(task, self._chosen(task, choices))
            learned = self._weights.get(choices.get("pipeline", task))
            # The weights were learned for the pipeline as it stands.
            if learned and task == "recommend" and not any(o.name in choices for o in COMPONENTS):
                adds = RERANKER.name not in choices
                pipeline.rerankers = with_learned(pipeline.rerankers, learned, adds)
            if len(self._remembered) >= MAX_REMEMBERED:
                self._remembered.clear()
            self._remembered[key] = pipeline
        return self._remembered[key]

    def for_similar(self, choices: Choices) -> Pipeline:
        """The chosen pipeline, unless that is only the default and has no neighbours to show."""
        pipeline = self.resolve("recommend", choices)
        is_chosen = choices.get("model") or choices.get("pipeline")
        return (
            pipeline if is_chosen or isinstance(pipeline.main, Usage) else self.default_neighbors()
        )

    def default_neighbors(self) -> Pipeline:
        """A pipeline that says which items are alike: `recommend`, or else the built-in one."""
        configured = self.resolve("recommend", {})
        if isinstance(configured.main, Usage) and configured.main.by == "item":
            return configured
        return self._built_in

    def top_k(self, similarity: Similarity, k: int) -> Pipeline:
        """A pipeline whose neighbour lists are the k best by this similarity."""
        if (pipeline := self._remembered.get(key := (similarity, k))) is None:
            usual = self._built_in.main
            assert isinstance(usual, Usage)
            usage = replace(usual, similarity=similarity, selectors=(TopK(k=k),))
            pipeline = self._remembered[key] = replace(self._built_in, main=usage)
        return pipeline

    def part(self, task: Task, name: str, within: tuple[str, ...] = ()) -> Pipeline:
        """What is consulted by this name: a named pipeline, or else a model or a similarity."""
        if name in within:
            raise QueryError(f"pipeline {name!r} is among its own parts")
        if (key := (task, name, "part")) not in self._remembered:
            self._remembered[key] = self._build(task, self._part_spec(name), (*within, name))
        return self._remembered[key]

    def _part_spec(self, name: str) -> PipelineSpec:
        if name not in self.named:
            offers = self._registry.describe().components
            models = [offer.name for offer in offers if offer.kind == Model.kind]
            similarities = [offer.name for offer in offers if offer.kind == Similarity.kind]
            component = name.partition(":")[0].strip()
            if component in models:
                return PipelineSpec(model=name)
            if component in similarities:
                return PipelineSpec(similarity=name, blend={})
            raise QueryError(unknown("pipeline or model", name, [*self.named, *models]))
        spec = self.named[name]
        # A default pipeline that lists itself means the built-in one, which it replaces.
        if name in get_args(Task) and spec.model and name in _consulted(self.model(name), False):
            return PipelineSpec()
        return spec

    def model(self, name: str) -> Model:
        """A configured pipeline's model, or the model that `name` specifies."""
        if name in self.named and (spec := self.named[name].model):
            name = spec
        return self._registry.create(Model, name)

    def _check(self, name: str) -> Pipeline:
        task: Task = "predict" if name == "predict" else "recommend"
        try:
            return self._build(task, self.named[name])
        except StreamrecError as error:
            raise SettingsError(f"in [pipelines.{name}]: {error}") from error

    def _chosen(self, task: Task, choices: Choices) -> PipelineSpec:
        """The named pipeline, with the query's parts swapped in."""
        given = dict(choices)
        name = given.pop("pipeline", task)
        if name not in self.named:
            raise QueryError(unknown("pipeline", name, self.named))
        return changed(self.named[name], PipelineSpec(**given))

    def _build(self, task: Task, spec: PipelineSpec, within: tuple[str, ...] = ()) -> Pipeline:
        create = self._registry.create
        by: By = spec.by or "item"
        defaults = defaults_for(task, spec, self._on_behavior)
        parts = defaults.model_dump() | spec.model_dump(exclude_none=True)
        main: Usage | Model
        if spec.model:
            if named := [part for part in NEIGHBORHOOD_PARTS if getattr(spec, part)]:
                raise QueryError(f"a model answers by itself; leave out `model` or `{named[0]}`")
            main = create(Model, spec.model)
        else:
            selectors = tuple(create(Selector, selector) for selector in parts["selector"])
            combiner = create(Combiner, parts["combiner"])
            main = Usage(by, create(Similarity, parts["similarity"]), selectors, combiner)
        # The default blend is weighed for the default combiner.
        blend = spec.blend if spec.model or spec.combiner else parts["blend"]
        blended = tuple((create(Model, model), weight) for model, weight in (blend or {}).items())
        pipeline = Pipeline(task, main, parts["history"], blended, create(Model, parts["fallback"]))
        if task == "recommend" and not within:  # a consulted pipeline gives scores, not a list
            pipeline.rerankers = tuple(create(Reranker, each) for each in spec.reranker or ())
        _refuse_nonsense(pipeline)
        self._vet(pipeline)
        names = _consulted(main, task == "predict") if isinstance(main, Model) else ()
        for reranker in pipeline.rerankers:
            names += consulted_by(reranker)
        pipeline.parts = tuple(self.part(task, name, within) for name in names)
        return pipeline


def _consulted(model: Model, predicting: bool) -> tuple[str, ...]:
    return guarded(model, lambda: tuple(model.consults(predicting)))


def consulted_by(reranker: Reranker) -> tuple[str, ...]:
    return guarded(reranker, lambda: tuple(reranker.consults()))


def _refuse_nonsense(pipeline: Pipeline) -> None:
    main = pipeline.main
    if isinstance(main, Usage):
        for stage in (main.similarity, *main.selectors, main.combiner):
            if reason := guarded(stage, stage.objection, main):
                raise QueryError(f"{describe(stage)} cannot be used here: {reason}")
    last = main.combiner if isinstance(main, Usage) else main
    if pipeline.task == "predict":
        for component in (last, pipeline.fallback):
            if component.gives == "score":
                raise QueryError(
                    f"{describe(component)} gives ranking scores, not ratings, so it cannot "
                    "predict; use it to recommend"
                )
    if pipeline.blend and last.gives == "rating":
        raise QueryError(f"`blend` mixes ranking scores, but {describe(last)} gives ratings")
    if not pipeline.fallback.live:
        raise QueryError(
            f"{describe(pipeline.fallback)} needs fitting, and a fallback must always be ready; "
            "choose a live model such as popular, trending or baseline"
        )
