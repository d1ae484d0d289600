"""A shop's needs beyond a filter: exploring, baskets, updates, new items, search and audiences."""

import sys
from collections import Counter

import numpy as np
import pytest

from streamrec.catalog import MAX_RECORD_LENGTH, CatalogEvent, Record
from streamrec.engine import Recommender
from streamrec.engine.store import Store
from streamrec.errors import EventError
from streamrec.plugin import ItemScores, Model, Reranker, hookimpl

USERS, ITEMS = 200, 60
NEW = [f"new{k}" for k in range(10)]


class Dearest(Model):
    """Reads the catalog."""

    name = "dearest"
    gives = "score"
    live = True

    def fit(self, data):
        scores = np.zeros(len(data.items))
        for item, record in data.item_catalog.records.items():
            scores[item] = record.attributes.get("price", 0)
        return ItemScores(scores)


class Flat(Reranker):
    """Ignores the scores that it is given."""

    name = "flat"
    replaces_scores = True

    def rerank(self, ranking):
        return [(at, 1.0) for at in range(len(ranking))]


@hookimpl
def streamrec_models():
    return [Dearest]


@hookimpl
def streamrec_rerankers():
    return [Flat]


def shop(order=1, **settings):
    rng, engine = np.random.default_rng(0), Recommender(plugins=[sys.modules[__name__]], **settings)
    users, items = np.nonzero(rng.random((USERS, ITEMS)) < 0.15)
    times = rng.integers(1, 10**6, len(users))
    engine.rate_many(users[::order], items[::order], None, times[::order])
    for k, item in list(enumerate([*range(ITEMS - 10), *NEW]))[::order]:
        aisle = f"Home > Room {k % 3}"
        engine.upsert_item(
            item, title=f"Thing {item}", categories=aisle, brand="AB"[k % 2], price=k
        )
    return engine


def ids(answer):
    return [result.item for result in answer.items]


def test_explore_is_repeatable_and_spreads_its_share_over_new_items():
    engine, other, shown = shop(), shop(order=-1), Counter()
    engine.hide("new0")
    other.hide("new0")
    options = {"explore": 0.2, "filter": "not price == 51"}
    for user in range(USERS):
        found = engine.recommend(user, **options)
        explored = [result.item for result in found.items if result.source == "explore"]
        usual = [item for item in ids(found) if item not in explored]
        assert (len(explored), usual) == (2, ids(engine.recommend(user, 8)))
        assert ids(other.recommend(user, 5, offset=5, **options)) == ids(found)[5:]
        shown.update(explored)
    assert shown.keys() == set(NEW[2:])
    assert min(shown.values()) > 30  # of 50 on average


def test_explored_and_pinned_items_count_towards_a_cap_and_are_explained():
    options = {"explore": 0.5, "pin": {"new1": 2, "typo": 1}, "max_per": {"brand": 3}}
    found = shop().recommend(0, explain=True, fields="brand", filter="price >= 0", **options)
    assert Counter(result.fields["brand"] for result in found.items) == {"A": 3, "B": 3}
    assert (found.items[1].item, found.items[1].because[0].kind) == ("new1", "pin")
    assert "'typo' has neither ratings nor a record" in found.note
    scores = [result.score for result in found.items]
    assert scores == sorted(scores, reverse=True)
    assert [sum(part.weight for part in r.because) for r in found.items] == pytest.approx(scores)


def test_a_boost_outlasts_a_reranker_that_replaces_the_scores():
    options = {"reranker": "flat:window=5", "boost": {"price == 55": 1000, "price > 54": 2}}
    engine = shop()
    engine.rate("someone", "new5", 1, 10**6)
    best, second = engine.recommend(0, 2, explain=True, blend={"popular": 900}, **options).items
    assert (best.item, best.score, second.score) == ("new5", 2000, 1)
    assert sum(part.weight for part in best.because) == pytest.approx(2000)


def test_a_boost_raises_a_score_below_zero():
    engine = Recommender(scale=(-10, 10))
    engine.rate_many(["a", "a"], ["poor", "worse"], [-2, -8])
    engine.upsert_item("worse", sale=True)
    assert ids(engine.recommend("b", model="baseline", boost={"sale": 2})) == ["worse", "poor"]


