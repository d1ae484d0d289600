"""Models that read each user's ratings as an order: of preference, or in time."""

from streamrec.plugin import Model, hookimpl
from streamrec_orders.k_o_means import KOMeans
from streamrec_orders.learned_order import LearnedOrder
from streamrec_orders.sequences import Sequences

STREAMREC_API = 1


@hookimpl
def streamrec_models() -> list[type[Model]]:
    return [KOMeans, LearnedOrder, Sequences]
