"""`learn`: no leak from the future, a gain that the engine delivers, and weights that last."""

import random
import re
from dataclasses import replace

import numpy as np
import pytest

from streamrec import Client, Recommender
from streamrec.builtin.signals import SIGNALS
from streamrec.builtin.weights import Weights
from streamrec.errors import NoDataError, QueryError, SettingsError
from streamrec.evaluation import Dataset, Replay, learning, metrics
from streamrec.evaluation.engines import Engines, PipelineChecker
from streamrec.evaluation.jobs import Job, run_job, silent
from streamrec.evaluation.recording import record
from streamrec.events import Batch
from streamrec.plugin import registry
from tests.builtin import shop
from tests.evaluation import spy
from tests.support.serving import serving


@pytest.fixture(autouse=True)
def _few_questions(monkeypatch):
    monkeypatch.setattr(learning, "QUESTIONS", 150)
    monkeypatch.setattr(learning, "FEWEST_QUESTIONS", 100)


def never_twice():
    """Users walk along a chain of items and never come back, against what the defaults expect."""
    rng, places, events = random.Random(0), list(range(0, 120, 3)), []
    for step in range(1500):
        user = rng.randrange(len(places))
        places[user] += 1
        events.append(
            shop.event("purchase", f"u{user}", f"i{places[user] % 120}", shop.START + 600 * step)
        )
    return events


def recorded(data, fold, learned=None):
    return record(data, fold, Engines.of(data, [], {}), "for-you", learned, list(SIGNALS), silent)


def test_changing_the_future_changes_no_earlier_feature_or_answer():
    data = Dataset.of([Batch.of(shop.events())])
    (fold,) = Replay(queries=40).divide(data)
    future = data.times >= data.times[fold.questions.rows[20]]
    items = np.where(future, (data.items + 7) % len(data.all_items), data.items).astype(np.int32)
    changed = replace(
        data, events=replace(data.events, items=replace(data.events.items, codes=items))
    )
    ours, theirs = recorded(data, fold), recorded(changed, fold)

    def same(question):
        found = (each.candidates[question] for each in (ours, theirs))
        is_same_list = np.array_equal(ours.lists[question], theirs.lists[question])
        return is_same_list and all(
            np.array_equal(a, b, equal_nan=True) for a, b in zip(*found, strict=True)
        )

    assert [same(question) for question in range(40)] == [True] * 21 + [False] * 19


def test_the_test_stretch_plays_no_part_in_the_fit():
    events = never_twice()
    changed = events[:-100] + [each._replace(item=f"x{k}") for k, each in enumerate(events[-100:])]
    ours, theirs = (learning.learn(Dataset.of([Batch.of(e)]), "for-you") for e in (events, changed))
    assert ours.weights == theirs.weights
    assert ours.after > theirs.after


def test_the_measured_lists_are_those_that_the_engine_gives():
    data = Dataset.of([Batch.of(shop.events())])
    weights = learning.learn(data, "for-you").weights
    recording = recorded(data, *Replay(queries=40).divide(data), weights)
    assert (
        recording.ranked_by(Weights.parse(weights), range(40)).tolist() == recording.lists.tolist()
    )


def test_better_weights_are_used_until_a_reset():
    engine = shop.engine(never_twice())
    before = engine.recommend("u1", pipeline="for-you")
    assert engine.learn("for-you", dry_run=True).better
    assert engine.recommend("u1", pipeline="for-you") == before
    result = engine.learn("for-you")
    assert result.recorded
    assert 0 < result.gain.low < result.after - result.before < result.gain.high
    assert engine.recommend("u1", pipeline="for-you") != before
    again = engine.learn("for-you")
    assert (again.recorded, again.before) == (False, pytest.approx(result.after))
    engine.learn("for-you", reset=True)
    assert engine.recommend("u1", pipeline="for-you") == before


@pytest.mark.parametrize(
    ("pipeline", "gain", "is_better"),
    [("for-you", 0.01, True), ("for-you", -0.01, False), ("recommend", 0.01, False)],
)
def test_an_unclear_gain_counts_by_its_loss_where_the_ranker_is_on(
    monkeypatch, pipeline, gain, is_better
):
    def unclear(metric, *terms, difference=metrics.difference):
        found = difference(metric, *terms)
        return replace(found, value=gain, low=-1.0) if metric == "ndcg" else found

    monkeypatch.setattr(metrics, "difference", unclear)
    data = Dataset.of([Batch.of(never_twice())])
    assert learning.learn(data, pipeline).better == is_better


def test_the_log_keeps_the_weights_through_a_restart_and_a_repartition():
    with Client(data_dir="data") as client:
        client.append(Batch.of(never_twice()))
        before = shop.scored(client.recommend("u1", pipeline="for-you"))
        assert client.learn("for-you").recorded
        after = shop.scored(client.recommend("u1", pipeline="for-you"))
        client.compact()
        client.repartition(2)
    with Client(data_dir="data") as client:
        assert shop.scored(client.recommend("u1", pipeline="for-you")) == after != before
        client.learn("for-you", reset=True)
        assert shop.scored(client.recommend("u1", pipeline="for-you")) == before