def test_a_basket_counts_as_the_users_latest_likes():
    engine, twin = shop(), shop()
    before = engine.history(0)
    basket = ["7", "8", before[0].item]
    twin.rate_many([0] * 3, basket, None, [10**6] * 3)
    options = {"similarity": "cosine:shrink=0", "selector": "all", "blend": {}, "n": ITEMS}
    found = engine.recommend(0, items=[*basket, "unknown"], explain=True, **options)
    assert engine.history(0) == before
    assert not {*basket, *(rated.item for rated in before)} & set(ids(found))
    # Stored likes would change the similarities too, so compare each item's weight.
    for stored, on_top in (twin, None), (engine, basket):
        best = stored.recommend(0, items=on_top, explain=True, **options).items[0]
        similar = stored.similar(best.item, ITEMS, similarity="cosine:shrink=0").neighbors
        alike = {each.id: each.similarity for each in similar}
        weights = {part.id: part.weight / alike[part.id] for part in best.because}
        assert [weights[item] for item in basket] == pytest.approx([0.7] * 3)
        assert weights[before[1].item] == pytest.approx(0.7 * 2**-1.25)
    assert engine.recommend("nobody", items=basket).items == engine.recommend_for(basket).items


def test_a_widget_is_a_pipeline_whose_vars_have_defaults():
    widget = {"filter": "low <= price < high", "vars": {"low": 10, "high": 12}, "keep_seen": True}
    engine = shop(pipelines={"band": widget | {"fields": ["price", "categories", "color"]}})
    found = engine.recommend(0, pipeline="band", vars={"high": "11"})
    assert [result.fields for result in found.items] == [
        {"price": 10, "categories": ["Home > Room 1"], "color": None}
    ]
    assert "unknown attribute 'color'" in found.note
    assert len(engine.recommend(0, pipeline="band", filter="").items) == 10
    assert {each.id for each in engine.similar(1, pipeline="band").neighbors} == {"10", "11"}


