"""The hooks through which a package registers its components."""

from collections.abc import Iterable
from typing import Protocol

import pluggy

from streamrec.plugin.components import (
    Combiner,
    Component,
    Metric,
    Model,
    Reranker,
    Selector,
    Similarity,
)

PROJECT = "streamrec"
API_VERSION = 1
"""A plugin module may set `STREAMREC_API` to the version that it was written for."""

hookimpl = pluggy.HookimplMarker(PROJECT)
hookspec = pluggy.HookspecMarker(PROJECT)


class Hooks(Protocol):
    """Each hook returns component classes of one kind."""

    @hookspec
    def streamrec_similarities(self) -> Iterable[type[Similarity]]: ...

    @hookspec
    def streamrec_selectors(self) -> Iterable[type[Selector]]: ...

    @hookspec
    def streamrec_combiners(self) -> Iterable[type[Combiner]]: ...

    @hookspec
    def streamrec_models(self) -> Iterable[type[Model]]: ...

    @hookspec
    def streamrec_rerankers(self) -> Iterable[type[Reranker]]: ...

    @hookspec
    def streamrec_metrics(self) -> Iterable[type[Metric]]: ...


KINDS: dict[str, type[Component]] = {
    "streamrec_similarities": Similarity,
    "streamrec_selectors": Selector,
    "streamrec_combiners": Combiner,
    "streamrec_models": Model,
    "streamrec_rerankers": Reranker,
    "streamrec_metrics": Metric,
}
