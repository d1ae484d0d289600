"""Snapshots, trimming and compaction."""

import base64
import random
from dataclasses import replace
from pathlib import Path

import pytest
import redis

from streamrec import Client
from streamrec.engine import dump
from streamrec.errors import LogError
from streamrec.log import entries, frames, snapshots
from streamrec.log import settings as log_settings
from streamrec.log.position import START
from streamrec.log.protocol import Change, NewerFormatError
from streamrec.log.records import Rules
from streamrec.log.snapshots import trim
from streamrec.server.run import BackgroundWorker
from streamrec.worker import snapshotter
from streamrec.worker.replay import Replay
from tests.log.test_decode import mutated
from tests.support.servers import until
from tests.support.stores import (
    built_from,
    eager,
    entry,
    held,
    random_event,
    random_shop_event,
    replayed,
    rewrite,
    rows,
    snapshot,
    state,
)


@pytest.fixture
def history(log, settings):
    """Three rounds of 100 events, with a snapshot after the first and the second."""
    rng = random.Random(2)
    events = [random_event(rng) for _ in range(300)]
    for start in 0, 100, 200:
        if start:
            snapshot(log, settings)
        log.append([entry(**event) for event in events[start : start + 100]])
    return rows(built_from(events).dump())


def test_a_start_loads_the_newest_snapshot_and_replays_the_rest(log, settings, history):
    log.trim(snapshots.kept(log)[0].position.entry)
    replay = replayed(log, settings)
    assert (replay.origin.position.count, replay.position.count) == (200, 300)
    assert (rows(replay.engine.dump()), bool(replay.losses)) == (history, False)


@pytest.mark.parametrize("store", ["sqlite"], indirect=True)
@pytest.mark.parametrize("seed", range(5))
def test_a_snapshot_is_of_its_position_whatever_is_folded_meanwhile(
    log, settings, monkeypatch, seed
):
    monkeypatch.setattr(dump, "_EVENTS_PER_BATCH", 20)
    rng = random.Random(seed)

    def send(count):
        for event in (random_shop_event(rng) for _ in range(count)):
            undated = {name: value for name, value in event.items() if name != "timestamp"}
            log.append([entry(**rng.choice([event, undated]))])

    def amid_events(batches):
        for batch in batches:
            yield batch
            send(2)
            log.append([entry(user=f"new{rng.random()}", item="new", rating=1)])
            replay.catch_up()

    log_settings.establish(log, Rules())
    send(150)
    replay = replayed(log, settings)
    then, capture = rows(replay.engine.dump()), replay.capture()
    log.append([entry(type="forget", user=then[0][0])])
    replay.catch_up()
    assert snapshots.save(log, replace(capture, ratings=amid_events(capture.ratings)))
    with pytest.raises(RuntimeError, match="read once"):
        snapshots.save(log, capture)

    restored = Replay(log, settings)
    restored.load()
    assert rows(restored.engine.dump()) == then != rows(replay.engine.dump())
    restored.catch_up()
    assert state(restored.engine) == state(replay.engine)


def test_a_snapshot_keeps_the_scale_and_ratings_from_before_it(client, log, settings):
    client.rate("u", "A", 9)
    client.configure((1, 5))
    log.trim(snapshot(log, settings).position.entry)
    log.append([entry(user="u", item="B", rating=9)])
    assert (held(client), client.status().scale) == ({"A": 9}, (1, 5))


@pytest.mark.parametrize(
    "damage",
    [
        lambda chunks: [],
        lambda chunks: chunks[:-1],
        lambda chunks: chunks[::-1],
        lambda chunks: [chunks[0], chunks[1][:-1]],
        lambda chunks: [chunks[0], chunks[0]],
    ],
)
def test_a_damaged_snapshot_falls_back_and_is_the_one_replaced(log, settings, history, damage):
    newest, older = snapshots.kept(log)
    trim(log, retention=0)
    rewrite(log, newest.name, damage)
    with BackgroundWorker(settings) as running:
        assert (rows(running.worker.engine.dump()), running.worker.problems()) == (history, [])
    assert [each.position.count for each in snapshots.kept(log)] == [300, 100]
    assert log.blobs().keys() == {older.name, snapshots.kept(log)[0].name}


