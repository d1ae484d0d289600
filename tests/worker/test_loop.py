"""How the loop feeds its engine."""

import random
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from itertools import cycle
from types import SimpleNamespace

import numpy as np
import pytest

from streamrec.engine import Recommender
from streamrec.events import Batch
from streamrec.log import reader
from streamrec.server.run import BackgroundWorker
from streamrec.settings import load_settings
from streamrec.worker import pacing, replay
from streamrec.worker.freshness import Freshness
from tests.support.servers import until
from tests.support.stores import built_from, entry, random_event, replayed, rows

embedded_only = pytest.mark.parametrize("store", ["sqlite"], indirect=True)


def test_a_backlog_at_the_start_is_one_batch(client, log, settings, monkeypatch):
    client.rate_many(np.arange(30_000), np.arange(30_000) % 50)
    log.append([entry(user=user, item="A", rating=1) for user in range(2000)])
    sizes, apply = [], Recommender.apply
    monkeypatch.setattr(Recommender, "apply", lambda e, b: (sizes.append(len(b)), apply(e, b)))
    with BackgroundWorker(settings):
        assert sizes[-1] == 32_000


@pytest.mark.parametrize("events_a_turn", [5, 20])
def test_reading_ahead_skips_and_repeats_nothing(log, settings, monkeypatch, events_a_turn):
    monkeypatch.setattr(reader, "_BACKLOG_ENTRIES", 2)
    monkeypatch.setattr(reader, "_INSPECTION_SECONDS", 60)
    monkeypatch.setattr(replay, "_BULK_EVENTS", events_a_turn)
    threads, scan = set(), log.scan
    monkeypatch.setattr(log, "scan", lambda *a: (threads.add(threading.get_ident()), scan(*a))[1])
    rng = random.Random(0)
    events = [random_event(rng) for _ in range(300)]
    log.append([entry(**event) for event in events])
    done = replayed(log, settings)
    assert threads - {threading.get_ident()}
    assert (done.events, done.position.count) == (300, 300)
    assert rows(done.engine.dump()) == rows(built_from(events).dump())


@pytest.mark.parametrize(("in_bulk", "size"), [(False, 1000), (True, 25_000)])
def test_slices_settle_at_their_time_and_keep_the_order(monkeypatch, in_bulk, size):
    class Engine:
        """Takes 10 microseconds an event, by a clock of its own."""

        now, slices = 0.0, ()

        def apply(self, batch):
            self.now += len(batch) * 1e-5
            self.slices += (batch,)

    engine = Engine()
    monkeypatch.setattr(pacing.time, "perf_counter", lambda: engine.now)
    items = np.arange(10 * size)
    pacing.Pacer(lambda: in_bulk).apply(engine, Batch.parse(items * 0, items, None, None, 0))
    assert max(map(len, engine.slices)) == pytest.approx(size, abs=1) == len(engine.slices[-2])
    assert Batch.join(engine.slices).items.tolist() == [str(item) for item in items]


@pytest.mark.parametrize("waits", [[1], [1, 0]])
def test_slow_queries_leave_the_writer_half_of_the_time(monkeypatch, waits):
    class Engine:
        """As above, but queries come first: always, or every other time."""

        now, applied, queries = 0.0, 0, cycle(waits)

        def write(self, batch):
            self.now += len(batch) * 1e-5
            self.applied += len(batch)

        @contextmanager
        def paused(self):
            self.now += next(self.queries)
            yield SimpleNamespace(apply=self.write)

        def apply(self, batch):
            with self.paused():
                self.write(batch)

    engine, items = Engine(), np.arange(500_000) % 50
    monkeypatch.setattr(pacing.time, "perf_counter", lambda: engine.now)
    pacing.Pacer().apply(engine, Batch.parse(items, items, None, None, 0))
    assert engine.applied == len(items)
    assert 9 <= engine.now <= 12


@embedded_only
def test_slices_are_long_only_while_every_query_waits_for_the_backlog(log):
    freshness = Freshness(log)
    assert not freshness.all_queries_wait()
    with ThreadPoolExecutor(1) as pool, closing(freshness):
        pool.submit(freshness.wait, 60)
        until(freshness.all_queries_wait)
        freshness.current()
        assert not freshness.all_queries_wait()


@embedded_only
def test_an_idle_worker_warms_its_rows(client, settings):
    client.rate_many(*np.random.default_rng(0).integers(1, [200, 50, 6], (5000, 3)).T)
    with BackgroundWorker(settings) as running:
        cold = Recommender().summary().memory_used
        until(lambda: running.worker.engine.summary().memory_used > cold)


def test_an_interrupted_load_can_be_run_again(client):
    columns = np.random.default_rng(0).integers(1, [50, 50, 6, 3], (3000, 4)).T
    client.rate_many(*columns[:, :1700])
    client.rate_many(*columns)
    once = Recommender()
    once.rate_many(*columns)
    assert rows(client.dump()) == rows(once.dump())


@embedded_only
def test_many_light_users_and_one_heavy_one_stay_within_the_budget(client, store):
    with BackgroundWorker(load_settings(**store, memory="8MB")):
        client.rate_many(np.arange(65_000), np.arange(65_000))
        client.rate_many(["bot"] * 100_000, np.arange(100_000), None, np.arange(100_000))
        assert len(client.recommend(500).items) == len(client.similar(500).neighbors) == 10
        status = client.status()
    assert status.ratings == 165_000
    assert status.memory_used <= status.memory == 8_000_000


@embedded_only
def test_a_crash_of_the_loop_is_raised_and_writes_no_snapshot(client, log, settings, monkeypatch):
    def run_out_of_memory(engine, batch):
        raise MemoryError

    with pytest.raises(MemoryError), BackgroundWorker(settings) as running:
        monkeypatch.setattr(Recommender, "apply", run_out_of_memory)
        client.rate("u", "A", 1)
        assert running.ended.wait(30)
    assert (log.blobs(), log.heartbeats()) == ({}, [])
