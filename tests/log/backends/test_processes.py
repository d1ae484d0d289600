"""One log across forks, threads and close."""

import os
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

from streamrec.log.backends.sqlite import SqliteLog
from streamrec.log.position import START

pytestmark = pytest.mark.filterwarnings("ignore:.*multi-threaded:DeprecationWarning")


def in_child(work):
    """Fork, and return the child's id. Its exit status is 0 if `work` raised nothing."""
    if child := os.fork():
        return child
    status = 1
    try:
        work()
        status = 0
    finally:
        os._exit(status)


def values(log):
    return [bytes(fields[1]) for _, fields in log.read(START, 10**6).entries]


def test_a_child_goes_on_writing_after_its_parent_has_closed(log):
    log.append([[b"n", b"parent"]])
    written, closed = os.pipe(), os.pipe()

    def write():
        log.append([[b"n", b"child"]])
        os.write(written[1], b".")
        os.read(closed[0], 1)
        for _ in range(50):
            log.append([[b"n", b"child"]])

    child = in_child(write)
    os.close(written[1])
    os.read(written[0], 1)
    log.close()
    os.write(closed[1], b".")
    assert os.waitpid(child, 0)[1] == 0
    for end in written[0], *closed:
        os.close(end)
    assert len(values(log)) == 52


def test_forks_and_closes_amid_other_threads_lose_nothing_and_mix_no_replies(log):
    stop = threading.Event()

    def write(name, more):
        count = 0
        while more(count):
            entry = log.append([[b"n", name]])
            assert log.latest(entry) == entry
            count += 1
        return count

    with ThreadPoolExecutor(3) as threads:
        jobs = [threads.submit(write, b"thread", lambda _: not stop.wait(0.01)) for _ in range(3)]
        try:
            for _ in range(5):
                child = in_child(lambda: write(b"child", lambda count: count < 10))
                log.close()
                assert os.waitpid(child, 0)[1] == 0
        finally:
            stop.set()
    found = values(log)
    assert (found.count(b"child"), found.count(b"thread")) == (50, sum(j.result() for j in jobs))


def test_the_embedded_log_checkpoints_only_while_nobody_can_write(monkeypatch):
    connect, could_write, opened = sqlite3.connect, [], []

    def look(statement):
        if "wal_checkpoint" in statement:
            with closing(connect("log", timeout=0)) as other:
                try:
                    could_write.append(bool(other.execute("BEGIN IMMEDIATE")))
                except sqlite3.OperationalError:
                    could_write.append(False)

    def traced(*args, **options):
        opened.append(connection := connect(*args, **options))
        connection.set_trace_callback(look)
        return connection

    monkeypatch.setattr(sqlite3, "connect", traced)
    with closing(SqliteLog(Path("log"))) as log:
        for _ in range(14):
            log.append([[b"n", bytes(2**20)]])
            assert Path("log-wal").stat().st_size < 6 * 2**20
        for name, value in ("wal_autocheckpoint", 0), ("fullfsync", 1), ("synchronous", 2):
            assert {each.execute(f"PRAGMA {name}").fetchone() for each in opened} == {(value,)}
    assert could_write and not any(could_write)