@pytest.mark.parametrize("store", ["redis"], indirect=True)
def test_a_snapshot_whose_key_was_overwritten_is_damaged_too(store, client, log, history):
    key = f"{{streamrec:events}}:blob:{snapshots.kept(log)[0].name}"
    other = redis.Redis.from_url(store["redis_url"])
    assert other.set(key, "something else", xx=True)
    assert rows(client.dump()) == history
    assert not other.exists(key)


def test_random_damage_to_a_snapshot_never_changes_the_outcome(log, settings, history):
    rng, name = random.Random(0), snapshots.kept(log)[0].name
    good = [log.chunk(name, index) for index in range(2)]
    for turn in range(20):
        bad = list(good)
        bad[turn % 2] = mutated(rng, good[turn % 2])
        rewrite(log, name, lambda _, bad=bad: bad)
        replay = replayed(log, settings)
        assert (rows(replay.engine.dump()), list(replay.damaged)) == (history, [name])


def test_with_every_snapshot_damaged_the_trimmed_entries_are_reported(client, log, history):
    trim(log, retention=0)
    for each in snapshots.kept(log):
        rewrite(log, each.name, lambda chunks: chunks[:1])
    (problem,) = client.status().problems
    assert "99 entries after 0-0" in problem
    assert client.recommend("u1").stale
    with pytest.raises(LogError, match="cannot compact"):
        client.compact()
    assert len(log.blobs()) == 2


@pytest.mark.parametrize("part", ["chunk", "record"])
def test_a_snapshot_of_a_later_release_is_refused(client, log, settings, history, part):
    if part == "chunk":
        rewrite(log, snapshots.kept(log)[0].name, lambda _: [frames.seal(b"?", version=4)])
    else:
        log.swap("snapshots", log.record("snapshots"), Change(b'{"version": 4}'))
    with pytest.raises(NewerFormatError, match=r"version 4.*upgrade"):
        client.recommend("u1")
    with pytest.raises(NewerFormatError), BackgroundWorker(settings):
        pass
    assert len(log.blobs()) == 2


def test_a_slower_writer_cannot_replace_a_newer_snapshot(client, log, settings):
    client.rate("u", "A", 1)
    early = replayed(log, settings).capture()
    client.rate("u", "B", 1)
    log.extend_blob("left by a killed writer", b"...")
    newest = snapshot(log, settings)
    assert not snapshots.save(log, early)
    assert (snapshots.kept(log), list(log.blobs())) == ([newest], [newest.name])


def test_a_writer_whose_chunks_were_cleared_switches_nothing_in(client, log, settings, monkeypatch):
    client.rate("u", "A", 1)
    extend = log.extend_blob

    def extend_after_a_rival_clears(blob, chunk):
        log.drop_blob(blob)
        extend(blob, chunk)

    monkeypatch.setattr(log, "extend_blob", extend_after_a_rival_clears)
    assert not snapshots.save(log, replayed(log, settings).capture())
    assert (snapshots.kept(log), log.blobs()) == ([], {})


def test_trimming_stops_at_the_older_snapshot_and_at_the_retention(log, history):
    assert trim(log, retention=3600) == 0
    assert trim(log, retention=0) == 99
    assert log.state().first == snapshots.kept(log)[1].position.entry


def test_one_snapshot_is_not_enough_to_trim(client, log, settings):
    for item in "ABC":
        client.rate("u", item, 1)
    snapshot(log, settings)
    assert trim(log, retention=0) == 0


@pytest.mark.parametrize("store", ["redis"], indirect=True)
def test_a_consumer_group_holds_back_trimming_and_compaction(store, log, history):
    other = redis.Redis.from_url(store["redis_url"], decode_responses=True)
    other.xgroup_create("streamrec:events", "audit", id="0")

    def consume(count, acknowledged=None):
        ((_, read),) = other.xreadgroup("audit", "one", {"streamrec:events": ">"}, count)
        other.xack("streamrec:events", "audit", *(key for key, _ in read[:acknowledged]))
        return read

    assert trim(log, retention=0) == 0
    read = consume(30, acknowledged=20)
    assert trim(log, retention=0) == 20
    with Client(**store, wait=0) as client:
        before = snapshots.kept(log)
        with pytest.raises(LogError, match="group 'audit' has not read"):
            client.compact()
        assert (snapshots.kept(log), log.state().removed) == (before, 20)
        other.xack("streamrec:events", "audit", *(key for key, _ in read))
        consume(1000)
        assert client.compact().trimmed == 281
        assert rows(client.dump()) == history


