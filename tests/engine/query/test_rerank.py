"""Rerankers: what they are given, that pages agree, and that explanations add up."""

import sys
from collections import Counter

import numpy as np
import pytest

from streamrec import Recommender
from streamrec.plugin import Cause, Reranker, hookimpl

ITEMS = 500


class Backwards(Reranker):
    name = "backwards"

    def rerank(self, ranking):
        return [(k, -ranking.scores[k]) for k in reversed(range(len(ranking)))]


class Capped(Reranker):
    """Keeps two items of each category."""

    name = "capped"

    def rerank(self, ranking):
        records = ranking.data.item_catalog.records
        counts = Counter(records[item].categories for item in ranking.above)
        for k, item in enumerate(ranking.items):
            counts[records[item].categories] += 1
            if counts[records[item].categories] <= 2:
                yield k, ranking.scores[k]


class First(Reranker):
    """Puts one item first, however low it was."""

    name = "first"
    item: str

    def extra_items(self, ranking):
        return np.array([ranking.data.items.ids.index(self.item)] * 2)

    def rerank(self, ranking):
        is_other = ranking.items != self.extra_items(ranking)[0]
        for k in np.argsort(is_other, kind="stable"):
            yield k, np.nan_to_num(ranking.scores[k])


class Linear(Reranker):
    """Scores by the neighbours and by popularity."""

    name = "linear"

    def consults(self):
        return ("popular",)

    def terms(self, ranking):
        columns, nothing = ranking.sources, np.zeros(len(ranking))
        return np.nan_to_num([0.01 * columns.get("neighbors", nothing), 2 * columns["popular"]])

    def rerank(self, ranking):
        scores = self.terms(ranking).sum(axis=0)
        return [(k, scores[k]) for k in np.argsort(-scores, kind="stable")]

    def explain(self, ranking, index, labels):
        return map(Cause, self.terms(ranking)[:, index], ("neighbours", "popularity"))


@hookimpl
def streamrec_rerankers():
    return [Backwards, Capped, First, Linear]


@pytest.fixture(scope="module")
def engine():
    rng = np.random.default_rng(0)
    pipelines = {"varied": {"reranker": "diversity:strength=0.7"}}
    engine = Recommender(plugins=[sys.modules[__name__]], pipelines=pipelines)
    users, items = rng.integers(0, 200, 5000), (ITEMS * rng.random(5000) ** 2).astype(int)
    engine.rate_many(users, items, rng.integers(1, 6, 5000), rng.integers(0, 10**6, 5000))
    for item in range(ITEMS):
        engine.upsert_item(item, categories=f"Aisle {item // 25}")
    engine.upsert_item("new", categories="New")
    return engine


def listed(answer):
    return [found.item for found in answer.items]


OPTIONS = [
    {"diversity": 1},
    {"diversity": 0.3, "exclude_categories": "Aisle 0", "blend": {}},
    {"reranker": "backwards:window=7"},
    {"reranker": "capped:window=10"},
    {"reranker": "first:item=499,window=30"},
    {"reranker": "linear:window=50"},
    {"reranker": ["linear:window=9", "capped:window=33", "first:item=new"], "diversity": 0.5},
]


@pytest.mark.parametrize("options", OPTIONS)
@pytest.mark.parametrize("user", [0, "unknown"])
def test_pages_agree(engine, user, options):
    whole = engine.recommend(user, 300, **options).items
    pages = [engine.recommend(user, 20, offset=at, **options).items for at in range(0, 300, 20)]
    assert [found for page in pages for found in page] == whole
    assert len({found.item for found in whole}) == len(whole) >= 40


@pytest.mark.parametrize("options", OPTIONS)
@pytest.mark.parametrize("user", [0, "unknown"])
def test_explanations_add_up(engine, user, options):
    explained = engine.recommend(user, 12, offset=1, explain=True, **options)
    assert listed(explained) == listed(engine.recommend(user, 12, offset=1, **options))
    for found in explained.items:
        assert sum(each.weight for each in found.because) == pytest.approx(found.score, abs=1e-8)


def test_diversity_is_short_for_the_reranker(engine):
    expected = engine.recommend(0, diversity=0.7)
    assert engine.recommend(0, reranker="diversity:strength=0.7") == expected != engine.recommend(0)
    assert engine.recommend(0, pipeline="varied").items == expected.items
    assert engine.recommend_many([0], pipeline="varied")["item"].tolist() == listed(expected)


@pytest.mark.parametrize("diversity", [0.4, 1])
def test_a_diverse_list_is_sorted_and_loses_no_item(engine, diversity):
    diverse = engine.recommend(0, ITEMS, diversity=diversity)
    scores = [found.score for found in diverse.items]
    assert scores == sorted(scores, reverse=True)
    assert sorted(listed(diverse)) == sorted(listed(engine.recommend(0, ITEMS)))


def test_diversity_by_hand():
    shop = Recommender()
    shop.rate_many(range(12), list("AAAAABBBBCCC"), [5] * 12)
    for item, categories in {"A": "x", "B": "x|y", "C": "z"}.items():
        shop.upsert_item(item, categories=categories)
    found = shop.recommend("new", model="popular", diversity=0.8).items
    assert [(each.item, each.score) for each in found] == [("A", 5), ("C", 3), ("B", 2.4)]


def test_a_list_stays_full_when_items_are_dropped(engine):
    counts, expected = Counter(), []
    for item in listed(engine.recommend(0, 2 * ITEMS)):
        counts[categories := engine.record(item).categories] += 1
        expected += [item] * (counts[categories] <= 2)
    assert listed(engine.recommend(0, 35, reranker="capped:window=5")) == expected[:35]


def test_the_fallbacks_items_are_reranked(engine):
    assert listed(engine.recommend("unknown", 5, reranker="backwards:window=5")) == list(
        reversed(listed(engine.recommend("unknown", 5)))
    )
    options = {"candidates": ["new", *listed(engine.recommend(0, 1)), "unheard of"], "blend": {}}
    sources = [each.source for each in engine.recommend(0, reranker="backwards", **options).items]
    assert sources == ["trending", "neighbors", "unknown"]


def test_an_added_item_keeps_its_score_and_obeys_the_filters(engine):
    plain = engine.recommend(0, 100, explain=True).items
    low, seen = plain[-1], engine.history(0)[0].item
    spec = f"first:item={low.item},window=5"
    first = engine.recommend(0, 3, reranker=spec, explain=True).items[0]
    assert (first.item, first.score, first.source) == (low.item, low.score, "first")
    assert [each.text for each in first.because] == [each.text for each in low.because]
    assert low.item not in listed(engine.recommend(0, reranker=spec, exclude=[low.item]))
    assert seen not in listed(engine.recommend(0, reranker=f"first:item={seen}"))


def test_a_consulted_model_gives_candidates_and_a_column(engine):
    popular = engine.recommend(0, 1, model="popular").items[0]
    assert listed(engine.recommend(0, 1, blend={})) != [popular.item]
    (best,) = engine.recommend(0, 1, reranker="linear:window=1", blend={}, explain=True).items
    assert (best.item, best.source) == (popular.item, "popular")
    assert (best.because[0].text, best.because[0].weight) == ("popularity", 2 * popular.score)
    assert {each.kind for each in best.because} == {"linear"}