def test_an_update_changes_only_its_fields():
    engine = Recommender()
    engine.upsert_item("it", title="It", categories="Home", text="Long", stock=5, sale=True)
    engine.update_item("it", stock=0, sale=None, text="")
    assert engine.record("it") == Record("It", ("Home",), "", {"stock": 0})
    engine.update_item("unheard of", sale=None)
    assert engine.record("unheard of") is None
    engine.update_item("it", one="x" * (MAX_RECORD_LENGTH // 2))
    with pytest.raises(EventError, match="record of 'it' longer"):
        engine.update_item("it", two="x" * (MAX_RECORD_LENGTH // 2))
    assert engine.record("it").attributes.keys() == {"stock", "one"}


def test_an_update_keeps_the_neighbour_lists_unless_a_component_reads_the_catalog(monkeypatch):
    engine = shop()
    best = engine.recommend(0, filter="price >= 0").items[0].item
    with monkeypatch.context() as patch:
        patch.setattr(Store, "select", None)
        engine.update_item(best, price=-1)
        assert best not in ids(engine.recommend(0, filter="price >= 0"))
    for price in 100, 200:
        engine.update_item("new0", price=price)
        assert engine.recommend(0, model="dearest").items[0].score == price


@pytest.mark.parametrize("kind", ["hide", "unhide"])
def test_hiding_for_one_country_is_refused(kind):
    with pytest.raises(EventError, match=r"no field 'country'.*`filter`"):
        CatalogEvent.parse({"type": kind, "item": "1", "country": "DE"})
    assert CatalogEvent.parse({"type": kind, "item": "1", "timestamp": 5}).action == kind


def test_catalog_only_lists_nothing_without_a_record():
    engine, usual = shop(catalog_only=True), shop()
    for each in engine, usual:
        each.delete_item("0")
    unlisted = ["0", *map(str, range(ITEMS - 10, ITEMS))]
    for user in 1, 2, "nobody":
        for _ in range(2):
            assert engine.recommend(user, 30) == usual.recommend(user, 30, exclude=unlisted)
    assert engine.similar(1, 99) == usual.similar(1, 99, exclude=unlisted)
    assert engine.trending(candidates=["0", "unknown"], pin={"0": 1}).items == []


def test_an_item_without_history_is_similar_by_its_record():
    engine = shop()
    engine.upsert_item("fresh", categories="Home > Room 1", brand="A", price=5)
    engine.hide("4")
    found = engine.similar("fresh", 12, fields=["price"], filter="price != 10")
    twins = [each for each in found.neighbors if each.similarity == 1]
    assert {each.fields["price"] for each in twins} == {16, 22, 28, 34, 40, 46, 52, 58}
    assert [each.id for each in twins[-2:]] == ["new2", "new8"]  # the popular ones come first
    assert 0 < found.neighbors[-1].similarity < 1
    assert "alike by its categories and attributes" in found.note
    batch = engine.similar_many(["1", "fresh", "unknown", "2"], 3)
    singles = [each.id for id in ("1", "fresh", "2") for each in engine.similar(id, 3).neighbors]
    assert batch["neighbor"].tolist() == singles
    assert engine.similar("1", candidates=NEW).neighbors == []


@pytest.mark.parametrize("selector", ["top-k:k=12", ["top-k:k=30", "budget:total=0.5"]], ids=str)
def test_a_filtered_list_of_neighbours_is_the_same_from_the_cache(selector):
    engine = shop()
    for item in range(20):
        for n, limit in (2, 40), (5, 8), (5, 25), (30, 45):
            options = {"selector": selector, "filter": f"price < {limit}"}
            found = engine.similar(item, n, **options).neighbors
            batch = engine.similar_many([item], n, **options)
            assert [each.id for each in found] == batch["neighbor"].tolist()


def test_a_content_model_as_the_fallback_finds_the_lookalikes():
    pytest.importorskip("streamrec_knowledge")
    engine = shop()
    engine.update_item("7", title="Copper samovar")
    engine.upsert_item("fresh", title="Samovar")
    found = engine.similar("fresh", fallback="content")
    assert ([each.id for each in found.neighbors], "content" in found.note) == (["7"], True)


def test_search_puts_the_best_match_first():
    engine = Recommender()
    titles = ["Tolstoy: a history", "Toyland story", "Toy Story 2", "Story of a Toy", "Toy Story"]
    for item, title in enumerate([*titles, "Am\xe9lie's", "Toy Story 3"]):
        engine.upsert_item(item, title=title, year=1990 + item)
    engine.rate("ann", 3, 5)
    engine.hide(6)
    assert ids(engine.search("  TOY, story")) == ["4", "3", "2", "1", "0"]
    assert ids(engine.search("toy story", 2, offset=1, filter="year < 1993")) == ["1", "0"]
    assert (ids(engine.search("amelies")), ids(engine.search("%"))) == (["5"], [])
    engine.update_item(4, title="Cars")
    engine.delete_item(3)
    assert (ids(engine.search("toy story", 1)), ids(engine.search("cars"))) == (["2"], ["4"])


@pytest.mark.parametrize("choices", [{}, {"by": "user"}, {"model": "baseline"}], ids=str)
def test_an_audience_is_those_for_whom_the_item_scores_highest(monkeypatch, choices):
    monkeypatch.setattr("streamrec.engine.query.audience.USERS_AT_ONCE", 64)
    engine, scored = shop(), []
    for user in map(str, range(USERS)):
        found = engine.recommend(user, candidates=["5"], blend={}, **choices).items
        scored += [(-r.score, user) for r in found if r.source in ("neighbors", "model")]
    found = engine.audience("5", 20, **choices).users
    assert [(-each.score, each.user) for each in found] == sorted(scored)[:20]
    assert len(engine.audience("5", USERS, keep_seen=True, **choices).users) > len(scored)
    assert engine.audience("unknown", **choices).note == "this item has no ratings"


def test_users_come_in_pages():
    engine = shop()
    engine.forget("1")
    first, rest = engine.users(3), engine.users(start_after="100")
    assert (first.users, first.more) == (["0", "10", "100"], True)
    assert (len(rest.users), rest.more) == (USERS - 4, False)