def stored_bytes(log):
    """All that the store holds, with frames unpacked."""
    parts = [log.chunk(b, index) for b, size in log.blobs().items() for index in range(size)]
    parts = [frames.unseal(chunk, "") for chunk in parts]
    for _, fields in log.read(START, 10_000).entries + log.rejections():
        packed = fields[0] == entries.PACKED
        parts += [frames.unseal(base64.b64decode(fields[1]), "")] if packed else fields
    return b" ".join(parts + [file.read_bytes() for file in Path().glob("data/*")])


def test_after_forget_and_compact_the_id_is_nowhere(client, log, settings):
    client.rate_many(["secret-id", "u"], ["A", "A"], [5, 4])
    client.unrate("secret-id", "B")
    client.track("secret-id", "C", "view")
    client.upsert_user("secret-id", title="secret-id's name")
    log.append([entry(type="user", user="secret-id", attributes="not JSON")])
    log.append([entry(user="secret-id", item="C", rating="five"), entry(usr="secret-id")])
    log.append([entry(user="u", item="C", rating="six")])
    log.extend_blob("left by a killed writer", frames.seal(b"secret-id"))
    with BackgroundWorker(settings):
        pass
    with BackgroundWorker(settings):
        assert b"secret-id" in stored_bytes(log)
        client.forget("secret-id")
        assert client.compact().ratings == 1
        assert (log.state().length, client.status().problems) == (1, [])
    assert b"secret-id" not in stored_bytes(log)
    assert (held(client), [found.fields["rating"] for found in client.rejected()]) == (
        {"A": 4},
        ["six"],
    )


def test_after_compact_either_snapshot_is_enough(client, log, settings, history):
    client.compact()
    rewrite(log, snapshots.kept(log)[0].name, lambda chunks: chunks[:1])
    replay = replayed(log, settings)
    assert (rows(replay.engine.dump()), bool(replay.losses)) == (history, False)


def test_a_client_alone_saves_a_long_replay_for_the_next(client, log, settings, monkeypatch):
    monkeypatch.setattr(snapshotter, "_LONG_REPLAY", 20)
    log.append([entry(user="u", item=item, rating=1) for item in range(20)])
    assert client.status().snapshot_age is None
    client.rate("u", "A", 1)
    assert client.status().snapshot_age is not None
    assert replayed(log, settings).origin.position.count == 21


@pytest.mark.parametrize("cause", ["many edits", "damage"])
def test_a_client_alone_does_not_save_again_at_every_write(
    client, log, history, monkeypatch, cause
):
    if cause == "damage":
        rewrite(log, snapshots.kept(log)[0].name, lambda chunks: chunks[:1])
    else:
        monkeypatch.setattr(snapshotter, "_LONG_REPLAY", 200)
        client.rate_many(["u"] * 1000, ["A"] * 1000, [1] * 1000)
    held(client)
    saved = snapshots.kept(log)
    assert saved[0].position.count >= 300
    client.rate("u", "A", 2)
    assert (held(client), snapshots.kept(log)) == ({"A": 2}, saved)


def test_workers_that_snapshot_and_trim_side_by_side_agree(store, log, settings):
    rng, events = random.Random(3), []
    with BackgroundWorker(eager(store)) as first, BackgroundWorker(eager(store)) as second:

        def feed():
            events.extend([*(random_event(rng) for _ in range(9)), {"user": "bad"}])
            log.append([entry(**event) for event in events[-10:]])
            return log.state().removed > 500

        until(feed)
        expected = rows(built_from(event for event in events if event["user"] != "bad").dump())
        for running in first, second:
            assert not running.worker.freshness.wait(30).stale
            assert rows(running.worker.engine.dump()) == expected
    replay = replayed(log, settings)
    assert (rows(replay.engine.dump()), replay.damaged, bool(replay.losses)) == (
        expected,
        {},
        False,
    )
    assert (len(log.blobs()), len(log.rejections())) == (2, len(events) // 10)
