"""Models that group users, and predict from a user's group."""

from streamrec.plugin import Model, hookimpl
from streamrec_clusters.models import KMeans, KMedoids, Segments, TwoWayClusters

STREAMREC_API = 1


@hookimpl
def streamrec_models() -> list[type[Model]]:
    return [KMeans, KMedoids, Segments, TwoWayClusters]
