"""The default pipelines."""

from typing import Literal

from streamrec.settings import By, PipelineSpec

Task = Literal["recommend", "predict"]

_RECOMMEND = PipelineSpec(
    similarity="nearby",
    selector=("top-k:k=100",),
    combiner="sum:decay=1.25",
    history=100,
    blend={"trending": 0.3},
    fallback="trending",
)
_PREDICT = PipelineSpec(
    similarity="residual-cosine",
    selector=("top-k:k=30",),
    combiner="baseline",
    history=100,
    fallback="baseline",
)

DEFAULTS: dict[tuple[Task, By], PipelineSpec] = {
    ("recommend", "item"): _RECOMMEND,
    ("recommend", "user"): _RECOMMEND.model_copy(update={"similarity": "cosine"}),
    ("predict", "item"): _PREDICT,
    ("predict", "user"): _PREDICT,
}
