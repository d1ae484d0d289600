"""The pipelines that `tune` may try: the installed components, and their options' ranges."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from streamrec.builtin.pipelines import Task
from streamrec.errors import QueryError, StreamrecError, unknown
from streamrec.evaluation.engines import PipelineChecker
from streamrec.plugin import Combiner, Model, Selector, Similarity
from streamrec.plugin.components import Component, spelled
from streamrec.settings import Choices, PipelineSpec

if TYPE_CHECKING:
    from optuna import Trial

SPREAD = 5.0
"""A number is tried from its usual value divided by this to its usual value times this."""
REACH_FROM_ZERO = 50.0
KINDS: dict[str, type[Component]] = {
    "similarity": Similarity,
    "selector": Selector,
    "combiner": Combiner,
    "model": Model,
}
_STAGES = ("similarity", "selector", "combiner")
_NEIGHBORS = "(neighbors)"
_ROUNDING = ".3g"

Search = Mapping[str, Sequence[str]]
"""For `similarity`, `selector`, `combiner`, `model` or `by`, the only ones to try."""


@dataclass(frozen=True)
class Number:
    """A range around a usual value, which is searched on a logarithmic scale."""

    usual: float
    low: float = -math.inf
    high: float = math.inf
    whole: bool = False

    @classmethod
    def of(cls, usual: float, schema: Mapping[str, Any]) -> Number:
        whole = schema["type"] == "integer"
        margin = 1 if whole else 1e-3 * (abs(usual) or 1)
        low = schema.get("minimum", schema.get("exclusiveMinimum", -math.inf) + margin)
        high = schema.get("maximum", schema.get("exclusiveMaximum", math.inf) - margin)
        return cls(usual, low, high, whole)

    @property
    def steps(self) -> tuple[float, float]:
        """The range of the exponent, in which 0 gives the usual value."""
        if not self.usual:
            return 0.0, math.log1p(min(self.high, REACH_FROM_ZERO))
        ends = sorted(end / self.usual for end in (self.low, self.high))
        return math.log(max(ends[0], 1 / SPREAD)), math.log(min(ends[1], SPREAD))

    def at(self, step: float) -> float:
        if not step:
            return self.usual
        value = self.usual * math.exp(step) if self.usual else math.expm1(step)
        value = round(value) if self.whole else float(format(value, _ROUNDING))
        return min(max(value, self.low), self.high)


Range = Number | tuple[Number, ...] | list[Any]
"""A tuple is for an option of several numbers. A list holds choices, the usual one first."""


@dataclass(frozen=True)
class Tunable:
    """A component, with the options that stay as they were named and the ranges of the others."""

    name: str
    key: str
    given: dict[str, Any]
    ranges: dict[str, Range]

    @classmethod
    def of(cls, component: Component, spec: str, key: str, pinned: bool) -> Tunable:
        """`spec` names `component`. With `pinned`, the options that it gives are not searched."""
        listed = (option.partition("=") for option in spec.partition(":")[2].split(","))
        given = {
            name.strip().replace("-", "_"): text.strip() for name, is_set, text in listed if is_set
        }
        schemas, ranges = component.model_json_schema()["properties"], dict[str, Range]()
        for option, usual in component:
            schema = schemas.get(option, {})
            if (pinned and option in given) or not schema.get("tune", option != "seed"):
                continue
            if choices := [False, True] if schema.get("type") == "boolean" else schema.get("enum"):
                ranges[option] = [usual, *(each for each in choices if each != usual)]
            elif schema.get("type") in ("integer", "number"):
                ranges[option] = Number.of(usual, schema)
            elif schema.get("items", {}).get("type") in ("integer", "number"):
                ranges[option] = tuple(Number.of(each, schema["items"]) for each in usual)
        return cls(component.name, key, given, ranges)

    def suggest(self, trial: Trial) -> str:
        options = dict(self.given)
        for option, span in self.ranges.items():
            value = _suggest(trial, f"{self.key}.{option}", span)
            if value != _usual(span):
                options[option] = spelled(value)
        listed = ",".join(f"{option}={value}" for option, value in options.items())
        return f"{self.name}:{listed}" if listed else self.name

    def usual(self) -> dict[str, Any]:
        """The parameters of a trial that changes no option."""
        parameters: dict[str, Any] = {}
        for option, span in self.ranges.items():
            key = f"{self.key}.{option}"
            if isinstance(span, tuple):
                parameters |= {f"{key}.{at}": 0.0 for at in range(len(span))}
            else:
                parameters[key] = 0.0 if isinstance(span, Number) else span[0]
        return parameters


def _usual(span: Range) -> Any:
    if isinstance(span, tuple):
        return tuple(map(_usual, span))
    return span.usual if isinstance(span, Number) else span[0]


def _suggest(trial: Trial, key: str, span: Range) -> Any:
    if isinstance(span, tuple):
        return tuple(_suggest(trial, f"{key}.{at}", each) for at, each in enumerate(span))
    if isinstance(span, Number):
        return span.at(trial.suggest_float(key, *span.steps))
    return trial.suggest_categorical(key, span)


class Space:
    """Pipelines around the `chosen` one, for a task. Each list of offers starts with its part."""

    def __init__(
        self, checker: PipelineChecker, task: Task, chosen: Choices, search: Search
    ) -> None:
        for kind in search.keys() - {*KINDS, "by"}:
            raise QueryError(unknown("part to search", kind, [*KINDS, "by"]))
        self._registry, self._task = checker.registry, task
        search = {k: [v] if isinstance(v, str) else v for k, v in search.items() if v}
        self._current = current = checker.spell_out(task, chosen)
        self._sides = list(search.get("by") or [current.by or "item"])
        self._stages = checker.spell_out(task, chosen | {"by": self._sides[0]})
        selector, *self._later_selectors = self._stages.selector
        parts: dict[str, Any] = dict(self._stages, selector=selector, model=current.model)
        self._offers = {kind: self._offered(kind, parts[kind], search.get(kind)) for kind in KINDS}
        models = list(self._offers["model"]) if "model" in search or not search else []
        neighbors = [] if search.keys() == {"model"} else [_NEIGHBORS]
        self._mains = models + neighbors if current.model else neighbors + models
        self._blend = [
            (self._tunable("model", model, f"blend.{at}"), Number(weight))
            for at, (model, weight) in enumerate((self._stages.blend or {}).items())
        ]
        self._history = Number(self._stages.history or 1, low=1, whole=True)

    def openings(self) -> Iterator[dict[str, Any]]:
        """Trials to begin with: the first offers, then each other offer in turn, all as usual."""
        choices = {"main": self._mains}
        if _NEIGHBORS in self._mains:
            choices = {kind: list(self._offers[kind]) for kind in _STAGES}
            choices |= {"by": self._sides, "main": self._mains}
        usual: dict[str, Any] = {key: offers[0] for key, offers in choices.items()}
        usual["history"] = 0.0
        for offers in self._offers.values():
            for tunable in offers.values():
                usual |= tunable.usual()
        for tunable, _ in self._blend:
            usual |= tunable.usual() | {tunable.key: 0.0}
        yield usual
        for key, (_, *others) in choices.items():
            yield from (usual | {"main": _NEIGHBORS, key: other} for other in others)

    def suggest(self, trial: Trial) -> PipelineSpec:
        """A pipeline with every part named. Its parts may turn out not to go together."""
        main, fallback = trial.suggest_categorical("main", self._mains), self._current.fallback
        if main != _NEIGHBORS:
            model = self._offers["model"][main].suggest(trial)
            # A blend's weights were chosen for the kind of pipeline that it came with.
            blended = self._current.model and self._current.blend
            blended = blended and self._registry.create(Model, model).gives != "rating"
            blend = self._suggest_blend(trial) if blended else {}
            return PipelineSpec(model=model, blend=blend, fallback=fallback)
        parts: dict[str, Any] = {"by": trial.suggest_categorical("by", self._sides), "blend": {}}
        for kind in _STAGES:
            offers = self._offers[kind]
            parts[kind] = offers[trial.suggest_categorical(kind, list(offers))].suggest(trial)
        parts["selector"] = (parts["selector"], *self._later_selectors)
        if self._task == "recommend":
            parts["history"] = _suggest(trial, "history", self._history)
        if self._registry.create(Combiner, parts["combiner"]).gives == "score":
            parts["blend"] = self._suggest_blend(trial)
        return PipelineSpec(fallback=fallback, **parts)

    def _suggest_blend(self, trial: Trial) -> dict[str, float]:
        return {
            tunable.suggest(trial): _suggest(trial, tunable.key, weight)
            for tunable, weight in self._blend
        }

    def _offered(
        self, kind: str, current: str | None, named: Sequence[str] | None
    ) -> dict[str, Tunable]:
        if named:
            return {spec: self._tunable(kind, spec, f"{kind}.{spec}", True) for spec in named}
        offers = [self._tunable(kind, current, f"{kind}.{current}")] if current else []
        for info in self._registry.describe().components:
            if info.kind == kind and all(info.name != offer.name for offer in offers):
                try:
                    component = self._registry.create(KINDS[kind], info.name)
                except StreamrecError:
                    continue  # It has an option that only the user can give.
                if self._suits(component):
                    offers.append(self._tunable(kind, info.name, f"{kind}.{info.name}"))
        return {offer.name: offer for offer in offers}

    def _suits(self, component: Component) -> bool:
        """Only ratings can predict, and ranking by neighbours' ratings surfaces obscure items."""
        if not isinstance(component, Combiner | Model):
            return True
        if self._task == "predict":
            return component.gives != "score"
        return isinstance(component, Model) or component.gives == "score"

    def _tunable(self, kind: str, spec: str, key: str, pinned: bool = False) -> Tunable:
        return Tunable.of(self._registry.create(KINDS[kind], spec), spec, key, pinned)
