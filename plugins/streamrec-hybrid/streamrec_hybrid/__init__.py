"""A model that combines other pipelines."""

from streamrec.plugin import Model, hookimpl
from streamrec_hybrid.model import Hybrid

STREAMREC_API = 1


@hookimpl
def streamrec_models() -> list[type[Model]]:
    return [Hybrid]
