"""Models in which every rating has a hidden user class and a hidden item class."""

from streamrec.plugin import Model, hookimpl
from streamrec_mixtures.models import Decoupling, FlexibleMixture

STREAMREC_API = 1


@hookimpl
def streamrec_models() -> list[type[Model]]:
    return [FlexibleMixture, Decoupling]
