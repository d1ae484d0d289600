"""Components that draw on the catalog: descriptions, attributes and categories."""

from streamrec.plugin import Model, Selector, hookimpl
from streamrec_knowledge.content import Content
from streamrec_knowledge.demographic import Demographic
from streamrec_knowledge.same_category import SameCategory
from streamrec_knowledge.taxonomy import Taxonomy

STREAMREC_API = 1


@hookimpl
def streamrec_models() -> list[type[Model]]:
    return [Content, Demographic, Taxonomy]


@hookimpl
def streamrec_selectors() -> list[type[Selector]]:
    return [SameCategory]
