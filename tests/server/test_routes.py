"""The routes, as any HTTP client sees them."""

import json
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection, HTTPResponse
from http.server import BaseHTTPRequestHandler, HTTPServer

import httpx
import pytest

from streamrec import Client
from streamrec.api import wire
from streamrec.client import discovery
from streamrec.engine import Recommender
from streamrec.engine.query.answers import Answers
from streamrec.errors import SettingsError
from streamrec.log.records import Heartbeat
from streamrec.server.run import BackgroundWorker
from streamrec.settings import load_settings
from streamrec.worker import freshness, loop
from tests.support.serving import SHOP, serving
from tests.support.stores import entry

pytestmark = pytest.mark.parametrize("store", ["sqlite"], indirect=True)


@pytest.fixture
def http(store, client):
    client.rate_many([1, 1, 1, 2, 2, 42], list("ABCABA"), [5, 5, 1, 5, 4, 5])
    with serving(**store) as opened:
        yield opened


def test_the_routes_answer_in_the_documented_shapes(http, monkeypatch):
    monkeypatch.setattr(freshness, "_BEHIND_SECONDS", 600)  # a busy machine may stall the loop
    first = http.get("/v1/recommend?user=42&n=1").json()
    assert (first["user"], first["stale"]) == ("42", False)
    assert [(found["item"], found["source"]) for found in first["items"]] == [("B", "neighbors")]
    assert 1 <= http.get("/v1/predict?user=42&item=B").json()["rating"] <= 5
    chained = "similarity=jaccard:shrink=0&selector=all&selector=top-k:k=1"
    (neighbor,) = http.get(f"/v1/similar?id=A&{chained}").json()["neighbors"]
    assert (neighbor["id"], neighbor["support"]) == ("B", 2)
    assert neighbor["similarity"] == pytest.approx(2 / 3)
    counts = {"ratings": 6, "users": 3, "items": 3, "lag": 0, "rejected": 0, "problems": []}
    assert counts.items() <= http.get("/v1/status").json().items()
    many = http.post("/v1/recommend_many", json={"users": [42], "n": 1}).json()
    assert many["columns"]["item"] == ["B"]
    assert (http.get("/healthz").status_code, http.get("/readyz").status_code) == (200, 200)


def test_errors_are_json_with_a_fitting_status(http):
    for path, status, words in [
        ("/v1/recommend", 400, "parameter user is missing"),
        ("/v1/recommend?usr=1", 400, "did you mean 'user'"),
        ("/v1/recommend?user=", 400, "user is empty"),
        ("/v1/recommend?user=1&n=ten", 400, "n must be a whole number"),
        ("/v1/recommend?user=1&n=10001", 400, "from 1 to 10000"),
        ("/v1/recommend?user=1&blend=x", 400, "JSON object"),
        ("/v1/recommend?user=1&blend=[1]", 400, "blend"),
        ("/v1/recommend?user=1&wait=nan", 400, "wait must be a number of seconds"),
        ("/v1/recommend?item=A&items=B", 400, "give item or items, not both"),
        ("/v1/predict?user=1", 400, "parameter item is missing"),
        ("/v1/recommend?user=1&user=2", 400, "neither text nor a whole number"),
        ("/v1/recommend?user=%ff", 400, "not valid UTF-8"),
        ("/v1/recommend?user=1&after=now", 400, "after must be a position"),
        ("/v1/recommend?user=1&diversity=2", 400, "diversity"),
        ("/v1/similar?id=A&explain=true", 400, "unknown parameter 'explain'"),
        ("/v1/similar?id=A&similarity=cosin", 400, "did you mean 'cosine'"),
        ("/v1/predict_many", 405, "method not allowed"),
        ("/v2", 404, "not found"),
    ]:
        response = http.get(path)
        assert (path, response.status_code) == (path, status)
        assert words in response.json()["error"]
    for body in b"{", b"[]", b'{"users": ["\\ud800"]}', b'{"users": [true]}', b"\xff":
        headers = {"content-type": "application/json"}
        assert http.post("/v1/recommend_many", content=body, headers=headers).status_code == 400


def test_a_body_over_the_limit_is_refused_unread(http):
    connection = HTTPConnection(http.base_url.host, http.base_url.port)
    connection.request("POST", "/v1/predict_many", headers={"content-length": 10**10})
    assert connection.getresponse().status == 413
    connection.close()