def test_weights_are_learned_and_reset_on_shards_after_maintenance():
    whole = shop.engine(never_twice())
    before = shop.scored(whole.recommend("u1", pipeline="for-you"))
    whole.learn("for-you")
    after = shop.scored(whole.recommend("u1", pipeline="for-you"))
    with Client(data_dir="data") as client:
        client.append(Batch.of(never_twice()))
        client.repartition(2)
        client.compact()
    with serving(data_dir="data", port=0) as http, Client(url=str(http.base_url)) as client:
        assert client.learn("for-you").recorded
        assert client.weights() == whole.weights()
        assert shop.scored(client.recommend("u1", pipeline="for-you")) == after != before
        assert "would drop" in client.learn("for-you", reset=True, dry_run=True).message
        assert client.weights() == whole.weights()
        client.learn("for-you", reset=True)
        assert shop.scored(client.recommend("u1", pipeline="for-you")) == before
    with Client(data_dir="data") as client:
        client.compact()
        client.repartition(1)
        assert client.weights() == {}
        assert shop.scored(client.recommend("u1", pipeline="for-you")) == before


@pytest.mark.parametrize("by_url", [True, False], ids=["url", "store"])
def test_a_client_learns_for_the_workers_pipelines(by_url):
    home = {"similarity": "cosine", "keep_seen": True, "events": ["purchase", "share"]}
    theirs = {"pipelines": {"home": home}, "catalog_only": True, "event_types": {"share": 0.8}}
    ours = {
        "pipelines": {"mine": {}},
        "experiments": {"trial": {"variants": {"mine": 1, "for-you": 1}}},
    }
    same = shop.engine(never_twice(), **theirs)
    with serving(data_dir="data", port=0, **theirs) as http:
        place = {"url": str(http.base_url)} if by_url else {"data_dir": "data"}
        with Client(**place, **ours) as client:
            client.append(Batch.of(never_twice()))
            for item in range(0, 120, 2):
                for each in client, same:
                    each.upsert_item(f"i{item}", title="Listed")
            assert client.learn("home") == same.learn("home")
            with pytest.raises(QueryError, match="unknown pipeline 'mine'"):
                client.learn("mine")


def test_a_client_that_lacks_the_workers_plugin_can_only_reset(monkeypatch):
    installed = registry._installed()
    origin = registry.Origin("spy", "spy", "")
    monkeypatch.setattr(registry, "_installed", lambda: [*installed, (origin, lambda: spy)])
    with (
        serving(data_dir="data", port=0, pipelines={"for-you": {"model": "broken"}}) as http,
        Client(url=str(http.base_url), blocked_plugins="spy") as client,
    ):
        client.track("u", "A", "purchase")
        client.record_weights("for-you", {"a": 1.0})
        with pytest.raises(SettingsError, match=r"worker's.*'broken'.*install"):
            client.learn("for-you")
        client.learn("for-you", reset=True)
        assert client.weights() == {}


@pytest.mark.parametrize("name", ["new-arrivals", "recently-viewed", "latest"])
def test_a_list_in_order_of_time_is_refused(name):
    engine = shop.engine(shop.events(visits=20), pipelines={"latest": {"model": "newest"}})
    with pytest.raises(QueryError, match=f"`{name}` is in order of time"):
        engine.learn(name)
    assert "no learned weights" in engine.learn(name, reset=True).message
    for own in {"model": "popular"}, {"model": "newest", "reranker": "ranker"}:
        engine.set_pipelines({name: own})
        assert engine.learn(name).message.startswith("Too little data")


@pytest.mark.parametrize(
    "keys",
    [
        {"reranker": "diversity:strength=0.9"},
        {"reranker": ["ranker", "diversity:strength=0.9"]},
        {"diversity": 0.9},
    ],
    ids=str,
)
def test_both_figures_are_of_the_whole_chain_as_it_is_served(keys):
    data, pipelines = Dataset.of([Batch.of(never_twice())]), {"home": {"keep_seen": True, **keys}}
    result = learning.learn(data, "home", pipelines=pipelines)
    (fold,) = Replay(test_share=learning.REPLAYED_SHARE, queries=learning.QUESTIONS).divide(data)

    def served(weights):
        engines = replace(Engines.of(data, [], {"pipelines": pipelines}), weights=weights)
        pipeline = PipelineChecker(engines).check("home", {"pipeline": "home"}, ["recommend"])
        lists = run_job(Job(data, fold, engines, pipeline, 10)).lists
        terms = metrics.ranking_terms(lists, fold.questions.offsets, fold.questions.liked)
        return terms["ndcg"][result.fit_questions :].mean()

    assert result.before == pytest.approx(served({}))
    assert result.after == pytest.approx(served({"home": result.weights}))


def test_repeats_that_the_pipeline_never_lists_are_named_as_the_cause():
    purchases = never_twice()
    views = [shop.event("view", each.user, each.item, each.time - 60) for each in purchases]
    message = shop.engine(purchases + views).learn(target="purchase").message
    assert re.search("150 .* repeats.*`for-you`.*`exclude_seen`", message)


def test_an_empty_log_is_said_to_be_empty():
    with pytest.raises(NoDataError, match="no events to learn from"):
        Recommender().learn()
    with Client(data_dir="data") as client, pytest.raises(NoDataError, match="data"):
        client.learn()


def test_too_little_data_is_said_and_a_wrong_name_refused():
    engine = shop.engine(shop.events(visits=20))
    result = engine.learn()
    assert result.message.startswith("Too little data")
    assert not result.recorded
    with pytest.raises(QueryError, match="for-you"):
        engine.learn("for_you")
