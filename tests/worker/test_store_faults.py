"""What a worker does when its store goes away, or loses entries."""

import base64
import shutil
import sqlite3
from contextlib import closing

import httpx
import pytest
import redis

from streamrec import Client
from streamrec.errors import LogError
from streamrec.log import entries, frames, snapshots
from streamrec.log.partitions import open_log
from streamrec.log.position import EntryId
from streamrec.server.run import BackgroundWorker
from streamrec.settings import load_settings
from streamrec.worker import maintenance
from tests.support.servers import until
from tests.support.stores import entry, held, replayed, rows, snapshot, state

STREAM = "streamrec:events"
DURABLE = "--appendonly", "yes", "--appendfsync", "always"


class Site:
    """A Redis that a test may harm, and the ways to reach it."""

    def __init__(self, server):
        self.server = server
        self.store = {"redis_url": server.url, "port": 0}
        self.settings = load_settings(**self.store)
        self.log = open_log(self.settings)
        self.client = Client(**self.store)
        self.redis = redis.Redis.from_url(server.url)

    def rate(self, items, user="u"):
        return [self.log.append([entry(user=user, item=item, rating=3)]) for item in items]

    def afresh(self):
        """What a process that starts now holds. It must find nothing wrong."""
        replay = replayed(self.log, self.settings)
        assert not replay.losses
        return rows(replay.engine.dump())

    def close(self):
        for opened in self.client, self.log, self.redis:
            opened.close()


@pytest.fixture
def site(start_redis):
    """Without persistence: a restart goes back to the latest SAVE."""
    with closing(Site(start_redis())) as opened:
        yield opened


def problem_of(client):
    (problem,) = until(lambda: [p for p in client.status().problems if "is behind" not in p])
    return problem


def test_through_an_outage_the_worker_answers_and_says_that_it_is_behind(start_redis):
    with closing(Site(start_redis(*DURABLE))) as site, BackgroundWorker(site.settings) as running:
        site.rate("AB")
        before = site.client.recommend("v")
        site.server.kill()

        with Client(**site.store | {"port": running.port}) as newcomer:
            during = newcomer.recommend("v")
            assert (during.items, during.stale, before.stale) == (before.items, True, False)
            assert "is behind" in newcomer.status().problems[0]
        until(lambda: httpx.get(f"{running.url}/v1/recommend?user=v").json()["stale"])
        assert httpx.get(f"{running.url}/readyz").status_code == 200
        with pytest.raises(LogError, match="unreachable"):
            site.client.rate("u", "C", 3)

        site.server.start()
        site.rate("C")
        assert (sorted(held(site.client)), site.client.status().problems) == (["A", "B", "C"], [])


def test_a_reader_that_was_trimmed_past_recovers_from_a_snapshot(client, log, settings):
    client.rate("u", "A", 1)
    assert held(client) == {"A": 1}
    client.rate("u", "B", 2)
    client.compact()
    assert (held(client), client.status().problems) == ({"A": 1, "B": 2}, [])


def test_a_worker_that_was_trimmed_past_recovers_once_a_snapshot_covers_it(site):
    with BackgroundWorker(site.settings):
        site.rate("A")
        held(site.client)
        elsewhere = replayed(site.log, site.settings)
        # One transaction, so that the worker cannot read B. `elsewhere` stands for one that did.
        both = site.redis.pipeline().xadd(STREAM, {"user": "u", "item": "B", "rating": 3})
        added, _ = both.xtrim(STREAM, 0, approximate=False).execute()
        assert "1 entry after" in problem_of(site.client)
        assert site.client.recommend("v").stale

        elsewhere.engine.rate("u", "B", 3)
        elsewhere.reader.move(EntryId.parse(added), 1)
        assert snapshots.save(site.log, elsewhere.capture())
        until(lambda: not site.client.status().problems)
        assert sorted(held(site.client)) == ["A", "B"]


def test_entries_trimmed_unread_are_counted_until_a_repair_accepts_it(
    client, log, settings, caplog
):
    ids = [log.append([entry(user="u", item=item, rating=3)]) for item in "AB"]
    snapshot(log, settings)
    ids += [log.append([entry(user="u", item=item, rating=3)]) for item in "CDEF"]
    log.trim(ids[5])
    exactly = f"3 entries after {ids[1]} and before {ids[5]}"
    assert exactly in problem_of(client)

    with BackgroundWorker(settings):
        assert exactly in problem_of(client) and exactly in caplog.text
    assert len(snapshots.kept(log)) == 1

    with BackgroundWorker(settings):
        assert client.repair().missing == 3
        assert (sorted(held(client)), client.status().problems) == (["A", "B", "F"], [])
    assert not replayed(log, settings).losses


def test_trimming_or_deleting_what_was_read_is_no_problem(site):
    ids = site.rate("ABC")
    assert len(held(site.client)) == 3
    site.redis.xdel(STREAM, str(ids[2]))
    site.rate("D")
    assert (len(held(site.client)), site.client.status().problems) == (4, [])
    site.redis.xtrim(STREAM, 0, approximate=False)
    site.rate("E")
    assert (len(held(site.client)), site.client.status().problems) == (5, [])


