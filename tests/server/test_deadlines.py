"""No query holds up a worker: each has a deadline, gives way, and ends when its client goes."""

import json
import logging
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from streamrec import Client
from streamrec.engine import Recommender, turns
from streamrec.engine.statistics import build, rows
from streamrec.errors import DeadlineError, LogError
from streamrec.jit.arrays import chunks
from streamrec.plugin import ItemScores, Model, check_deadline, hookimpl, registry
from streamrec.server import queries, watchdog
from tests.plugin.steering import until
from tests.support.serving import SHOP, listed, post, serving


@pytest.fixture
def slow(monkeypatch):
    """The model `slow`, which runs until `release`, and notes how each of its runs ended."""
    seen = SimpleNamespace(began=[], ended=[], release=threading.Event())

    class Slow(Model):
        name, gives, live = "slow", "score", True
        checks: bool = True
        ahead: float = 0.0

        def fit(self, data):
            seen.began.append(data.size)
            try:
                while not seen.release.wait(0.005):
                    if self.checks:
                        check_deadline(self.ahead)
            except BaseException as error:
                seen.ended.append(type(error).__name__)
                raise
            return ItemScores(data.items.count)

    plugin = SimpleNamespace(streamrec_models=hookimpl(lambda: [Slow]))
    installed = [*registry._installed(), (registry.Origin("slow", "slow", ""), lambda: plugin)]
    monkeypatch.setattr(registry, "_installed", lambda: installed)
    yield seen
    seen.release.set()


def test_a_query_ends_at_the_timeout_and_names_the_remedy(slow):
    with serving(SHOP, port=0, query_timeout=0.3), Client() as client:
        with pytest.raises(DeadlineError, match=r"query_timeout \(0.3 s\).*ask for less"):
            client.recommend("42", model="slow")
        until(lambda: len(slow.ended) == len(slow.began))


def test_work_that_cannot_end_in_time_is_refused_at_once(slow):
    with serving(SHOP, port=0, query_timeout="1h") as http:
        assert http.get("/v1/recommend?user=42&model=slow:ahead=4000").status_code == 504


def test_a_heavy_query_gives_way_to_queries_and_writes_and_is_still_exact(slow):
    with serving(SHOP, port=0, query_timeout="1h") as http, ThreadPoolExecutor(1) as thread:
        expected = listed(http.get("/v1/recommend?user=42"))
        heavy = thread.submit(http.get, "/v1/recommend?user=42&model=slow")
        try:
            until(lambda: slow.began)
            assert listed(http.get("/v1/recommend?user=42")) == expected
            until(lambda: len(slow.began) == 2)
            post(http, [{"type": "forget", "user": "ann"}, {"type": "hide", "item": "lamp"}])
            assert http.get("/v1/history?user=ann").json()["total"] == 0
            assert not heavy.done()
        finally:
            slow.release.set()
        assert slow.ended == ["TurnOver"]
        scores = {each["item"]: each["score"] for each in heavy.result().json()["items"]}
        assert scores == {"lamp": 2, "novel": 2, "teapot": 2, "atlas": 1}


def test_a_configured_pipeline_that_was_slow_gives_way_too(slow, monkeypatch):
    monkeypatch.setattr(queries, "_SLOW_SECONDS", 0)
    url, pipelines = "/v1/recommend?user=42&pipeline=costly", {"costly": {"model": "slow"}}
    slow.release.set()
    with (
        serving(SHOP, port=0, query_timeout="1h", pipelines=pipelines) as http,
        ThreadPoolExecutor(1) as thread,
    ):
        assert listed(http.get(url))
        post(http, [{"user": "ann", "item": "globe", "rating": 5}])
        slow.release.clear()
        runs, costly = len(slow.began), thread.submit(http.get, url + "&fresh=true")
        try:
            until(lambda: len(slow.began) > runs)
            assert listed(http.get("/v1/recommend?user=42"))
            assert not costly.done()
        finally:
            slow.release.set()
        assert listed(costly.result())


