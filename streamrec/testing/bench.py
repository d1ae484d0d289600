"""Puts one component into engines, asks them every kind of query, and compares the answers."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import groupby, product
from math import isclose
from types import ModuleType
from typing import Any, NamedTuple

from streamrec.engine import Recommender
from streamrec.errors import PluginError, QueryError, StreamrecError
from streamrec.plugin import FitRefused, Metric, Model, Reranker, hookimpl
from streamrec.plugin.components import Component
from streamrec.plugin.hooks import KINDS, PROJECT
from streamrec.plugin.registry import Registry
from streamrec.query import SIMILAR
from streamrec.settings import Choices
from streamrec.testing.samples import Row, catalog

EVERYTHING = 1000
ASKED_USERS = 6
TOLERANCE = 1e-5
_ANY = {"selector": "all:negative=true", "combiner": "weighted-average"}
# Jaccard gives many ties, and Pearson gives negative similarities.
COMPANIONS = [{"similarity": "jaccard:shrink=0", **_ANY}, {"similarity": "pearson", **_ANY}]


class NonconformingError(Exception):
    """What a check found."""


class Question(NamedTuple):
    query: str
    subject: str
    other: str
    pipeline: str

    def __str__(self) -> str:
        where = f" ({self.pipeline})" if self.pipeline else ""
        return f"{self.query} {self.subject} {self.other}{where}"


Answers = dict[Question, float]
"""Only what the component had a say in: a fallback's answers are left out."""


class Bench:
    """A component with its options, in each pipeline that it does not object to."""

    def __init__(
        self, component: type[Component], options: Mapping[str, object], beside: Mapping[str, str]
    ) -> None:
        self._options, self._beside = options, beside
        self._plugin = _plugin_of(component)
        kind, name = component.kind, getattr(component, "name", "")
        listed = ",".join(f"{key}={value}" for key, value in options.items() if value is not None)
        self.spec = f"{name}:{listed}" if listed else name
        # An installed copy, such as an older version, must not clash with the class in hand.
        offers = Registry([self._plugin]).describe().components
        owners = {each.distribution for each in offers if (each.kind, each.name) == (kind, name)}
        self._blocked = sorted(owners - {PROJECT}) if len(owners) > 1 else []
        self.component = Registry([self._plugin], self._blocked).create(component, self.spec)
        self.reranks = issubclass(component, Reranker)
        self.predicts = not self.reranks and getattr(component, "gives", "rating") != "score"
        self.is_fitted = issubclass(component, Model) and not component.live
        self.pipelines = self._accepted()
        self.refusal: FitRefused | None = None

    def variant(self, component: type[Component], *, same_options: bool) -> "Bench":
        """A bench for a component that stands in for this one."""
        return Bench(component, self._options if same_options else {}, self._beside)

    def with_options(self, **options: object) -> "Bench":
        return Bench(type(self.component), {**self._options, **options}, self._beside)

    def engine(self, rows: Sequence[Row] = (), **settings: Any) -> Recommender:
        engine = Recommender(plugins=[self._plugin], blocked_plugins=self._blocked, **settings)
        add(engine, rows)
        return engine

    def fresh(self, rows: Sequence[Row]) -> Answers:
        return self.ask(self.engine(rows), rows)

    def ask(self, engine: Recommender, rows: Sequence[Row], *, singly: bool = False) -> Answers:
        """Answers on the items of `rows` and some of their users, in batches or one by one."""
        try:
            return self._ask(engine, rows, singly)
        except FitRefused as refusal:
            # A model may decline data that it cannot take, as long as it says so.
            self.refusal = refusal
            return {}

    def _ask(self, engine: Recommender, rows: Sequence[Row], singly: bool) -> Answers:
        users = sorted({row.user for row in rows})[:ASKED_USERS]
        items = sorted({row.item for row in rows})
        answers: Answers = {}
        has_stated = any(row.rating is not None for row in rows)  # or `predict` is refused
        for choices in self.pipelines:
            others = [pair for pair in choices.items() if pair[0] != self.component.kind]
            label = ", ".join(f"{part} {choice}" for part, choice in others)
            lists = _reranked_lists if self.reranks else _recommendations
            found = list(lists(engine, users, choices))
            if self.predicts and has_stated and engine.summary().ratings:
                cells = list(product(users, items))
                for batch in _batches(cells, singly):
                    found += _predictions(engine, batch, choices)
            if "by" in choices and not self.reranks:
                for ids in _batches(items if choices["by"] == "item" else users, singly):
                    found += neighbors_of(engine, ids, choices)
            answers |= {Question(query, a, b, label): value for query, a, b, value in found}
        return answers

    def _accepted(self) -> list[Choices]:
        own = {**self._beside, self.component.kind: self.spec}
        if isinstance(self.component, Model | Reranker | Metric):
            return [own]
        engine, accepted, refusal = self.engine(), [], None
        for by, companions in product(("item", "user"), COMPANIONS):
            choices: Choices = {"by": by, **companions, **own}
            try:
                engine.similar("nobody", **choices)
            except QueryError as error:
                refusal = error
                continue
            except PluginError:
                pass  # a fault, not an objection: the checks report it
            if choices not in accepted:
                accepted.append(choices)
        if not accepted:
            raise QueryError(f"{refusal}; pass the parts that it needs as the second argument")
        return accepted