def test_an_entry_deleted_unread_is_reported(site):
    site.rate("A")
    held(site.client)
    site.redis.xdel(STREAM, str(site.rate("BCD")[1]))
    assert "1 entry after" in problem_of(site.client)
    assert sorted(held(site.client)) == ["A", "B", "D"]


@pytest.mark.parametrize("harm", ["stream deleted", "all flushed", "tail lost"])
def test_what_redis_loses_is_held_until_repair_appends_it_again(site, harm):
    client = site.client
    client.configure((1, 5))
    client.rate_many(["u", "gone", "back"], ["A", "A", "A"], [1, 2, 3], [10, 20, 30])
    saved = snapshot(site.log, site.settings)
    site.redis.save()
    with BackgroundWorker(site.settings) as first, BackgroundWorker(site.settings) as second:
        workers = first.worker, second.worker
        client.rate("u", "B", 4, timestamp=40)
        client.unrate("u", "A", timestamp=50)
        client.forget("gone")
        client.forget("back")
        client.rate("back", "C", 5, timestamp=60)
        assert not any(worker.freshness.wait(30).stale for worker in workers)

        if harm == "tail lost":
            site.server.restart()
        else:
            site.redis.delete(STREAM) if harm == "stream deleted" else site.redis.flushall()
        # Enough new entries that the counts alone look as they should.
        for _ in range(7):
            site.log.append([entry(user="u", item="D", rating=2, timestamp=70)])

        said = f"5 entries after {saved.position.entry}" if harm == "tail lost" else "recreated"
        assert all(said in problem for problem in until(lambda: client.status().problems))
        assert held(client) == {"B": 4, "D": 2}
        until(lambda: len(site.log.heartbeats()) == 2)
        assert not any(worker.freshness.wait(30).stale for worker in workers)
        expected = rows(first.worker.engine.dump())
        assert snapshots.kept(site.log) == ([] if harm == "all flushed" else [saved])

        assert client.repair().restored == 2 * len(expected)
        assert [worker.problems() for worker in workers] == [[], []]
        assert site.afresh() == expected == rows(second.worker.engine.dump())
    assert [row[:2] + row[4:] for row in expected] == [
        ("back", "C", 60),
        ("u", "A", 50),
        ("u", "B", 40),
        ("u", "D", 70),
    ]
    assert client.scale() == client.status().scale == (1, 5)


def test_a_worker_with_losses_writes_no_snapshot_and_says_what_stopping_costs(site, caplog):
    with BackgroundWorker(site.settings):
        site.rate("A")
        held(site.client)
        site.redis.flushall()
        site.rate("B")
        assert "streamrec repair" in problem_of(site.client)
    assert snapshots.kept(site.log) == []
    assert "stopping without a repair" in caplog.text


def test_a_snapshot_that_outlives_its_stream_is_not_thrown_away(site):
    site.rate("A")
    snapshot(site.log, site.settings)
    site.redis.delete(STREAM)
    site.rate("B")
    with Client(**site.store) as client:
        assert "recreated" in problem_of(client)
    assert site.client.repair().restored == 2
    assert [row[1] for row in site.afresh()] == ["A", "B"]


def test_a_repair_does_not_undo_a_forget_that_overtakes_it(site):
    site.rate("A", user="u")
    site.rate("A", user="v")
    snapshot(site.log, site.settings)
    holder = replayed(site.log, site.settings)
    site.redis.flushall()
    holder.catch_up()
    site.client.forget("v")
    maintenance.restore(site.log, holder)
    assert [row[0] for row in site.afresh()] == ["u"]


def test_a_repeated_forget_spares_what_the_user_has_sent_since(site):
    for user in "u", "v":
        site.rate("A", user)
    snapshot(site.log, site.settings)
    for user in "u", "v":
        site.client.forget(user)
        site.rate("B", user)
    holder = replayed(site.log, site.settings)
    site.redis.delete(STREAM)
    holder.catch_up()
    site.rate("C", "u")
    site.rate("C", "v")
    site.client.forget("v")
    maintenance.restore(site.log, holder)
    assert [row[:2] for row in rows(site.client.dump())] == [("u", "B"), ("u", "C")]


