"""A worker puts back unasked what its store has lost."""

import random
import shutil
import signal
import sqlite3
from contextlib import closing

import pytest

from streamrec import Client
from streamrec.log import append, snapshots
from streamrec.log import settings as log_settings
from streamrec.log.records import Rules, heartbeats
from streamrec.server.run import BackgroundWorker
from streamrec.settings import load_settings
from streamrec.worker import maintenance
from tests.support.processes import finish, start_command
from tests.support.servers import until
from tests.support.site import STREAM
from tests.support.stores import built_from, held, random_shop_event, replayed, snapshot, state

HARMS = {
    "stream deleted": lambda site: site.redis.delete(STREAM),
    "all flushed": lambda site: site.redis.flushall(),
    "tail lost": lambda site: site.server.restart(),
}


def catch_up(*running):
    assert not any(each.worker.freshness.wait(30).stale for each in running)


def settle(*running):
    catch_up(*running)
    until(lambda: not any(each.worker.problems() for each in running))
    catch_up(*running)


def stored(site):
    """What a process that starts now holds, once it finds nothing wrong."""
    until(lambda: not replayed(site.log, site.settings).losses)
    return state(replayed(site.log, site.settings).engine)


@pytest.mark.parametrize("harm", HARMS)
def test_replicas_restore_ratings_catalog_settings_and_forgets_once(site, harm, caplog):
    client = site.client
    client.configure((1, 5))
    client.rate_many(["u", "gone", "back"], ["A", "A", "A"], [1, 2, 3], [10, 20, 30])
    for item in "ABC":
        client.upsert_item(item, title="old")
    client.hide("A")
    client.upsert_user("gone", age=1)
    snapshot(site.log, site.settings)
    site.redis.save()
    with BackgroundWorker(site.settings) as first, BackgroundWorker(site.settings) as second:
        client.configure(event_types={"share": 0.5})
        client.rate("u", "B", 4, timestamp=40)
        client.unrate("u", "A", timestamp=50)
        client.unhide("A")
        client.delete_item("B")
        for user in "gone", "back":
            client.forget(user)
        client.rate("back", "C", 5, timestamp=60)
        client.upsert_user("back", age=2)
        catch_up(first, second)

        HARMS[harm](site)
        # Enough new entries that the counts alone look as they should.
        for _ in range(12):
            client.rate("u", "D", 2, timestamp=70)
        settle(first, second)
        ratings, catalog = stored(site)
        assert (ratings, catalog) == state(first.worker.engine) == state(second.worker.engine)
    assert [row[:2] + row[4:] for row in ratings] == [
        ("back", "C", 60),
        ("u", "A", 50),
        ("u", "B", 40),
        ("u", "D", 70),
    ]
    assert [(event.action, event.id) for event in catalog] == [
        ("upsert", "A"),
        ("upsert", "C"),
        ("upsert", "back"),
    ]
    assert (client.scale(), client.event_types()["share"]) == ((1, 5), 0.5)
    assert caplog.text.count("restored the log") == 1


def test_shards_restore_their_partitions_and_the_record_of_their_number(site):
    with BackgroundWorker(load_settings(**site.store, partitions=2)) as front:
        site.client.rate_many(range(20), range(20), [3] * 20)
        catch_up(front)
        site.redis.flushall()
        settle(front)
    with Client(**site.store) as client:
        assert (client.status().ratings, client.status().problems) == (20, [])


def test_a_lost_tail_costs_only_the_events_of_its_users(site):
    site.client.rate_many(range(500), range(500), [3] * 500)
    site.redis.save()
    site.rate("AB")
    holder = replayed(site.log, site.settings)
    site.server.restart()
    holder.catch_up()
    assert maintenance.restore(site.log, holder) == 2
    assert len(site.afresh()) == 502


