"""Models that learn a graph: of dependent items, or of users who predict each other."""

from streamrec.plugin import Model, hookimpl
from streamrec_graphs.belief import BeliefNetwork
from streamrec_graphs.horting import Horting

STREAMREC_API = 1


@hookimpl
def streamrec_models() -> list[type[Model]]:
    return [BeliefNetwork, Horting]