def add(engine: Recommender, rows: Sequence[Row], *, user_records: bool = True) -> None:
    for is_like, run in groupby(rows, lambda row: row.rating is None):
        users, items, ratings, times = map(list, zip(*run, strict=True))
        engine.rate_many(users, items, None if is_like else ratings, times)
    engine.apply_catalog(catalog(rows, of_users=user_records))


def same(a: float | None, b: float | None) -> bool:
    if a is None or b is None:
        return a is b
    return isclose(a, b, rel_tol=TOLERANCE, abs_tol=TOLERANCE)


def require_same(a: Answers, b: Answers, how_a: str, how_b: str) -> None:
    for question in sorted(a.keys() | b.keys()):
        if not same(a.get(question), b.get(question)):
            first, second = a.get(question, "absent"), b.get(question, "absent")
            raise NonconformingError(f"{question} is {first} {how_a}, but {second} {how_b}")


@contextmanager
def on(sample: str) -> Iterator[None]:
    """Say which of a check's samples a fault came from."""
    try:
        yield
    except (NonconformingError, StreamrecError) as error:
        raise NonconformingError(f"with {sample}, {error}") from error


def _plugin_of(component: type[Component]) -> ModuleType:
    for hook, kind in KINDS.items():
        if isinstance(component, type) and issubclass(component, kind):
            plugin = ModuleType("under test")
            setattr(plugin, hook, hookimpl(lambda: [component]))
            return plugin
    raise PluginError("pass a subclass of Similarity, Model or another kind of component")


_Found = Iterator[tuple[str, str, str, float]]


def _batches(asked: list[Any], singly: bool) -> list[list[Any]]:
    return [[each] for each in asked] if singly else [asked]


def _recommendations(engine: Recommender, users: list[str], choices: Choices) -> _Found:
    keep_seen = "model" in choices  # some score only the user's own items
    for user in users:
        for found in engine.recommend(user, EVERYTHING, keep_seen=keep_seen, **choices).items:
            if found.source in ("neighbors", "model"):
                yield "recommend", user, found.item, found.score


def _reranked_lists(engine: Recommender, users: list[str], choices: Choices) -> _Found:
    """A reranker has a say in the order too, and in the fallback's items."""
    for user in users:
        for position, found in enumerate(engine.recommend(user, EVERYTHING, **choices).items, 1):
            yield "recommend", user, found.item, found.score
            yield "the position in recommend", user, found.item, position


def _predictions(engine: Recommender, cells: list[tuple[str, str]], choices: Choices) -> _Found:
    users, items = map(list, zip(*cells, strict=True))
    predicted = engine.predict_detailed(users, items, **choices)
    # Clipping could hide a difference.
    ratings = predicted.unclipped.tolist()
    for cell, rating, skip in zip(cells, ratings, predicted.fell_back, strict=True):
        if not skip:
            yield "predict", *cell, rating


def neighbors_of(engine: Recommender, ids: list[str], choices: Choices) -> _Found:
    used = {name: choice for name, choice in choices.items() if name not in SIMILAR.unused}
    found = engine.similar_many(ids, EVERYTHING, **used)
    own = found["support"] > 0  # an item without neighbours gets others from the catalog
    columns = (found[name][own].tolist() for name in ("id", "neighbor", "similarity"))
    for left, right, similarity in zip(*columns, strict=True):
        yield "similar", left, right, similarity
