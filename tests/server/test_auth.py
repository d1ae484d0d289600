"""The second key reads, and can neither write nor make the worker do expensive things."""

import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from queue import SimpleQueue
from types import SimpleNamespace

import pytest

from streamrec import Client
from streamrec.api import wire
from streamrec.engine import Recommender
from streamrec.errors import SettingsError
from streamrec.server import auth, executors
from streamrec.server.run import BackgroundWorker
from streamrec.settings import load_settings
from tests.support.serving import KEYS, SHOP, bearing, listed, serving

pytestmark = pytest.mark.parametrize("store", ["sqlite"], indirect=True)

READER = bearing(KEYS["read_key"])


@pytest.fixture
def http(store):
    with serving(SHOP, **store, **KEYS, wait=5, pipelines={"users": {"by": "user"}}) as opened:
        yield opened


def test_it_reads_but_cannot_write(http, store, log):
    assert listed(http.get("/v1/recommend?user=42&pipeline=users&explain=true", headers=READER))
    assert listed(http.post("/v1/recommend", json={"item": ["kettle"]}, headers=READER))
    assert http.get("/metrics", headers=READER).status_code == 200
    before = log.state().added
    reply = http.post("/v1/events", json={"type": "forget", "user": "ann"}, headers=READER)
    assert (reply.status_code, log.state().added) == (403, before)
    with Client(**store, api_key=KEYS["read_key"]) as client:
        assert len(client.predict_many([42] * 25_000, ["lamp"] * 25_000)) == 25_000


def test_every_route_with_data_needs_a_key(http):
    del http.headers["authorization"]
    paths = http.get("/openapi.json").json()["paths"]
    unguarded = {
        path
        for path, methods in paths.items()
        for method in methods
        if http.request(method, path).status_code != 401
    }
    assert unguarded == {"/healthz", "/readyz"}


def test_expensive_requests_are_for_the_first_key_alone(http):
    many = ["42"] * (wire.READER_ROWS + 1)
    for route, body, status in [
        ("recommend", {"user": 42, "similarity": "pearson"}, 403),
        ("recommend", {"user": 42, "history": 10**6}, 403),
        ("recommend", {"user": 42, "blend": {"popular": 1}}, 403),
        ("recommend", {"user": 42, "reranker": []}, 403),
        ("trending", {"model": "trending:half_life=1"}, 403),
        ("trending", {"n": 1000, "offset": 1}, 403),
        ("similar", {"id": "ann", "by": "user"}, 403),
        ("predict_many", {"users": many, "items": many}, 413),
        ("recommend_many", {"users": many[:11], "n": 1000}, 413),
        ("trending", {"exclude": ["x" * 1000] * 1100}, 413),
    ]:
        replies = (http.post(f"/v1/{route}", json=body, headers=key) for key in (READER, {}))
        assert [reply.status_code for reply in replies] == [status, 200], (route, list(body))
    assert http.get("/v1/describe?model=popular", headers=READER).status_code == 403


def test_it_cannot_wait_longer_than_the_setting(store):
    with serving(**store, **KEYS, wait=0.01) as http:
        assert http.get("/v1/trending?after=99999999999999-0&wait=9999", headers=READER).json()[
            "stale"
        ]


def test_its_requests_under_way_are_limited(http, monkeypatch):
    monkeypatch.setattr(auth, "READER_REQUESTS", 1)
    entered, release = threading.Event(), threading.Event()

    answer = Recommender.answer

    def stuck(engine, request):
        if request.query.name == "categories":
            entered.set()
            release.wait()
        return answer(engine, request)

    monkeypatch.setattr(Recommender, "answer", stuck)
    with ThreadPoolExecutor(1) as thread:
        thread.submit(http.get, "/v1/categories", headers=READER)
        try:
            assert entered.wait(30)
            refused = http.get("/v1/trending", headers=READER)
            assert (refused.status_code, refused.headers["retry-after"]) == (429, "1")
            assert listed(http.get("/v1/trending"))
        finally:
            release.set()
    assert listed(http.get("/v1/trending", headers=READER))


def test_its_expensive_queries_are_followed_by_a_rest(store, monkeypatch):
    rests, ticks = SimpleQueue(), count()
    # By these clocks every query takes a second.
    clocks = SimpleNamespace(monotonic=ticks.__next__, thread_time=ticks.__next__, sleep=rests.put)
    monkeypatch.setattr(executors, "time", clocks)
    with serving(SHOP, **store, **KEYS) as http:
        for n in 10, 500:
            assert listed(http.get(f"/v1/trending?n={n}"))
            assert listed(http.get(f"/v1/trending?n={n}", headers=READER))
            assert rests.get(timeout=30) == pytest.approx(3, abs=0.1)
    assert rests.empty()


@pytest.mark.parametrize("api_key", [None, "same"])
def test_it_is_refused_where_it_would_limit_nobody(store, api_key):
    with pytest.raises(SettingsError, match="set a different api_key"):
        BackgroundWorker(load_settings(**store, api_key=api_key, read_key="same")).start()


def test_it_can_narrow_a_pipelines_restrictions_but_not_lift_them(store):
    pipelines = {
        "home": {"categories": ["Home"], "exclude": ["kettle"]},
        "some": {"candidates": ["lamp", "teapot", "novel"], "exclude_categories": ["Books"]},
        "mixed": {"max_per": {"category": 1}, "candidates": ["atlas", "novel"]},
    }
    with serving(SHOP, **store, **KEYS, pipelines=pipelines) as http:
        for pipeline, given, narrowed, replaced in [
            ("home", {"categories": []}, "lamp teapot", "atlas lamp novel teapot"),
            ("home", {"categories": ["Books", "Home > Kitchen"]}, "teapot", "atlas novel teapot"),
            ("home", {"exclude": ["lamp"]}, "teapot", "kettle teapot"),
            ("some", {"exclude_categories": ["Home > Kitchen"]}, "lamp", "lamp novel"),
            ("some", {"candidates": ["kettle", "lamp"]}, "lamp", "kettle lamp"),
            ("some", {"candidates": ["kettle"]}, "", "kettle"),
            ("mixed", {"max_per": {}}, "novel", "atlas novel"),
            ("mixed", {"max_per": {"category": 2}}, "novel", "atlas novel"),
        ]:
            body = {"user": "new", "pipeline": pipeline} | given
            lists = (listed(http.post("/v1/recommend", json=body, headers=k)) for k in (READER, {}))
            assert [" ".join(sorted(each)) for each in lists] == [narrowed, replaced], given
