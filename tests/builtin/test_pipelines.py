"""What a configured pipeline does to the built-in one of its name."""

import pytest

from tests.builtin import shop


def listed(name, configured, **choices):
    engine = shop.engine(shop.events(visits=100), pipelines=configured)
    return shop.scored(engine.recommend("u1", pipeline=name, **choices))


@pytest.mark.parametrize(
    ("name", "keys"),
    [
        ("for-you", {"reranker": "ranker:signals=jaccard"}),
        ("for-you", {"reranker": []}),
        ("for-you", {"history": 20}),
        ("for-you", {"fallback": "popular"}),
        ("for-you", {"blend": {}}),
        ("buy-again", {"reranker": "diversity"}),
        ("also-bought", {"history": 2}),
    ],
    ids=str,
)
def test_a_table_changes_a_built_in_pipeline_as_a_query_does(name, keys):
    assert listed(name, {name: keys}) == listed(name, {}, **keys)


@pytest.mark.parametrize("name", ["for-you", "also-bought", "buy-again"])
@pytest.mark.parametrize(
    "keys",
    [
        {"model": "popular"},
        {"similarity": "jaccard"},
        {"selector": "top-k:k=3"},
        {"combiner": "sum"},
        {"by": "user"},
    ],
    ids=str,
)
def test_a_table_that_says_how_to_score_owes_nothing_to_its_name(name, keys):
    assert listed(name, {name: keys}) == listed("mine", {"mine": keys})
