"""What every implementation of `Log` must do."""

import threading
from pathlib import Path

import fakeredis
import pytest

from streamrec.log.backends import redis, sqlite
from streamrec.log.position import START, EntryId
from streamrec.log.protocol import Change, LogState
from tests.support.servers import until


@pytest.fixture(params=["sqlite", "fakeredis", "redis"])
def log(request):
    if request.param == "sqlite":
        log = sqlite.SqliteLog(Path("data/log.sqlite3"))
    elif request.param == "redis":
        log = redis.RedisLog(request.getfixturevalue("redis_url"), "test")
    else:
        fake = {"connection_class": fakeredis.FakeRedisConnection, "server": fakeredis.FakeServer()}
        log = redis.RedisLog("redis://fake", "test", **fake)
    yield log
    log.close()


def fill(log, count):
    return [log.append([[b"n", b"%d" % number]]) for number in range(count)]


def numbers(entries):
    return [int(fields[1]) for _, fields in entries]


def test_a_new_log_is_empty_and_reading_creates_nothing(log):
    assert log.state() == LogState()
    assert log.read(START, 10) == ([], False)
    assert log.inspect(START, 10) == (([], False), LogState())
    assert log.latest(EntryId(5, 5)) == START
    assert (log.groups(), log.blobs(), log.rejections(), log.heartbeats()) == ({}, {}, [], [])
    assert log.record("anything") is None
    assert not Path("data").exists()


def test_entries_come_back_in_order_and_byte_for_byte(log):
    odd = [b"", b"\x00\xff\r\n", b"caf\xc3\xa9", b""]
    last = log.append([[b"a", b"1"], odd])
    entries = log.read(START, 10).entries
    assert [list(fields) for _, fields in entries] == [[b"a", b"1"], odd]
    assert EntryId.parse(entries[0][0]) < EntryId.parse(entries[1][0]) == last


def test_a_read_starts_after_its_position_and_keeps_to_its_limit(log):
    ids = fill(log, 6)
    page = log.read(ids[1], 3)
    assert (numbers(page.entries), page.anchored) == ([2, 3, 4], True)
    assert log.read(ids[5], 3, wait=0.01) == ([], True)


def test_a_waiting_read_returns_what_arrives(log):
    (last,) = fill(log, 1)
    writer = threading.Timer(0.05, log.append, [[[b"n", b"7"]]])
    writer.start()
    assert numbers(log.read(last, 10, wait=10).entries) == [7]
    writer.join()


def test_a_trim_shows_in_the_counts_and_in_the_anchor(log):
    ids = fill(log, 5)
    assert log.trim(ids[3]) == 3
    page, state = log.inspect(ids[1], 10)
    assert (numbers(page.entries), page.anchored) == ([3, 4], False)
    assert (state.added, state.length, state.first, state.last) == (5, 2, ids[3], ids[4])
    assert log.read(ids[3], 10).anchored
    assert (log.latest(ids[2]), log.latest(EntryId(2**50, 0))) == (START, ids[4])


def test_counts_and_ids_go_on_after_everything_was_trimmed(log):
    ids = fill(log, 3)
    log.trim(EntryId(2**50, 0))
    log.scrub()
    assert (log.state().added, log.state().length) == (3, 0)
    assert fill(log, 1)[0] > ids[-1]
    assert (log.state().added, log.state().length) == (4, 1)


def test_a_swap_does_all_or_nothing(log):
    log.extend_blob("old", b"x")
    effects = {"entries": [[b"n", b"1"]], "rejections": [[b"n", b"2"]], "dropped_blobs": ["old"]}
    change = Change(b"new", identity="abc", **effects)

    assert not log.swap("record", b"something else", change)
    assert (log.record("record"), log.state(), log.rejections()) == (None, LogState(), [])
    assert log.blobs() == {"old": 1}

    assert log.swap("record", None, change)
    assert (log.record("record"), log.state().identity, log.blobs()) == (b"new", "abc", {})
    assert numbers(log.read(START, 9).entries + log.rejections()) == [1, 2]
    assert log.groups() == {}


def test_concurrent_swaps_lose_no_update(log):
    def add():
        for _ in range(15):
            while not log.swap("n", old := log.record("n"), Change(b"%d" % (int(old or 0) + 1))):
                pass

    threads = [threading.Thread(target=add) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert log.record("n") == b"60"


def test_blobs_keep_their_chunks_apart(log):
    for blob, chunk in ("a", b"1"), ("b", b"\xff"), ("a", b"2"):
        log.extend_blob(blob, chunk)
    assert log.blobs() == {"a": 2, "b": 1}
    assert [log.chunk("a", index) for index in range(3)] == [b"1", b"2", None]
    log.drop_blob("a")
    assert (log.blobs(), log.chunk("a", 0), log.chunk("b", 0)) == ({"b": 1}, None, b"\xff")


def test_rejections_are_capped_and_can_be_dismissed(log, monkeypatch):
    for module in redis, sqlite:
        monkeypatch.setattr(module, "MAX_REJECTIONS", 3)
    log.swap("r", None, Change(b"1", rejections=[[b"n", b"%d" % n] for n in range(5)]))
    assert numbers(log.rejections()) == [2, 3, 4]
    log.swap("r", b"1", Change(b"2", dismissed_rejections=[log.rejections()[1][0]]))
    assert numbers(log.rejections()) == [2, 4]


def test_heartbeats_are_replaced_withdrawn_and_expire(log):
    log.announce("a", b"first", 60)
    log.announce("a", b"second", 60)
    log.announce("b", b"brief", 0.02)
    until(lambda: log.heartbeats() == [b"second"])
    log.announce("a", b"", 0)
    assert log.heartbeats() == []
