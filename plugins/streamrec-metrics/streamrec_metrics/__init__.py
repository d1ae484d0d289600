"""More similarities, for ratings and for top-n lists, and a combiner that votes."""

from streamrec.plugin import Combiner, Similarity, hookimpl
from streamrec_metrics.similarities import InverseDistance, MeanSquaredDifference, Spearman
from streamrec_metrics.top_n import AsymmetricCosine, Bm25, LogLikelihood, Rp3Beta
from streamrec_metrics.vote import Vote

STREAMREC_API = 1


@hookimpl
def streamrec_similarities() -> list[type[Similarity]]:
    return [
        MeanSquaredDifference,
        InverseDistance,
        Spearman,
        LogLikelihood,
        AsymmetricCosine,
        Bm25,
        Rp3Beta,
    ]


@hookimpl
def streamrec_combiners() -> list[type[Combiner]]:
    return [Vote]
