import pytest
from streamrec_knowledge import Taxonomy
from streamrec_knowledge.category_tree import cut

from streamrec import Recommender
from streamrec.errors import QueryError
from streamrec.testing import check_component


def grains(volumes, count):
    return [[node.name for node in nodes] for nodes in cut(volumes, count)]


def shop(**categories):
    r = Recommender()
    for item, filed in categories.items():
        r.upsert_item(item, categories=filed)
    return r


def test_conforms():
    check_component(Taxonomy)


def test_the_cut_is_at_no_fixed_depth():
    volumes = {"X > x1": 50, "X > x2": 50, "Y > y1": 25, "Y > y2": 25}
    assert grains(volumes, 3) == [["X > x1"], ["X > x2"], ["Y"]]


def test_only_light_siblings_are_merged():
    volumes = {"X > big": 100, "X > a": 2, "X > b": 1, "Y > big": 100, "Y > c": 1}
    assert grains(volumes, 30) == [["X > big"], ["Y > big"], ["X > a", "X > b"], ["Y > c"]]


def test_many_flat_categories_fill_even_grains():
    assert [len(each) for each in grains({f"c{k}": 1 for k in range(1000)}, 10)] == [100] * 10


def test_each_item_is_in_the_grains_of_all_its_categories():
    r = shop(a="A", b="A > B", c="C|A", d=None)
    r.rate_many(["ann"] * 5 + ["bob"], list("abcdea"))
    assert r.describe("taxonomy").rows == [
        {"grain": "A (itself)", "items": 2, "likes": 3},
        {"grain": "(no category)", "items": 2, "likes": 2},
        {"grain": "A > B", "items": 1, "likes": 1},
        {"grain": "C", "items": 1, "likes": 1},
    ]
    assert [row["grain"] for row in r.describe("taxonomy", item="c").rows] == ["A (itself)", "C"]


def test_a_second_category_makes_neighbours():
    r = shop(a="Action|Thriller", b="Crime|Thriller", c="Crime")
    r.rate_many(["ann", "bob", "bob"], list("abc"))
    found = r.recommend("ann", model="taxonomy").items
    assert [each.source for each in found] == ["model", "model"]


@pytest.mark.parametrize(("jazz", "rock"), [("Music > Jazz", "Music > Rock"), ("Jazz", "Rock")])
def test_users_with_the_same_categories_and_no_common_item_are_neighbours(jazz, rock):
    r = shop(j1=jazz, j2=jazz, j3=jazz, r1=rock, r2=rock)
    r.rate_many(["ann", "bob", "bob", "cat", "cat"], ["j1", "j2", "j3", "r1", "r2"], [5] * 5)
    r.rate("bob", "r1", 1)
    found = r.recommend("ann", model="taxonomy", explain=True).items
    assert [(each.item, each.score, each.source) for each in found] == [
        ("j2", 1, "model"),
        ("j3", 1, "model"),
    ]
    assert [each.text for each in found[0].because] == [
        f"liked by neighbours who share a taste for {jazz}"
    ]
    assert [each.item for each in r.recommend_for(["r1"], model="taxonomy").items] == ["r2"]


def test_taxonomy_asks_for_categories_and_starts_once_they_come():
    r = Recommender()
    r.rate_many([*range(100), "ann"], ["a"] * 100 + ["b"])
    with pytest.raises(QueryError, match="needs the items' categories"):
        r.recommend("ann", model="taxonomy")
    for item in "ab":
        r.upsert_item(item, categories="A")
    assert r.recommend("ann", model="taxonomy").items[0].source == "model"
