"""The catalog, and the queries of a product page."""

import numpy as np
import pytest

from streamrec import Recommender
from streamrec.catalog import CatalogEvent, Record
from streamrec.errors import EventError, QueryError

PIPELINES = [
    {},
    {"by": "user"},
    {"combiner": "baseline"},
    {"combiner": "sum"},
    {"model": "popular"},
]


@pytest.fixture
def shop():
    """Users of four tastes; item k is of taste k % 4, and 59 has no ratings."""
    rng, recommender = np.random.default_rng(0), Recommender()
    users, items = np.divmod(np.arange(80 * 59), 59)
    fits = users % 4 == items % 4
    rated = rng.random(len(users)) < np.where(fits, 0.5, 0.03)
    stars = np.where(fits, rng.integers(4, 6, len(users)), rng.integers(1, 4, len(users)))
    recommender.rate_many(
        users[rated], items[rated], stars[rated], rng.integers(0, 10**7, rated.sum())
    )
    for item in range(60):
        categories = [f"Taste {item % 4} > Shelf {item % 8}", *["Rare"] * (item > 55)]
        recommender.upsert_item(item, title=f"Thing {item}", categories=categories, price=item)
    return recommender


def listed(answer):
    return [found.item for found in answer.items]


def test_records_are_replaced_whole_and_deleted(shop):
    assert shop.record(57) == Record("Thing 57", ("Taste 1 > Shelf 1", "Rare"), "", {"price": 57})
    shop.upsert_item(57, categories="New|A>B", type="gadget")
    assert shop.record(57) == Record("", ("New", "A > B"), "", {"type": "gadget"})
    assert (shop.categories()["Rare"], shop.categories()["A"]) == (3, 1)
    shop.delete_item(57)
    assert shop.record(57) is None
    assert "New" not in shop.categories()
    with pytest.raises(EventError, match="at most 100000 characters"):
        shop.upsert_item(1, text="x" * 100_001)


def test_forget_removes_the_users_record(shop):
    shop.upsert_user(3, age=30)
    shop.forget(3)
    assert shop.record(3, of="user") is None
    assert all(event.subject == "item" for event in shop.dump_catalog())


def test_a_catalog_dump_restores_it(shop):
    shop.hide(4)
    fresh = Recommender()
    fresh.apply_catalog([CatalogEvent.parse(event.fields()) for event in shop.dump_catalog()])
    for batch in shop.dump():
        fresh.apply(batch)
    assert fresh.recommend(0, 60) == shop.recommend(0, 60)


def test_results_carry_titles(shop):
    assert all(found.title == f"Thing {found.item}" for found in shop.recommend(0).items)
    assert all(found.title == f"Thing {found.id}" for found in shop.similar(0).neighbors)
    assert shop.predict(0, 1).title == "Thing 1"


@pytest.mark.parametrize("pipeline", PIPELINES)
def test_a_hidden_item_is_gone_at_once(shop, pipeline):
    before = shop.recommend(0, max_staleness=99, **pipeline)
    best = before.items[0].item
    shop.similar(0, 99, max_staleness=99)
    shop.hide(best)
    assert best not in listed(shop.recommend(0, 99, max_staleness=99, **pipeline))
    assert best not in listed(shop.recommend(0, candidates=[best], **pipeline))
    assert best not in listed(shop.recommend("stranger", 99)) + listed(shop.trending(99))
    assert best not in [found.id for found in shop.similar(0, 99, max_staleness=99).neighbors]
    assert best not in shop.similar_many([0, 4, 8])["neighbor"]
    shop.unhide(best)
    assert shop.recommend(0, max_staleness=99, **pipeline) == before


@pytest.mark.parametrize("pipeline", PIPELINES)
def test_filters_come_before_the_cut_and_keep_the_order(shop, pipeline):
    pipeline = pipeline | ({} if "model" in pipeline else {"selector": "top-k:k=3"})
    whole = listed(shop.recommend(0, 99, **pipeline))
    seen = {rated.item for rated in shop.history(0)}

    other_taste = shop.recommend(0, 8, categories="Taste 1", **pipeline)
    assert len(other_taste.items) == 8
    assert all(int(item) % 4 == 1 for item in listed(other_taste))
    scores = [found.score for found in other_taste.items]
    assert scores == sorted(scores, reverse=True)

    rare = listed(shop.recommend(0, categories=["Rare"], exclude_categories="Taste 2", **pipeline))
    assert set(rare) == {"56", "57", "59"} - seen
    assert listed(shop.recommend(0, 2, exclude=whole[:1], **pipeline)) == whole[1:3]
    candidates = ["unheard of", whole[2], whole[0], min(seen)]
    ranked = listed(shop.recommend(0, candidates=candidates, **pipeline))
    assert ranked == [whole[0], whole[2], "unheard of"]
    assert seen & set(listed(shop.recommend(0, 99, keep_seen=True, **pipeline)))