def test_a_head_over_the_limit_is_refused_in_json(http):
    long = b"x" * 2**16
    for head in b"GET /?%s HTTP/1.1\r\n\r\n" % long, b"GET / HTTP/1.1\r\nunending: " + long:
        with socket.create_connection((http.base_url.host, http.base_url.port), 30) as link:
            link.sendall(head)
            reply = HTTPResponse(link)
            reply.begin()
            assert reply.status == 400 and "64 KiB" in json.load(reply)["error"]


def test_a_probe_may_use_head(http):
    for headers in {}, {"connection": "close"}:
        assert http.head("/healthz", headers=headers).status_code == 200


def test_a_body_of_unknown_length_is_read_up_to_the_limit(store, monkeypatch):
    monkeypatch.setattr(wire, "MAX_BODY_BYTES", 100)
    with serving(**store) as http:
        for padding, status in (80, 200), (100, 413):
            chunks = iter([b'{"users": [42]', b" " * padding, b"}"])
            headers = {"content-type": "application/json; charset=utf-8"}
            reply = http.post("/v1/recommend_many", content=chunks, headers=headers)
            assert reply.status_code == status


def test_other_sites_pages_can_neither_write_nor_start_work(http):
    event = b'{"user": "x", "item": "A", "rating": 1}'
    for headers in (
        {},
        {"content-type": "text/plain"},
        {"content-type": "text/plain; application/json"},
    ):
        assert http.post("/v1/events", content=event, headers=headers).status_code == 415
    assert http.get("/v1/history?user=x&fresh=true").json()["ratings"] == []
    preflight = http.options("/v1/events", headers={"origin": "http://localhost:1"})
    assert "access-control-allow-origin" not in preflight.headers
    for site, status in ("cross-site", 403), ("same-site", 403), ("same-origin", 200):
        assert http.get("/v1/trending", headers={"sec-fetch-site": site}).status_code == status
    assert http.get("/", headers={"sec-fetch-site": "cross-site"}).status_code == 200


def test_a_slow_query_holds_up_neither_the_probes_nor_writes(http, monkeypatch):
    entered, release = threading.Event(), threading.Event()

    def stuck(*_):
        entered.set()
        release.wait()
        raise ZeroDivisionError("a secret")

    # Called with the engine's lock held.
    monkeypatch.setattr(Answers, "recommend", stuck)
    with ThreadPoolExecutor(1) as thread:
        slow = thread.submit(http.get, "/v1/recommend?user=42")
        try:
            assert entered.wait(30)
            assert http.get("/healthz").status_code == http.get("/readyz").status_code == 200
            assert http.post("/v1/events", json={"type": "forget", "user": 1}).status_code == 200
            assert not slow.done()
        finally:
            release.set()
    assert slow.result().status_code == 500
    assert "secret" not in slow.result().json()["error"]


def test_a_fresh_query_sees_what_a_producer_just_sent(http, log):
    for rating in range(1, 6):
        log.append([entry(user="new", item="A", rating=rating)])
        assert http.get("/v1/history?user=new&fresh=true").json()["ratings"][0]["rating"] == rating


def test_only_a_query_that_is_not_fresh_may_reuse_lists(http, client, monkeypatch):
    allowed, answer = [], Recommender.answer

    def recording(engine, request):
        allowed.append(request["max_staleness"] or 0)
        return answer(engine, request)

    monkeypatch.setattr(Recommender, "answer", recording)
    for options in "", "&max_staleness=0.25", "&fresh=true", "&after=0-0":
        http.get(f"/v1/similar?id=A{options}")
    client.similar("A")
    assert allowed == [1, 0.25, 0, 0, 0]


def test_a_worker_that_is_behind_answers_and_says_so(http, store, log, monkeypatch):
    release, advance = threading.Event(), loop.Replay.advance
    stalled = threading.Event()

    def stall(*arguments):
        stalled.set()
        release.wait()
        return advance(*arguments)

    monkeypatch.setattr(loop.Replay, "advance", stall)
    try:
        stalled.wait()
        log.append([entry(user="new", item=item, rating=5) for item in "AB"])
        with Client(**store, wait=0.05) as impatient:
            answer = impatient.recommend("42")
            assert (answer.stale, answer.lag, impatient.status().lag) == (True, 2, 2)
            assert answer.items
        assert http.get("/v1/status").json()["lag"] == 2
    finally:
        release.set()
    assert not http.get("/v1/recommend?user=42&fresh=true").json()["stale"]