@pytest.mark.parametrize("harm", ["all flushed", "tail lost"])
def test_a_repair_restores_the_catalog_and_repeats_its_lost_removals(site, harm):
    client = site.client
    for item in "ABC":
        client.upsert_item(item, title="old")
    client.hide("A")
    for user in "gone", "back":
        client.upsert_user(user, age=1)
    site.redis.save()
    with BackgroundWorker(site.settings) as first, BackgroundWorker(site.settings) as second:
        client.configure(event_types={"share": 0.5})
        client.track("u", "A", "share", timestamp=1)
        client.unhide("A")
        client.hide("B")
        client.delete_item("B")
        client.delete_item("C")
        client.upsert_item("C", title="new")
        for user in "gone", "back":
            client.forget(user)
        client.upsert_user("back", age=2)
        assert not any(each.worker.freshness.wait(30).stale for each in (first, second))
        expected = state(first.worker.engine)
        site.server.restart() if harm == "tail lost" else site.redis.flushall()
        until(lambda: len(site.log.heartbeats()) == 2 and first.worker.problems())
        client.repair()
        assert state(first.worker.engine) == state(second.worker.engine) == expected
    assert state(replayed(site.log, site.settings).engine) == expected
    assert [event[:3] for event in expected[1]] == [
        ("hide", "item", "B"),
        ("upsert", "item", "A"),
        ("upsert", "item", "C"),
        ("upsert", "user", "back"),
    ]
    assert client.event_types()["share"] == 0.5


def test_a_repair_undoes_no_change_to_the_catalog_that_overtakes_it(site):
    client = site.client
    for user in "back", "gone again":
        client.forget(user)
    for user in "back", "gone again", "gone":
        client.upsert_user(user, title="old")
    for item in "ABC":
        client.upsert_item(item, title="old")
    client.hide("C")
    holder = replayed(site.log, site.settings)
    site.redis.flushall()
    holder.catch_up()
    client.upsert_item("A", title="new")
    client.delete_item("B")
    client.unhide("C")
    client.upsert_user("back", title="new")
    client.forget("gone")
    client.forget("gone again")
    maintenance.restore(site.log, holder)
    _, catalog = state(replayed(site.log, site.settings).engine)
    assert [(e.id, e.record.title) for e in catalog] == [
        ("A", "new"),
        ("C", "old"),
        ("back", "new"),
    ]


def test_a_deleted_data_directory_can_be_repaired_too():
    settings = load_settings(port=0)
    with BackgroundWorker(settings), Client() as client:
        client.rate("u", "A", 1)
        held(client)
        shutil.move(".streamrec", "elsewhere")
        client.rate("u", "B", 2)
        assert "recreated" in problem_of(client)
        until(lambda: Client().status().worker)
        client.repair()
    with Client() as client:
        assert (held(client), client.status().problems) == ({"A": 1, "B": 2}, [])


def test_restoring_an_embedded_backup_under_a_worker_is_a_lost_tail():
    with BackgroundWorker(load_settings(port=0)), Client() as client:
        client.rate("u", "A", 1)
        with (
            closing(sqlite3.connect(client.store)) as live,
            closing(sqlite3.connect("b")) as backup,
        ):
            live.backup(backup)
            client.rate("u", "B", 2)
            held(client)
            backup.backup(live)
        client.rate("u", "C", 3)
        assert "lost its tail: 1 entry" in problem_of(client)
        until(lambda: Client().status().worker)
        client.repair()
    with Client() as client:
        assert (held(client), client.status().problems) == ({"A": 1, "B": 2, "C": 3}, [])


def test_a_sound_log_needs_no_repair(client, settings):
    client.rate("u", "A", 1)
    with BackgroundWorker(settings):
        assert client.repair() == maintenance.Repair([])


def test_a_full_redis_refuses_writes_clearly_and_loses_nothing(site):
    site.rate("A")
    saved = snapshot(site.log, site.settings)
    site.rate("B")
    site.log.append([entry(user="u", item="C", rating="five")])
    site.redis.config_set("maxmemory", 1)

    with pytest.raises(LogError, match="out of memory; raise its maxmemory"):
        site.client.rate("u", "D", 3)
    assert sorted(held(site.client)) == ["A", "B"]
    assert "is out of memory; raise its maxmemory" in site.log.problems()[0]
    with BackgroundWorker(site.settings) as running:
        assert running.worker.engine.summary().ratings == 2
    assert "out of memory" in running.worker.warnings()[0]
    assert (snapshots.kept(site.log), list(site.log.blobs())) == ([saved], [saved.name])

    site.redis.config_set("maxmemory", 0)
    site.client.rate("u", "D", 3)
    assert (sorted(held(site.client)), len(site.client.rejected())) == (["A", "B", "D"], 1)


def test_an_entry_of_a_later_release_is_not_skipped(client, log, settings):
    later = [entries.PACKED, base64.b64encode(frames.seal(b"?", version=frames.VERSION + 1))]
    with BackgroundWorker(settings) as running:
        log.append(
            [entry(user="u", item="A", rating=1), later, entry(user="u", item="B", rating=1)]
        )
        assert "upgrade" in until(running.worker.problems)[0]
        assert [rated.item for rated in running.worker.engine.history("u")] == ["A"]
    assert snapshots.kept(log)[0].position.count == 1


def test_a_risky_redis_is_warned_of_at_the_start(start_redis, caplog):
    with BackgroundWorker(load_settings(redis_url=start_redis(*DURABLE).url, port=0)):
        assert caplog.text == ""
    risky = start_redis("--maxmemory-policy", "allkeys-lru")
    with BackgroundWorker(load_settings(redis_url=risky.url, port=0)):
        assert "noeviction" in caplog.text and "appendonly yes" in caplog.text