@pytest.mark.parametrize("diversity", [0, 0.5])
def test_pages_make_up_the_whole_list(shop, diversity):
    pages = [shop.recommend(0, 7, offset=start, diversity=diversity).items for start in (0, 7, 14)]
    assert [found for page in pages for found in page] == shop.recommend(
        0, 21, diversity=diversity
    ).items
    assert shop.similar(0, 3, offset=2).neighbors == shop.similar(0, 5).neighbors[2:]


def test_diversity_brings_in_other_tastes(shop):
    def tastes(answer):
        return {int(item) % 4 for item in listed(answer)}

    assert tastes(shop.recommend(0, 4)) == {0}
    varied = shop.recommend(0, 4, diversity=1)
    assert len(tastes(varied)) > 1
    assert varied.items[0] == shop.recommend(0).items[0]


def test_a_guest_gets_what_goes_with_their_items(shop):
    answer = shop.recommend_for([2, 6, "unheard of"], 5)
    assert answer.user is None
    assert {int(item) % 4 for item in listed(answer)} == {2}
    assert not {"2", "6"} & set(listed(answer))
    assert "none of these items" in shop.recommend_for(["unheard of"]).note
    with pytest.raises(QueryError, match="a guest has no neighbouring users"):
        shop.recommend_for([2], by="user")


def test_trending_overall_and_per_category(shop):
    shop.rate_many([f"new{k}" for k in range(30)], [13] * 20 + [2] * 10, [5] * 30, [10**7] * 30)
    assert listed(shop.trending(2)) == ["13", "2"]
    assert listed(shop.trending(1, categories="Taste 2")) == ["2"]
    assert "did you mean 'Rare'" in shop.trending(categories="rare").note


def test_similar_filters_before_it_selects(shop):
    found = shop.similar(0, categories="Taste 1", selector="top-k:k=2").neighbors
    assert [int(neighbor.id) % 4 for neighbor in found] == [1, 1]


@pytest.mark.parametrize(
    "options", [*PIPELINES, {"diversity": 0.7}, {"combiner": "sum", "categories": "Rare"}]
)
@pytest.mark.parametrize("user", [0, "stranger"])
def test_the_parts_of_an_explanation_add_up(shop, user, options):
    explained = shop.recommend(user, explain=True, **options)
    assert listed(explained) == listed(shop.recommend(user, **options))
    seen = {rated.item for rated in shop.history(user)}
    for found in explained.items:
        assert sum(reason.weight for reason in found.because) == pytest.approx(
            found.score, abs=1e-8
        )
        assert {reason.id for reason in found.because if reason.kind == "rating"} <= seen
        assert "diversity" in options or "diversity" not in {r.kind for r in found.because}


def test_an_explanation_names_each_ratings_part():
    recommender = Recommender(scale=(1, 5))
    recommender.rate_many(list("aabbcc") + ["me"] * 2, list("AXAXBXAB"), [5] * 6 + [5, 3], [0] * 8)
    textbook = {"similarity": "jaccard:shrink=0", "selector": "all"}
    found = recommender.predict("me", "X", explain=True, combiner="weighted-average", **textbook)
    # Jaccard is 2/4 for A and 1/4 for B.
    parts = [(reason.id, reason.weight) for reason in found.because]
    assert parts == [("A", pytest.approx(5 * 2 / 3)), ("B", pytest.approx(3 / 3))]
    assert found.because[0].text == "gave A a 5"


@pytest.mark.parametrize(
    "choices", [{}, {"by": "user"}, {"combiner": "mean-centered"}, {"model": "baseline"}]
)
def test_a_prediction_is_explained_down_to_its_clipping(shop, choices):
    for user, item in [(0, 4), (1, 4), (2, 6), ("stranger", 4), (0, "nothing")]:
        found = shop.predict(user, item, explain=True, **choices)
        assert sum(reason.weight for reason in found.because) == pytest.approx(
            found.rating, abs=1e-8
        )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"categorys": "A"}, "did you mean 'categories'"),
        ({"diversity": 2}, "diversity"),
        ({"offset": -1}, "offset"),
        ({"exclude": [None]}, "item is missing"),
    ],
)
def test_a_bad_filter_is_refused(shop, options, message):
    with pytest.raises(QueryError, match=message):
        shop.recommend(0, **options)