def test_before_the_first_catch_up_it_is_healthy_but_not_ready(settings, monkeypatch):
    release = threading.Event()
    monkeypatch.setattr(loop, "compile_kernels", release.wait)
    running = BackgroundWorker(settings)
    running.start()
    try:
        paths = "/healthz", "/readyz", "/v1/predict?user=1&item=A", "/v1/recommend?user=1"
        replies = [httpx.get(running.url + path) for path in paths]
        assert [reply.status_code for reply in replies] == [200, 503, 503, 200]
        assert replies[-1].json()["stale"]
        exact = httpx.get(running.url + "/v1/recommend?user=1&fresh=true&wait=0")
        assert exact.status_code == 503 and "still loading" in exact.text
    finally:
        release.set()
        running.stop()


def test_without_a_key_only_loopback_names_are_served(http):
    for host, status in ("localhost:1", 200), ("[::1]:1", 200), ("127.0.0.1.example", 403):
        assert http.get("/v1/status", headers={"host": host}).status_code == status


def test_without_a_key_it_refuses_to_listen_beyond_loopback(store):
    with pytest.raises(SettingsError, match="set api_key"):
        BackgroundWorker(load_settings(**store, host="0.0.0.0")).start()


def test_a_taken_port_is_explained(store):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        settings = load_settings(**store | {"port": taken.getsockname()[1]})
        with pytest.raises(SettingsError, match="another host or port"):
            BackgroundWorker(settings).start()


def test_a_key_guards_all_but_the_health_routes(store):
    with serving(**store, api_key="s\u00e9same") as http:
        for given in b"", b"Bearer ses", "Basic s\u00e9same".encode(), b"Bearer \xff":
            assert http.get("/v1/status", headers={"authorization": given}).status_code == 401
        assert http.get("/readyz").status_code == 200
        with Client(**store, api_key="s\u00e9same") as client:
            assert client.status().worker
        with Client(**store) as client, pytest.raises(SettingsError, match="api_key"):
            client.status()


def beat(host, port):
    return Heartbeat(worker="w", host=host, port=port, position=None, problems=[])


def test_a_heartbeat_cannot_lead_a_client_off_this_machine(store):
    """Only lists the addresses; nothing is connected to."""
    beats = [beat("elsewhere.invalid", 1), beat("0.0.0.0", 2), beat("127.0.0.1", 3)]
    local = [("127.0.0.1", 2), ("127.0.0.1", 3)]
    assert list(discovery._addresses(beats, load_settings())) == local
    named = load_settings(host="named.invalid")
    assert list(discovery._addresses(beats, named)) == [("named.invalid", 8377), *local]


def test_a_stranger_on_the_port_of_a_dead_worker_gets_no_key_and_no_query(store, log):
    seen = []

    class Stranger(BaseHTTPRequestHandler):
        def do_GET(self):
            seen.append((self.path, self.headers["authorization"]))
            self.wfile.write(b'HTTP/1.0 200 OK\r\n\r\n{"worker": "other", "store": "other"}')

    with HTTPServer(("127.0.0.1", 0), Stranger) as server, Client(**store, api_key="k") as client:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            log.announce("w", beat(*server.server_address).model_dump_json().encode(), 60)
            client.rate("u", "A", 1)
            assert client.history("u")
        finally:
            server.shutdown()
    assert seen == [("/healthz", None)]


def test_a_request_meant_for_another_log_is_refused(http):
    assert http.get("/v1/status", headers={wire.STORE_HEADER: "other"}).status_code == 421


def test_the_overview_names_pipelines_and_users_and_the_dashboard_is_counted_apart(store):
    with serving(SHOP, **store) as http:
        overview = http.get("/v1/overview?n=2", headers={"streamrec-dashboard": "1"}).json()
        assert (overview["users"], "predict" in overview["pipelines"]) == (["42", "ann"], True)
        counted = http.get("/metrics").text
        assert ('route="dashboard"' in counted, 'route="/v1/overview"' in counted) == (True, False)
