import numpy as np
import pytest
from streamrec_knowledge import SameCategory

from streamrec import Recommender
from streamrec.errors import QueryError
from streamrec.testing import check_component


def shop(**categories):
    r = Recommender()
    for item, filed in categories.items():
        r.upsert_item(item, categories=filed)
    return r


def test_conforms():
    check_component(SameCategory)


def neighbors(r, item, selector="category"):
    found = r.similar(item, 1000, similarity="jaccard", selector=selector).neighbors
    return {each.id for each in found}


def test_the_selector_keeps_the_item_s_own_category():
    r = shop(a="M > Jazz", b="M > Jazz|Film", c="M > Rock", d="Film", e=None)
    r.rate_many(["ann"] * 6, list("abcdef"))
    assert [neighbors(r, item) for item in "abce"] == [{"b"}, {"a", "d"}, set(), {"f"}]
    assert neighbors(r, "a", "category:depth=1") == {"b", "c"}
    r.upsert_item("c", categories="M > Jazz")
    assert neighbors(r, "a") == {"b", "c"}
    with pytest.raises(QueryError, match="by item"):
        r.similar("ann", by="user", selector="category")


def test_the_selector_tells_many_categories_apart():
    random = np.random.default_rng(0)
    filed = {f"i{k}": set(random.integers(0, 300, 3).tolist()) for k in range(150)}
    r = shop(**filed)
    r.rate_many(["ann"] * len(filed), list(filed))
    for item in list(filed)[:20]:
        assert neighbors(r, item) == {other for other in filed if filed[other] & filed[item]} - {
            item
        }
