"""What a worker does when its store goes away, or loses entries."""

import base64
from contextlib import closing

import httpx
import pytest

from streamrec import Client
from streamrec.errors import LogError
from streamrec.log import entries, frames, snapshots
from streamrec.log.position import EntryId
from streamrec.server.run import BackgroundWorker
from streamrec.settings import load_settings
from streamrec.worker import maintenance
from tests.support.servers import until
from tests.support.serving import PLAIN_HTTP
from tests.support.site import DURABLE, STREAM, Site
from tests.support.stores import entry, held, replayed, rows, snapshot, state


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
        until(lambda: httpx.get(f"{running.url}/v1/recommend?user=v", **PLAIN_HTTP).json()["stale"])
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
    assert "is out of memory; raise its maxmemory" in site.client.status().problems[0]
    with BackgroundWorker(site.settings) as running:
        until(lambda: site.client.status().worker and running.worker.problems())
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
