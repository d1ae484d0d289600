"""What a shop does over HTTP: sending events, a product page's queries, and watching it all."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict

import numpy as np
import pytest
from prometheus_client.parser import text_string_to_metric_families
from pydantic_core import to_jsonable_python

from streamrec import Client, query
from streamrec.api import requests, wire
from tests.support.serving import SHOP, TITLES, listed, post, serving
from tests.support.stores import entry, snapshot

pytestmark = pytest.mark.parametrize("store", ["sqlite"], indirect=True)


@pytest.fixture
def http(store):
    with serving(SHOP, **store) as opened:
        yield opened


def test_a_query_can_wait_for_the_position_of_an_event(http, log):
    for rating in range(1, 6):
        sent = http.post("/v1/events", json={"user": 7, "item": "lamp", "rating": rating}).json()
        assert sent == {"accepted": 1, "position": str(log.state().last)}
        history = http.get("/v1/history", params={"user": "7", "after": sent["position"]}).json()
        assert ([rated["rating"] for rated in history["ratings"]], history["stale"]) == (
            [rating],
            False,
        )
    never = http.get("/v1/recommend?user=7&after=99999999999999-0&wait=0.02")
    assert never.json()["stale"] and listed(never)


def test_one_bad_event_refuses_its_whole_list(http, log):
    before, good = log.state().added, {"type": "purchase", "user": "new", "item": "lamp"}
    for body, words in [
        ([good, {"user": "new", "item": "atlas", "rating": "five"}], "event 1: rating 'five'"),
        ([good, good | {"type": "purchse"}], "did you mean 'purchase'"),
        ([good, 5], "JSON object"),
        ([], "from 1 to"),
        ([good] * (requests.MAX_EVENTS + 1), "from 1 to"),
    ]:
        reply = http.post("/v1/events", json=body)
        assert reply.status_code == 400 and words in reply.json()["error"]
    assert log.state().added == before


def test_a_hidden_item_is_gone_even_from_reused_lists(http):
    paths = "/v1/recommend?user=42", "/v1/recommend?item=kettle", "/v1/trending"
    assert all("teapot" in listed(http.get(path)) for path in paths)
    assert "teapot" in http.get("/v1/similar?id=kettle").text
    post(http, {"type": "hide", "item": "teapot"})
    for path in *paths, "/v1/similar?id=kettle":
        assert "teapot" not in http.get(path).raise_for_status().text


def test_a_product_page_gets_the_same_by_get_and_post_as_in_python(http):
    engine = http.worker.engine
    for options in [
        {},
        {"categories": "Books"},
        {"categories": ["Books", "Home > Kitchen"], "exclude": ["teapot"]},
        {"exclude_categories": "Home", "explain": True},
        {"candidates": ["atlas", "stranger"]},
        {"n": 1, "offset": 1, "keep_seen": True},
        {"diversity": 0.9},
    ]:
        for route, given, expected in [
            ("recommend", {"user": 42}, engine.recommend(42, **options)),
            ("recommend", {"item": "novel"}, engine.recommend_for(["novel"], **options)),
            (
                "recommend",
                {"item": ["kettle", "lamp"]},
                engine.recommend_for(["kettle", "lamp"], **options),
            ),
            ("trending", {}, engine.trending(**options)),
        ]:
            assert expected.items
            assert http.get(f"/v1/{route}", params=given | options).json() == asdict(expected)
            assert http.post(f"/v1/{route}", json=given | options).json() == asdict(expected)
    assert listed(http.post("/v1/recommend", json={"user": 42, "candidates": []})) == []


def test_answers_that_travel_together_reach_their_own_callers(http):
    users = ["ann", "bob", "", "cy", "42"] * 20
    with ThreadPoolExecutor(10) as threads:
        replies = threads.map(lambda user: http.get(f"/v1/recommend?user={user}").json(), users)
        assert [reply.get("user", "") for reply in replies] == users


def test_the_worker_answers_every_query_as_its_engine_does(http, store):
    worker, engine = Client(**store), http.worker.engine
    assert worker.status().worker
    asked = {
        "recommend": {"user": 42, "candidates": np.array(list(TITLES)), "explain": True},
        "recommend_for": {"items": "kettle", "exclude": {"lamp"}, "categories": {"Home"}},
        "trending": {"n": np.int64(2), "offset": 1},
        "predict": {"user": "42", "item": "lamp", "explain": True, "by": "user"},
        "similar": {"id": "kettle", "exclude": "teapot", "selector": ("all", "top-k:k=5")},
        "history": {"user": "cy"},
        "record": {"id": "lamp"},
        "categories": {},
        "predict_many": {"users": ["ann", 42], "items": ["lamp", "atlas"]},
        "recommend_many": {"users": ["ann", 42, "cy"], "n": 5000, "categories": "Books"},
        "similar_many": {"ids": ["kettle", "atlas"]},
    }
    for name, given in asked.items():
        ours, theirs = (getattr(source, name)(**given) for source in (worker, engine))
        ours, theirs = (to_jsonable_python(x, fallback=np.ndarray.tolist) for x in (ours, theirs))
        assert ours and ours == theirs, name
    assert worker.record("stranger") is None
    worker.close()


def test_openapi_lists_every_option_of_every_query(http):
    paths = http.get("/openapi.json").json()["paths"]
    for kind in query.QUERIES:
        methods, names = paths[f"/v1/{kind.name}"], {*kind.options, *kind.aliases}
        body = methods["post"]["requestBody"]["content"]["application/json"]["schema"]
        assert body["properties"].keys() >= names
        if not kind.batch:
            assert {parameter["name"] for parameter in methods["get"]["parameters"]} >= names


def test_a_batch_carries_reasons_and_notes(http, store):
    with Client(**store) as client:
        ours, theirs = (
            source.recommend_many(["ann", 42], explain=True)["because"].tolist()
            for source in (client, http.worker.engine)
        )
    assert ours and ours == theirs
    plain = http.post("/v1/recommend_many", json={"users": 42}).json()
    assert list(plain["columns"]) == ["user", "item", "score", "source"]
    noted = http.post("/v1/similar_many", json={"ids": ["kettle"], "history": 3}).json()
    assert noted["note"] == "`history` cannot change this answer"


def test_a_pipelines_n_counts_towards_the_limit_of_a_batch(store):
    users = ["42"] * (wire.MAX_ROWS // 10_000 + 1)
    with (
        serving(SHOP, **store, pipelines={"long": {"n": 10_000}}) as http,
        Client(**store) as client,
    ):
        asked = {"users": users, "pipeline": "long"}
        assert http.post("/v1/recommend_many", json=asked).status_code == 413
        each = [found.item for found in client.recommend(42, pipeline="long").items]
        assert client.recommend_many(**asked)["item"].tolist() == each * len(users)


def test_a_batch_of_too_many_rows_is_refused(http):
    users = ["42"] * (wire.MAX_ROWS // 10_000 + 1)
    reply = http.post("/v1/recommend_many", json={"users": users, "n": 10_000})
    assert reply.status_code == 413 and "split it" in reply.json()["error"]


def test_metrics_count_what_happened(http, log, settings):
    def scrape():
        families = text_string_to_metric_families(http.get("/metrics").text)
        return {(s.name, *s.labels.values()): s.value for f in families for s in f.samples}

    before = scrape()
    log.append([entry(user="new", item="lamp", rating=rating) for rating in (4, "five", 5)])
    for path in "/v1/recommend?user=42&fresh=true", "/v1/recommend", "/a", "/b":
        http.get(path)
    now = scrape()
    assert all(name.startswith("streamrec_") for name, *_ in now)
    assert now["streamrec_events_total",] - before["streamrec_events_total",] == 2
    expected = {
        "rejections_total": 1,
        "rejected_events": 1,
        "lag_entries": 0,
        "ready": 1,
        "users": 5,
    }
    assert {name: now[f"streamrec_{name}",] for name in expected} == expected
    assert 0 < now["streamrec_memory_used_bytes",] < now["streamrec_memory_budget_bytes",]
    count = "streamrec_http_request_duration_seconds_count"
    assert now[count, "/v1/recommend", "200"] == now[count, "/v1/recommend", "400"] == 1
    assert now[count, "other", "404"] == 2
    (rejection,) = http.get("/v1/rejected").json()["rejections"]
    assert rejection["fields"]["rating"] == "five"
    assert ("streamrec_snapshot_age_seconds",) not in now
    snapshot(log, settings)
    assert scrape()["streamrec_snapshot_age_seconds",] >= 0
