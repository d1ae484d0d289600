"""Where a request and its pipeline's defaults meet."""

import pytest

from streamrec import query
from streamrec.api import requests
from streamrec.engine import Recommender
from streamrec.settings import PipelineSpec


@pytest.mark.parametrize("pipeline", ["shelf", "trial"])
@pytest.mark.parametrize(
    ("given", "kept", "replaced"),
    [("", "ab", "abc"), ("true", "ab", "abc"), ("price > 1 or stock == 0", "b", "bc")],
)
def test_a_request_can_be_held_to_its_pipelines_filter(pipeline, given, kept, replaced):
    r = Recommender(
        pipelines={"shelf": {"filter": "stock > 0"}, "other": {"filter": "stock >= 1"}},
        experiments={"trial": {"variants": {"shelf": 1, "other": 1}}},
    )
    for item, stock, price in [("a", 1, 1), ("b", 1, 2), ("c", 0, 2)]:
        r.upsert_item(item, stock=stock, price=price)
        r.track("ann", item, "purchase")
    asked = query.RECOMMEND.request({"user": "bob", "pipeline": pipeline, "filter": given})
    for request, expected in [(asked.narrowing(), kept), (asked, replaced)]:
        assert sorted(each.item for each in r.answer(request).items) == list(expected)


def test_a_widgets_length_does_not_cut_an_audience_over_http():
    asked = requests.over_http(query.AUDIENCE).request({"item": "a", "pipeline": "email"})
    assert requests.with_page(asked, {"email": PipelineSpec(n=2)})["n"] == 100
