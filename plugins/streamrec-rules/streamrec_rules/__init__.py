"""Association rules over the users' likes: "who likes A and B also likes C"."""

from streamrec.plugin import Combiner, Model, hookimpl
from streamrec_rules.models import AdaptiveRules, Rules
from streamrec_rules.neighbors import NeighborRules

STREAMREC_API = 1


@hookimpl
def streamrec_models() -> list[type[Model]]:
    return [Rules, AdaptiveRules]


@hookimpl
def streamrec_combiners() -> list[type[Combiner]]:
    return [NeighborRules]
