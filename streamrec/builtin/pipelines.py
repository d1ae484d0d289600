"""The default pipelines."""

from collections.abc import Mapping
from typing import Any, Literal

from streamrec.settings import PipelineSpec

Task = Literal["recommend", "predict"]
NEIGHBORHOOD_PARTS = ("similarity", "selector", "combiner", "by")

_RECOMMEND = PipelineSpec(
    similarity="nearby",
    selector=("top-k:k=100", "budget"),
    combiner="sum:decay=1.25",
    history=50,
    blend={"trending": 3},
    fallback="trending",
)
_ON_BEHAVIOR = PipelineSpec(
    similarity="nearby:half_life=14",
    selector=("top-k:k=100",),
    combiner="sum:decay=1",
    history=50,
    blend={"trending": 0.5},
    fallback="trending",
)
_PREDICT = PipelineSpec(
    similarity="residual-cosine",
    selector=("top-k:k=30",),
    combiner="baseline",
    history=100,
    fallback="baseline",
)


def defaults_for(task: Task, spec: PipelineSpec, on_behavior: bool) -> PipelineSpec:
    """The parts that stand in for those that `spec` leaves out."""
    if task == "predict":
        return _PREDICT
    if on_behavior and not spec.similarity and spec.by != "user":
        return _ON_BEHAVIOR
    similarity = spec.similarity or ("cosine" if spec.by == "user" else "nearby")
    if similarity.partition(":")[0].strip() == "nearby":
        return _RECOMMEND
    # The budget is weighed for the default similarity.
    return _RECOMMEND.model_copy(update={"similarity": similarity, "selector": ("top-k:k=100",)})


def _own_items(model: str, **more: Any) -> PipelineSpec:
    """The model is its own fallback, so that no other item fills the list."""
    return PipelineSpec(model=model, fallback=model, keep_seen=True, **more)


def _bought_with(within: str) -> PipelineSpec:
    """Ratings and likes count too, so a log without purchases has such lists; views do not."""
    similarity = f"co-occurrence:within={within}"
    return PipelineSpec(similarity=similarity, blend={}, events=("purchase", "like", "rate"))


BUILT_IN: dict[str, PipelineSpec] = {
    "recommend": PipelineSpec(),
    "predict": PipelineSpec(),
    "for-you": PipelineSpec(reranker="ranker", keep_seen=True),
    "buy-again": _own_items("frequency", events="purchase"),
    "recently-viewed": _own_items("recency"),
    "also-bought": _bought_with("user"),
    "bought-together": _bought_with("order"),
    "new-arrivals": PipelineSpec(model="newest"),
}
"""The pipelines that need no settings."""

Learned = Mapping[str, Mapping[str, Any]]
"""What `learn` has recorded: for each pipeline's name, the ranker's weights as a JSON object."""


def with_built_ins(configured: Mapping[str, PipelineSpec]) -> dict[str, PipelineSpec]:
    """All pipelines by name. One that is configured under a built-in name changes that pipeline,
    unless it has a model or neighbours of its own."""
    named = BUILT_IN | dict(configured)
    for name in BUILT_IN.keys() & configured.keys():
        if not (configured[name].model or _names_neighbors(configured[name])):
            named[name] = changed(BUILT_IN[name], configured[name])
    return named


def changed(spec: PipelineSpec, changes: PipelineSpec) -> PipelineSpec:
    """`spec` with the keys of `changes` swapped in, and without the parts that those displace."""
    displaced: list[str] = []
    if changes.model:
        displaced += [*NEIGHBORHOOD_PARTS, "blend"]
    if changes.combiner:
        displaced.append("blend")
    if _names_neighbors(changes):
        displaced.append("model")
    return spec.model_copy(update=dict.fromkeys(displaced) | changes.model_dump(exclude_none=True))


def lists_repeats(spec: PipelineSpec) -> bool:
    """Whether its lists may hold items that the user has met."""
    return bool(spec.keep_seen or spec.exclude_seen)


def _names_neighbors(spec: PipelineSpec) -> bool:
    return any(getattr(spec, part) for part in NEIGHBORHOOD_PARTS)
