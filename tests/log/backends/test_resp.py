"""Reading Redis's replies as bytes gives what redis-py's parser gives."""

import random
from contextlib import closing

import pytest
import redis

from streamrec.errors import LogError
from streamrec.log.backends.redis import RedisLog
from streamrec.log.backends.resp import PageReplies
from streamrec.log.page import Entries
from streamrec.log.position import START

AWKWARD = [b"", b"\r\n", b"*2\r\n$1\r\n", b"-ERR\r\n", b"\xff\x00", b"user", b"x" * 300_000]


def listed(entries):
    return [list(entries.entry(row)) for row in range(len(entries))]


def test_a_scan_equals_a_read_whatever_the_entries_hold(log):
    rng = random.Random(0)
    assert (listed(log.scan(START, 5)[0]), log.scan(START, 5)[1]) == ([], False)
    ids = [log.append([rng.choices(AWKWARD, k=2 * rng.randint(1, 4))]) for _ in range(12)]
    log.trim(ids[2])
    for after in START, *ids:
        page, (entries, anchored) = log.read(after, 5), log.scan(after, 5, wait=0.001)
        assert (listed(entries), anchored) == (list(map(list, page.entries)), page.anchored)
    pages = [log.scan(after, 5)[0] for after in (START, ids[6], ids[-1])]
    assert listed(Entries.join(pages)) == list(map(list, log.read(START, 20).entries))


def test_replies_are_whole_only_at_their_last_byte():
    found = b"*2 $3 1-0 *2 $1 a $0  "
    reply = (b"*1 *2 $1 k *1 " + found + b"*1 " + found).replace(b" ", b"\r\n")
    replies = PageReplies()
    whole = [replies.are_complete(bytearray(reply[: end + 1])) for end in range(len(reply))]
    assert whole == [False] * (len(reply) - 1) + [True]
    entries, anchored = replies.read(reply)
    assert (listed(entries), anchored) == ([[b"1-0", [b"a", b""]]], True)


def test_a_scan_reads_the_socket_of_redis_py_and_leaves_it_usable(redis_url, monkeypatch):
    """`Connection._sock` is private, and the fallback to `read` would hide a change to it."""
    with closing(RedisLog(redis_url, "n")) as log:
        last = log.append([[b"a", b"b"]])
        monkeypatch.setattr(log, "read", lambda *_: pytest.fail("it fell back to the parser"))
        assert log.scan(START, 5)[0].last == last == log.state().last


def test_an_error_reply_is_explained_and_leaves_nothing_for_the_next_read(redis_url):
    with closing(RedisLog(redis_url, "n")) as log, redis.Redis.from_url(redis_url) as other:
        other.set("n:events", "text")
        with pytest.raises(LogError, match="holds something else"):
            log.scan(START, 5)
        other.delete("n:events")
        last = log.append([[b"a", b"b"]])
        assert log.scan(START, 5)[0].last == last
