"""Partitions on threads of one process, behind the same HTTP app."""

import threading

import pytest

from streamrec.errors import LogError, StreamrecError
from streamrec.log import partitions, snapshots
from streamrec.log.records import heartbeats
from streamrec.server.run import BackgroundWorker
from streamrec.settings import PipelineSpec, load_settings
from streamrec.worker import supervisor
from streamrec.worker.replay import Replay
from streamrec.worker.shard import Partition
from tests.cluster.answers import answers, assert_same
from tests.support.servers import until
from tests.support.serving import BOUGHT, SHOP, TITLES, listed, serving

ASKED = list(BOUGHT), list(TITLES)[:4]
THREE = {"port": 0, "partitions": 3}


def test_partitions_answer_as_one_worker_does_also_after_a_restart(store):
    with serving(SHOP, **store, namespace="one") as http:
        expected = answers(http, *ASKED)
    with serving(SHOP, **store, partitions=3) as http:
        assert_same(answers(http, *ASKED), expected)
    with partitions.opened(load_settings(**store), 3) as logs:
        assert all(snapshots.kept(log) and not heartbeats(log) for log in logs)
    with serving(**store) as http:
        assert_same(answers(http, *ASKED), expected)


def test_only_the_front_announces_an_address():
    with serving(SHOP, **THREE) as http:
        logs = http.worker.logs
        until(lambda: [len(heartbeats(log)) for log in logs] == [2, 1, 1])
        ports = [[beat.port for beat in heartbeats(log) if beat.port] for log in logs]
        assert ports == [[http.base_url.port], [], []]


def test_a_position_has_an_id_for_each_partition():
    with serving(SHOP, **THREE) as http:
        event = {"user": "dee", "item": "atlas", "rating": 5}
        position = http.post("/v1/events", json=event).json()["position"]
        history = http.get("/v1/history", params={"user": "dee", "after": position}).json()
        assert (history["total"], history["stale"]) == (1, False)
        never = {"after": "0-0,99999999999999-0,0-0", "wait": 0.05}
        assert http.get("/v1/trending", params=never).json()["stale"]
        refused = http.get("/v1/trending", params={"after": "1-0"})
        assert refused.status_code == 400
        assert "the log has 3 partitions" in refused.json()["error"]


def test_status_rejections_and_metrics_cover_every_partition():
    with serving(SHOP, **THREE) as http:
        for log in http.worker.logs:
            log.append([[b"item", b"lamp"]])
        status = http.get("/v1/status", params={"fresh": True}).json()
        assert (status["rejected"], status["problems"]) == (3, [])
        assert status["entries"] == sum(log.state().length for log in http.worker.logs)
        assert len(http.get("/v1/rejected").json()["rejections"]) == 3
        until(lambda: "streamrec_rejections_total 3.0" in http.get("/metrics").text)


def test_what_needs_all_ratings_is_refused():
    with serving(SHOP, **THREE) as http:
        refused = http.get("/v1/recommend", params={"user": "ann", "by": "user"})
        assert refused.status_code == 400
        assert "needs all ratings in one place" in refused.json()["error"]
        with pytest.raises(StreamrecError, match="needs all ratings"):
            http.worker.set_pipelines({"near": PipelineSpec(by="user")})
        assert http.worker.pipelines == {}


def test_a_shard_that_fails_is_rebuilt(monkeypatch):
    with serving(SHOP, **THREE) as http:
        expected, advance, failed = answers(http, *ASKED), Replay.advance, []

        def fail_once(replay, *arguments):
            if not failed:
                failed.append(replay)
                raise MemoryError
            return advance(replay, *arguments)

        before = set(http.worker.loops())
        monkeypatch.setattr(Replay, "advance", fail_once)
        until(lambda: set(http.worker.loops()) != before)
        assert_same(answers(http, *ASKED), expected)


def test_a_silent_shard_fails_queries_until_it_speaks(monkeypatch):
    with serving(SHOP, **THREE) as http:
        report, speaks = Partition.report, threading.Event()
        monkeypatch.setattr(supervisor, "_SILENCE_SECONDS", 0.1)
        monkeypatch.setattr(Partition, "report", lambda self: speaks.wait() and report(self))
        try:
            until(http.worker.absences)
            with pytest.raises(LogError, match="does not answer"):
                http.worker.engine.recommend("ann")
            post_while_down = http.post("/v1/events", json=SHOP[-2] | {"user": "dee"})
            assert post_while_down.is_success
        finally:
            # Or a slow machine would count as silence again.
            monkeypatch.setattr(supervisor, "_SILENCE_SECONDS", 60)
            speaks.set()
        assert "teapot" in listed(http.get("/v1/recommend", params={"user": "dee", "fresh": True}))


def test_a_shard_that_cannot_start_ends_the_worker(monkeypatch):
    monkeypatch.setattr(Replay, "load", lambda replay: 1 / 0)
    with (
        pytest.raises(StreamrecError, match=r"partition \d: ZeroDivisionError"),
        BackgroundWorker(load_settings(**THREE)),
    ):
        pass
