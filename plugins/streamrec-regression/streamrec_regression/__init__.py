"""Combiners that map each neighbour's rating onto the target by a line fitted to the pair."""

from streamrec.plugin import Combiner, hookimpl
from streamrec_regression.combiners import Regression, SlopeOne

STREAMREC_API = 1


@hookimpl
def streamrec_combiners() -> list[type[Combiner]]:
    return [Regression, SlopeOne]
