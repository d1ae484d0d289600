"""Mutual information between ratings: as a similarity, to prune neighbours, to select raters."""

from streamrec.plugin import Model, Selector, Similarity, hookimpl
from streamrec_information.instances import InstanceSelection
from streamrec_information.neighbors import InformationPruning, MutualInformation

STREAMREC_API = 1


@hookimpl
def streamrec_similarities() -> list[type[Similarity]]:
    return [MutualInformation]


@hookimpl
def streamrec_selectors() -> list[type[Selector]]:
    return [InformationPruning]


@hookimpl
def streamrec_models() -> list[type[Model]]:
    return [InstanceSelection]