# Each attempt makes one of three lists, unless that would be lost or the pauses are used up.
@pytest.mark.parametrize(
    ("memory", "pauses", "attempts"), [("1GB", 5, 3), ("1GB", 1, 2), (0, 5, 1)]
)
def test_a_query_that_pauses_keeps_its_lists_and_answers_alike(
    memory, pauses, attempts, monkeypatch
):
    monkeypatch.setattr(rows, "BLOCK_PAIRS", 1)
    monkeypatch.setattr(rows, "THREADED_BLOCKS", 99)
    monkeypatch.setattr(build.Request, "parts", lambda _, effort: chunks(effort, 0))
    monkeypatch.setattr(queries, "_TURN_SECONDS", -1)
    monkeypatch.setattr(queries, "_LOST_SECONDS", 3600)
    monkeypatch.setattr(queries, "_MAX_PAUSES", pauses)
    asked, answer = [], Recommender.answer
    monkeypatch.setattr(Recommender, "answer", lambda *args: asked.append(args) or answer(*args))
    with serving(SHOP, port=0, memory=memory, max_staleness="1h") as http:
        url = "/v1/recommend?user=ann&similarity=adjusted-cosine&selector=all:negative=true"
        paused = http.get(url)
        assert len(asked) == attempts
        assert listed(paused) == listed(http.get(url + "&fresh=true"))
        assert len(asked) == attempts + 1


def test_a_query_pauses_only_once_it_keeps_about_as_much_work_as_it_loses(monkeypatch):
    clock = iter([0.0, 0.22, 0.4])
    monkeypatch.setattr(queries, "time", SimpleNamespace(monotonic=lambda: next(clock)))
    pause = queries._pause_after(0.01)
    pause(0.2)
    with pytest.raises(queries._Paused):
        pause(0.2)


def test_a_detached_engine_answers_alike():
    engine = Recommender(catalog_only=True, pipelines={"short": {"n": 2, "keep_seen": True}})
    engine.rate_many(list("uuvvvww"), list("ABABCCD"), [5, 4, 5, 2, 5, 4, 5])
    engine.track("u", "D", "view")
    for item in "ABC":
        engine.upsert_item(item, title=item.lower())
    twin = engine.detached()
    for ask in (
        lambda it: it.recommend("w", explain=True),
        lambda it: it.recommend("u", pipeline="short"),
        lambda it: it.predict("u", "C", by="user"),
        lambda it: it.history("u"),
    ):
        assert ask(twin) == ask(engine)


def test_work_for_clients_that_have_gone_is_dropped(slow, monkeypatch):
    monkeypatch.setattr(Recommender, "begin_turn", lambda *_: None)
    # Long enough that the server pauses its reading.
    body = json.dumps({"users": ["42"] * 20_000, "model": "slow"}).encode()
    head = b"POST /v1/recommend_many HTTP/1.1\r\ncontent-type: application/json\r\n"
    with serving(SHOP, port=0, query_timeout="1h") as http:
        address = http.base_url.host, http.base_url.port
        clients = [socket.create_connection(address) for _ in range(5)]
        for client in clients:
            client.sendall(head + b"content-length: %d\r\n\r\n%s" % (len(body), body))
            until(lambda: slow.began)
        for client in reversed(clients):
            client.close()
            http.get("/healthz")
        assert listed(http.get("/v1/trending?n=500"))  # it queues behind them all
        assert slow.ended == ["DeadlineError"] * len(slow.began)


def test_status_answers_and_the_probes_fail_while_a_query_is_stuck(slow, monkeypatch):
    monkeypatch.setattr(watchdog, "_LEAST_GRACE_SECONDS", 0)
    with serving(SHOP, port=0, query_timeout=0.3) as http:
        try:
            assert http.get("/v1/recommend?user=42&model=slow:checks=false").status_code == 504
            assert http.get("/v1/status").json()["ratings"] == 10
            assert "streamrec_ratings 10.0" in http.get("/metrics").text
            until(lambda: http.get("/healthz").status_code == 503)
            assert http.get("/readyz").status_code == 503
            assert "stuck" in http.get("/v1/status").json()["problems"][0]
        finally:
            slow.release.set()
        until(lambda: http.get("/healthz").status_code == 200)


