"""Distances and rank correlation as similarities, and a combiner that votes."""

from streamrec.plugin import Combiner, Similarity, hookimpl
from streamrec_metrics.similarities import InverseDistance, MeanSquaredDifference, Spearman
from streamrec_metrics.vote import Vote

STREAMREC_API = 1


@hookimpl
def streamrec_similarities() -> list[type[Similarity]]:
    return [MeanSquaredDifference, InverseDistance, Spearman]


@hookimpl
def streamrec_combiners() -> list[type[Combiner]]:
    return [Vote]
