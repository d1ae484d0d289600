import numpy as np
import pytest
from streamrec_knowledge import SameCategory

from streamrec import Recommender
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
    return {each.id for each in found if each.support}


def test_the_selector_keeps_the_item_s_own_category():
    r = shop(a="M > Jazz", b="M > Jazz|Film", c="M > Rock", d="Film", e=None)
    r.rate_many(["ann"] * 6, list("abcdef"))
    assert [neighbors(r, item) for item in "abce"] == [{"b"}, {"a", "d"}, set(), {"f"}]
    assert neighbors(r, "a", "category:depth=1") == {"b", "c"}
    r.upsert_item("c", categories="M > Jazz")
    assert neighbors(r, "a") == {"b", "c"}


BY_USER = {"by": "user", "similarity": "jaccard", "combiner": "weighted-average"}


def test_by_user_each_category_has_its_own_neighbours():
    r = shop(h1="Horror", h2="Horror", h3="Horror", c1="Comedy", c2="Comedy", c3="Comedy")
    items = ["h1", "h2", "c1", "c2", "h3", "c3"]
    r.rate_many(["ann"] * 4, items[:4], [5, 1, 5, 1])
    r.rate_many(["same horror"] * 6, items, [5, 1, 1, 5, 5, 5])
    r.rate_many(["same comedy"] * 6, items, [1, 5, 5, 1, 1, 2])
    assert r.predict("ann", "h3", **BY_USER).rating == 3
    assert r.predict_many(["ann"] * 2, items[4:], selector="category", **BY_USER).tolist() == [5, 2]
    found = r.recommend("ann", selector="category", explain=True, **BY_USER).items
    assert [(each.item, each.score, each.because[0].id) for each in found] == [
        ("h3", 5, "same horror"),
        ("c3", 2, "same comedy"),
    ]


def test_by_user_equals_a_plain_calculation():
    random = np.random.default_rng(0)
    filed = [set(random.integers(0, 12, 2).tolist()) for _ in range(60)]
    table = (1 + 4 * random.random((25, 60))) * (random.random((25, 60)) < 0.7)
    r, rated = shop(**{str(k): each for k, each in enumerate(filed)}), table > 0
    r.rate_many(*np.nonzero(rated), table[rated])
    places = ((table - 1) / (table.max() - 1) - 0.5) * rated
    targets, expected = np.flatnonzero(~rated[0]), []
    for target in targets:
        related = rated[0] & np.array([bool(each & filed[target]) for each in filed])
        others = places[rated[:, target]][:, related]
        best = np.argmax(others @ places[0, related] / (np.linalg.norm(others, axis=1) + 1e-12))
        expected.append(table[rated[:, target], target][best])
    found = r.predict_many([0] * len(targets), targets, selector="category:k=1", **BY_USER)
    assert found == pytest.approx(expected)


def test_the_selector_tells_many_categories_apart():
    random = np.random.default_rng(0)
    filed = {f"i{k}": set(random.integers(0, 300, 3).tolist()) for k in range(150)}
    r = shop(**filed)
    r.rate_many(["ann"] * len(filed), list(filed))
    for item in list(filed)[:20]:
        assert neighbors(r, item) == {other for other in filed if filed[other] & filed[item]} - {
            item
        }