def test_a_loss_from_before_the_workers_snapshot_brings_back_no_forgotten_user(site):
    client = site.client
    client.rate_many(["u", "gone", "back"], ["A", "A", "A"], [1, 2, 3])
    client.upsert_item("A", title="old")
    client.hide("B")
    site.redis.save()
    for user in "gone", "back":
        client.forget(user)
    client.rate("back", "B", 4)
    client.delete_item("A")
    client.unhide("B")
    snapshot(site.log, site.settings)
    with BackgroundWorker(site.settings) as running:
        expected = state(running.worker.engine)
        site.server.restart()
        settle(running)
        assert stored(site) == expected == state(running.worker.engine)
    assert ([row[:2] for row in expected[0]], expected[1]) == ([("back", "B"), ("u", "A")], [])


@pytest.mark.parametrize("harm", HARMS)
def test_replicas_that_had_read_different_amounts_agree_in_whichever_order(site, harm):
    """Timestamps tie often here, and new events come between any two steps."""
    for seed in range(3):
        rng, sent = random.Random(seed), []

        def send(count, rng=rng, sent=sent):
            for _ in range(count):
                event = random_shop_event(rng)
                event |= {"timestamp": rng.randint(1, 2)} if "timestamp" in event else {}
                append.submit([site.log], [event])
                sent.append(event)

        site.redis.flushall()
        log_settings.establish(site.log, Rules())
        send(40)
        site.redis.save()
        replicas = []
        for _ in range(3):
            send(30)
            replicas.append(replayed(site.log, site.settings))
        HARMS[harm](site)
        for replica in rng.sample(replicas, 3):
            send(5)
            replica.catch_up()
            send(5)
            maintenance.restore(site.log, replica, site.settings)
        expected = state(built_from(sent))
        assert stored(site) == expected, seed
        for replica in replicas:
            replica.catch_up()
            assert state(replica.engine) == expected, seed


def test_a_replica_that_never_noticed_an_earlier_loss_undoes_nothing(site):
    site.client.rate("gone", "A", 1)
    site.client.upsert_item("A", title="old")
    site.redis.save()
    behind = replayed(site.log, site.settings)
    site.client.forget("gone")
    site.client.upsert_item("A", title="new")
    ahead = replayed(site.log, site.settings)
    site.server.restart()
    site.rate("B")
    for replica in ahead, behind:
        replica.catch_up()
    expected = state(ahead.engine)
    site.redis.flushall()
    for replica in behind, ahead:
        replica.catch_up()
        maintenance.restore(site.log, replica)
    assert stored(site) == expected and [row[0] for row in expected[0]] == ["u"]


def test_a_restore_that_overlaps_a_repeated_forget_does_not_undo_it(site):
    site.client.rate("gone", "A", 1)
    site.redis.save()
    behind = replayed(site.log, site.settings)
    site.client.forget("gone")
    ahead = replayed(site.log, site.settings)
    site.server.restart()
    (read,) = site.rate("B")
    under_way = list(behind.engine.dump())
    ahead.catch_up()
    maintenance.restore(site.log, ahead)
    for batch in under_way:
        append.append_batch([site.log], batch, restored_at=read)
    for replica in ahead, behind:
        replica.catch_up()
        assert [row[0] for row in state(replica.engine)[0]] == ["u"]
    assert [row[0] for row in site.afresh()] == ["u"]


def test_a_replica_takes_a_forget_that_it_missed_between_two_losses(site):
    site.client.rate("back", "A", 1)
    behind, ahead = (replayed(site.log, site.settings) for _ in "ab")
    site.redis.flushall()
    site.rate("A")
    behind.catch_up()
    site.client.forget("back")
    site.rate("B", "back")
    ahead.catch_up()
    site.redis.flushall()
    for replica in ahead, behind:
        replica.catch_up()
        maintenance.restore(site.log, replica)
    assert [row[:2] for row in site.afresh()] == [("back", "B"), ("u", "A")]


