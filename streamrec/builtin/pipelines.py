"""The default pipelines."""

from collections.abc import Mapping
from typing import Literal

from streamrec.settings import PipelineSpec

Task = Literal["recommend", "predict"]

_RECOMMEND = PipelineSpec(
    similarity="nearby",
    selector=("top-k:k=100", "budget"),
    combiner="sum:decay=1.25",
    history=50,
    blend={"trending": 3},
    fallback="trending",
)
_PREDICT = PipelineSpec(
    similarity="residual-cosine",
    selector=("top-k:k=30",),
    combiner="baseline",
    history=100,
    fallback="baseline",
)


def defaults_for(task: Task, spec: PipelineSpec) -> PipelineSpec:
    """The parts that stand in for those that `spec` leaves out."""
    if task == "predict":
        return _PREDICT
    similarity = spec.similarity or ("cosine" if spec.by == "user" else "nearby")
    if similarity.partition(":")[0].strip() == "nearby":
        return _RECOMMEND
    # The budget is weighed for the default similarity.
    return _RECOMMEND.model_copy(update={"similarity": similarity, "selector": ("top-k:k=100",)})


BUILT_IN: dict[str, PipelineSpec] = {"recommend": PipelineSpec(), "predict": PipelineSpec()}
"""The pipelines that need no settings. A configured one of the same name replaces it."""

Learned = Mapping[str, Mapping[str, float]]
"""What `learn` has found: for each pipeline's name, the weight of each of the ranker's features."""
