"""Orders, refunds and impressions through each way that a log is written, moved or restored."""

import random

from streamrec import Client
from streamrec.log import snapshots
from streamrec.log.append import submit
from streamrec.server.run import BackgroundWorker
from streamrec.settings import load_settings
from tests.support.partitioned import logs_in_use, run
from tests.support.servers import until
from tests.support.stores import built_from, entry, replayed, snapshot, state

TYPES = "view", "dwell", "purchase", "purchase", "refund", "impression", "rate", "unrate"


def random_events(seed, count):
    """Few users, items and times, so that many are repeats or ties."""
    rng = random.Random(seed)
    for _ in range(count):
        details = {"order": rng.choice("ab"), "value": rng.randrange(9) / 10, "recommendation": "r"}
        yield {
            "type": rng.choice(TYPES),
            "user": f"u{rng.randrange(6)}",
            "item": f"i{rng.randrange(6)}",
            "timestamp": rng.randrange(1, 40),
            "rating": rng.randint(1, 5),
            "seconds": rng.randrange(400),
            **dict(rng.sample(list(details.items()), rng.randrange(4))),
        }


def test_entries_snapshots_partitions_and_a_backup_all_keep_them(store, client, log, settings):
    events = list(random_events(0, 400))
    log.append([entry(**event) for event in events[:100]])
    submit([log], events[100:200])
    log.trim(snapshot(log, settings).position.entry)
    for start in range(200, 300, 10):
        submit([log], events[start : start + 10])
    client.repartition(3)
    with logs_in_use(store) as logs:
        submit(logs, events[300:])
    client.compact()
    run(store, "export", "backup.jsonl")
    run({"data_dir": "copy"}, "ingest", "backup.jsonl")
    with Client(data_dir="copy") as copy:
        assert state(client) == state(copy) == state(built_from(events))


def test_a_worker_restores_them_and_the_recorded_settings_to_an_emptied_redis(start_redis):
    server, events = start_redis(), list(random_events(1, 200))
    store, expected = {"redis_url": server.url, "port": 0}, state(built_from(events))
    settings = load_settings(**store, expire_after="36500d")
    with BackgroundWorker(settings) as running, Client(**store) as client:
        submit(logs := running.worker.logs, events)
        client.record_weights("for-you", {"trend": 1})
        assert not running.worker.freshness.wait(30).stale
        server.call("FLUSHALL")
        until(lambda: snapshots.kept(logs[0]) and not running.worker.problems())
        fresh = replayed(logs[0], load_settings(**store))
    assert state(fresh.engine) == expected
    assert (fresh.engine.weights(), fresh.rules.expire_after) == (
        {"for-you": {"trend": 1}},
        settings.expire_after,
    )