def test_a_stale_replica_does_not_bring_back_a_user_who_was_erased(site):
    site.rate("A", "u")
    site.rate("A", "gone")
    stale = replayed(site.log, site.settings)
    with BackgroundWorker(site.settings) as running:
        site.client.forget("gone")
        site.client.compact()
        catch_up(running)
        site.redis.flushall()
        settle(running)
        stale.catch_up()
        maintenance.restore(site.log, stale)
        until(lambda: [row[0] for row in stored(site)[0]] == ["u"])


def test_a_holder_that_missed_entries_meanwhile_leaves_the_choice_to_a_person(site):
    site.rate("A", "gone")
    log_settings.establish(site.log, Rules())
    with BackgroundWorker(site.settings) as running:
        catch_up(running)
        # One transaction stands for a forget and a compaction while the worker was cut off.
        meanwhile = site.redis.pipeline().flushall()
        meanwhile.xadd(STREAM, {"type": "forget", "user": "gone"})
        meanwhile.xadd(STREAM, {"user": "u", "item": "A", "rating": 1})
        meanwhile.xtrim(STREAM, 1, approximate=False).execute()
        until(lambda: any("restart the worker" in each for each in running.worker.problems()))
    assert "could not put back" in running.worker.unsaved
    assert replayed(site.log, site.settings).engine.summary().users == 1


def test_an_earlier_log_that_comes_back_is_not_applied_twice(site):
    site.client.forget("u")
    site.client.upsert_item("A", title="old")
    site.redis.save()
    with BackgroundWorker(site.settings) as running:
        site.rate("A")
        site.client.upsert_item("A", title="new")
        catch_up(running)
        expected = state(running.worker.engine)
        for harm in "all flushed", "tail lost":
            HARMS[harm](site)
            settle(running)
            assert stored(site) == expected == state(running.worker.engine)


def test_lost_snapshots_are_written_again(site):
    site.rate("A")
    site.client.compact()
    with BackgroundWorker(site.settings):
        site.redis.delete(*site.redis.keys("*:blob:*"))
    assert len(site.afresh()) == 1 and len(snapshots.kept(site.log)) == 1


def test_a_deleted_data_directory_is_restored():
    with BackgroundWorker(load_settings(port=0)) as running, Client() as client:
        client.rate("u", "A", 1)
        catch_up(running)
        shutil.move(".streamrec", "elsewhere")
    with Client() as client:
        assert (held(client), client.status().problems) == ({"A": 1}, [])


def test_an_embedded_backup_put_back_under_a_worker_is_a_lost_tail():
    with BackgroundWorker(load_settings(port=0)) as running, Client() as client:
        client.rate("u", "A", 1)
        with closing(sqlite3.connect(client.store)) as live, closing(sqlite3.connect("b")) as copy:
            live.backup(copy)
            client.rate("u", "B", 2)
            catch_up(running)
            copy.backup(live)
        client.rate("u", "C", 3)
    with Client() as client:
        assert (held(client), client.status().problems) == ({"A": 1, "B": 2, "C": 3}, [])


@pytest.mark.parametrize("redis_is", ["empty", "empty and full", "gone"])
def test_a_stopping_worker_restores_the_log_or_fails_and_says_why(site, redis_is, tmp_path):
    site.rate("ABC")
    output = tmp_path / "output"
    words = "worker", f"--redis-url={site.server.url}", "--port=0", "--wait=0"
    worker = start_command(*words, output=output)
    until(lambda: any(beat.position and beat.position.count for beat in heartbeats(site.log)))
    site.server.options = ["--maxmemory", 1] if redis_is == "empty and full" else []
    site.server.kill() if redis_is == "gone" else site.server.restart()
    worker.terminate()
    status = finish(worker)
    if redis_is == "empty":
        assert (status, len(site.afresh())) == (0, 3)
    else:
        assert status not in (0, -signal.SIGKILL)
        assert "3 ratings" in output.read_text().splitlines()[-1]