def test_the_probes_fail_while_the_engine_is_stuck_without_a_query(monkeypatch):
    monkeypatch.setattr(watchdog, "_LEAST_GRACE_SECONDS", 0)
    monkeypatch.setattr(watchdog, "_SUMMARY_INTERVAL_SECONDS", 0)
    with serving(SHOP, port=0, query_timeout=0.05) as http, http.worker.engine.paused():
        until(lambda: http.get("/healthz").status_code == 503)


def test_compiling_a_kernel_does_not_count(slow):
    from numba.core.compiler_lock import global_compiler_lock

    with serving(SHOP, port=0, query_timeout=0.3) as http, ThreadPoolExecutor(1) as thread:
        with global_compiler_lock:
            asked = thread.submit(http.get, "/v1/recommend?user=42&model=slow")
            until(lambda: slow.began)
            time.sleep(0.6)
            assert not asked.done()
        assert asked.result().status_code == 504


@pytest.mark.parametrize("option", [f"history={10**30}", 'blend={"popular":1e308}'])
def test_an_absurd_number_is_a_bad_request(option):
    with serving(SHOP, port=0) as http:
        assert http.get(f"/v1/recommend?user=42&{option}").status_code == 400


def test_the_series_of_refused_events_starts_at_zero():
    with serving(port=0) as http:
        assert 'count{route="/v1/events",status="400"} 0.0' in http.get("/metrics").text


def test_bad_requests_cannot_flood_the_log(caplog):
    with serving(port=0) as http, caplog.at_level(logging.WARNING):
        for _ in range(50):
            with socket.create_connection((http.base_url.host, http.base_url.port)) as client:
                client.sendall(b"hello there\r\n\r\n")
                client.recv(1000)
    assert 0 < caplog.text.count("Invalid HTTP request") <= 20


def test_a_paused_redis_holds_up_no_answer_for_long(start_redis):
    redis = start_redis()
    with serving(SHOP, redis_url=redis.url, port=0) as http:
        where = {"redis_url": redis.url, "wait": 1}
        redis.call("CLIENT", "PAUSE", 600_000)
        # Without a limit each of these would wait out Redis's own timeouts, of 10 s and more.
        began = time.monotonic()
        assert http.get("/v1/recommend?user=42&fresh=true&wait=1").json()["stale"]
        assert http.get("/v1/status").json()["problems"]
        with Client(**where, port=http.base_url.port) as named:
            assert named.recommend("42").stale
        with Client(**where) as unnamed, pytest.raises(LogError):
            unnamed.recommend("42")
        assert time.monotonic() - began < 15
        redis.restart()


def test_failing_writes_are_a_problem_until_one_succeeds(start_redis):
    redis, event = start_redis(), {"user": "u", "item": "A", "rating": 1}
    with serving(SHOP, redis_url=redis.url, port=0) as http:
        redis.call("CONFIG", "SET", "maxmemory", 1)
        assert http.post("/v1/events", json=event).status_code == 503
        with Client(redis_url=redis.url) as client:
            status = client.status()
        assert status.worker
        assert any(problem.startswith("writes are failing") for problem in status.problems)
        redis.call("CONFIG", "SET", "maxmemory", 0)
        post(http, [event])
        until(lambda: not http.get("/v1/status").json()["problems"])


def test_short_delays_add_up_to_a_turn(monkeypatch):
    monkeypatch.setattr(turns, "TURN_SECONDS", 3600)
    engine = Recommender()
    check = engine.begin_turn()
    engine.categories()
    engine._lock._note_wait(2000)
    check()
    engine._lock._note_wait(2000)
    with pytest.raises(turns.TurnOver):
        check()
