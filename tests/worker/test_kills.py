"""SIGKILL at random moments loses nothing and counts nothing twice.

KILLS in the environment sets how often the worker is killed; `make test-faults` uses 100.
"""

import os
import random
import signal
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import numpy as np

from streamrec import Client
from streamrec.errors import LogError
from streamrec.events import Batch
from streamrec.files import write_ratings
from streamrec.log import snapshots
from streamrec.log.partitions import open_log
from streamrec.log.records import heartbeats
from streamrec.settings import load_settings
from tests.support.processes import finish, start_command, start_worker
from tests.support.servers import until
from tests.support.stores import built_from, entry, random_event

KILLS = int(os.environ.get("KILLS", "3"))


def background(client):
    """Enough ratings that writing a snapshot takes long enough to be hit."""
    rng = np.random.default_rng(0)
    columns = rng.integers(1, [3000, 500, 6, 10**9], (60_000, 4)).T
    client.rate_many(*columns)
    return Batch.parse(*columns, now=0)


@contextmanager
def producing(*producers):
    """Run each `producer(stop)` for the length of the block. The list then holds their events."""
    stop, events = threading.Event(), []
    with ThreadPoolExecutor(len(producers)) as pool:
        futures = [pool.submit(producer, stop) for producer in producers]
        try:
            yield events
        finally:
            stop.set()
    for future in futures:
        events += future.result()


def kill_workers(store, log, counts, meanwhile=lambda rng: None):
    rng = random.Random(0)
    for kill in range(KILLS):
        known, blobs = {beat.worker for beat in heartbeats(log)}, set(log.blobs())
        worker = start_worker(store)
        try:
            if kill % 4 != 3:  # or else it is hit while it starts
                until(lambda k=known: any(b.position for b in heartbeats(log) if b.worker not in k))
            time.sleep(rng.uniform(0, 0.3))
            meanwhile(rng)
            if kill % 2 == 0:
                until(lambda blobs=blobs: unfinished(log) - blobs)
        finally:
            status = finish(worker, kill_after=0)
        assert status == -signal.SIGKILL
        counts["worker kills"] += 1
        counts["of them within a snapshot"] += bool(unfinished(log) - blobs)


def unfinished(log):
    return log.blobs().keys() - {snapshot.name for snapshot in snapshots.kept(log)}


def check_against_a_fresh_build(store, first, events):
    fresh = built_from(events)
    fresh.apply(first)
    write_ratings(Path("expected.jsonl"), fresh.dump())
    worker = start_worker(store)
    try:
        with Client(**store) as client:
            until(lambda: client.status().worker)
            for user in sorted({event["user"] for event in events})[:20]:
                assert client.recommend(user) == fresh.recommend(user)
            assert client.status().problems == []
    finally:
        worker.terminate()
        status = finish(worker)
    assert status == 0
    assert run("export", "actual.jsonl", *flags(store)) == 0
    actual, expected = (Path(f"{name}.jsonl").read_text() for name in ("actual", "expected"))
    assert not set(actual.splitlines()) ^ set(expected.splitlines())
    assert len(actual) == len(expected)


def flags(store):
    return [f"--{name.replace('_', '-')}={value}" for name, value in store.items()]


def run(*words, kill_after=120):
    return finish(start_command(*words), kill_after)


def test_with_redis_restarting_too(start_redis):
    server = start_redis("--appendonly", "yes", "--appendfsync", "always")
    store = {"redis_url": server.url, "port": 0}
    counts = Counter()

    def produce(stop):
        rng, events = random.Random(1), []
        while not stop.wait(0.005):
            # Many keys, so that a later edit does not hide a lost event.
            some = [random_event(rng, users=2000, items=300) for _ in range(5)]
            given = [entry(**event) for event in some] + [entry(user="bad", number=len(events))]
            until(lambda given=given: try_to(log.append, given))
            events += some
        return events

    def restart_redis(rng):
        if counts["worker kills"] % 4 == 1:
            server.restart()
            counts["Redis kills"] += 1
            time.sleep(rng.uniform(0, 0.3))

    with closing(open_log(load_settings(**store))) as log, Client(**store) as client:
        first = background(client)
        with producing(produce) as events:
            kill_workers(store, log, counts, restart_redis)
        check_against_a_fresh_build(store, first, events)

        rejected = client.rejected()
        numbers = {int(found.fields["number"]) for found in rejected}
        assert len({found.entry for found in rejected}) == len(rejected)
        assert sorted(numbers) == list(range(0, len(events), 5))[-len(numbers) :]
        assert client.status().rejected >= len(events) // 5
        assert log.state().removed
    print(dict(counts), "events:", len(events))


def try_to(action, *arguments):
    with suppress(LogError):
        return action(*arguments)


def test_with_several_commands_on_the_embedded_log():
    store = {"data_dir": "data", "port": 0}
    counts = Counter()

    def commands(writer):
        """Each writer has users of its own, so the order between writers does not matter."""

        def produce(stop):
            rng, events = random.Random(writer), []
            while not stop.is_set():
                words, some = command(rng, writer, len(events))
                status = run(*words, *flags(store), kill_after=rng.choice([120, rng.random() / 4]))
                if status == -signal.SIGKILL:
                    counts["command kills"] += 1
                    status = run(*words, *flags(store))
                assert status == 0, words
                counts["commands"] += 1
                events += some
            return events

        return produce

    with closing(open_log(load_settings(**store))) as log, Client(**store) as client:
        first = background(client)
        with producing(*map(commands, range(3))) as events:
            kill_workers(store, log, counts)
        check_against_a_fresh_build(store, first, events)
    print(dict(counts), "events:", len(events))


def command(rng, writer, serial):
    """The words of a command, and the events that it sends."""

    def rating():
        user, item = f"writer{writer}-{rng.randrange(30)}", f"i{rng.randrange(20)}"
        when = 1_000_000_000 + rng.randrange(10_000)
        return {"user": user, "item": item, "rating": rng.randint(1, 5), "timestamp": when}

    event, roll = rating(), rng.random()
    where = event["user"], event["item"], f"--timestamp={event['timestamp']}"
    if roll < 0.4:
        return ["rate", *where, event["rating"]], [event]
    if roll < 0.6:
        return ["unrate", *where], [event | {"type": "unrate"}]
    if roll < 0.7:
        return ["forget", event["user"]], [{"type": "forget", "user": event["user"]}]
    if roll < 0.8:
        return ["recommend", event["user"]], []
    if roll < 0.85:
        return ["compact"], []
    events, file = [rating() for _ in range(20)], Path(f"{writer}-{serial}.csv")
    file.write_text(
        "\n".join(",".join(map(str, row)) for row in [event, *map(dict.values, events)])
    )
    return ["ingest", file], events
