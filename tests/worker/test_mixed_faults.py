"""Faults of every kind, one after another, lose and double no event that a worker still held.

Two replicas follow a store while events arrive. The next fault does not wait for the repair of the
last. FAULTS in the environment sets how many there are in all; `make test-faults` uses 1,000.
SEED chooses another sequence of them.
"""

import logging
import os
import random
import signal
import socket
import sqlite3
import sys
from collections import Counter
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

import httpx
import pytest

from streamrec.errors import LogError
from streamrec.log import append, partitions
from streamrec.log.position import START, EntryId
from streamrec.server.run import serve
from streamrec.settings import load_settings
from tests.support.processes import finish, fork
from tests.support.servers import Address, free_port, until
from tests.support.stores import built_from, random_shop_event, replayed, rows, state

pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="it limits other processes by prlimit"),
    pytest.mark.filterwarnings("ignore:.*multi-threaded:DeprecationWarning"),
]

FAULTS = int(os.environ.get("FAULTS", "0"))
SEED = int(os.environ.get("SEED", "0"))
CHECK_EVERY = 20
COSTLY = "/v1/recommend?user=u1&similarity=nearby:window=1000&selector=all&n=10000&explain=true"


def _work(store):
    line = "%(created).3f %(process)d %(message)s"
    logging.basicConfig(filename="workers.log", format=line, level=logging.INFO)
    serve(load_settings(**store, snapshot_interval=0.5, retention=20, max_staleness=0))


class Replica:
    def __init__(self, store):
        self._store, self.port = store, free_port()
        self.http = httpx.Client(base_url=f"http://127.0.0.1:{self.port}", trust_env=False)
        self.start()

    def start(self):
        self.process = fork(_work, self._store | {"port": self.port})
        until(lambda: self.get("/readyz"))

    def get(self, path, **params):
        assert self.process.exitcode is None
        with suppress(httpx.HTTPError):
            return self.http.get(path, params=params, timeout=60).raise_for_status().json()

    def close(self):
        finish(self.process, kill_after=0)
        self.http.close()


class Run:
    """The `keeper` is the replica that has read every acknowledged event before each loss."""

    def __init__(self, store, stack):
        self.rng, self.sent, self.counts = random.Random(SEED), [], Counter()
        self.settings = load_settings(**store)
        self.logs = partitions.open_logs(self.settings)
        stack.callback(partitions.close, self.logs)
        self.ends = [START] * len(self.logs)
        self.send(self.events(300))
        self.keeper, self.other = (stack.enter_context(closing(Replica(store))) for _ in "ab")

    def events(self, count=8):
        """Some on a few keys, and some on new ones, where no later event can hide a loss."""
        new, rng = f"n{len(self.sent)}", self.rng
        return [
            *(random_shop_event(rng) for _ in range(count)),
            {"user": f"v{rng.randrange(200)}", "item": new, "rating": 3, "timestamp": 1},
            {"type": "item", "item": new, "title": new},  # which every partition gets
        ]

    def submit(self, events):
        with suppress(LogError):
            return append.submit(self.logs, events, key=str(len(self.sent)))

    def send(self, events=None):
        events = events or self.events()
        position = until(lambda: self.submit(events))
        self.ends = [EntryId.parse(entry) for entry in position.encode().split(b",")]
        self.sent += events

    def status(self, replica, **more):
        def once():
            found = replica.get("/v1/status", after=",".join(map(str, self.ends)), wait=5, **more)
            return found and not found["stale"] and found

        return until(once)

    def settle(self):
        """Wait until the store is whole, and both replicas have read it."""
        for replica in self.keeper, self.other, self.keeper, self.other:

            def is_sound(replica=replica):
                problems = self.status(replica, fresh=True)["problems"]
                # A killed replica's heartbeat lingers.
                return all(problem.startswith("worker ") for problem in problems)

            until(is_sound)

    def check(self):
        self.settle()
        fresh = built_from(self.sent)

        def replays():
            found = [replayed(log, self.settings) for log in self.logs]
            return not any(replay.losses for replay in found) and found

        engines = [replay.engine for replay in until(replays)]
        ratings, catalog = state(fresh)
        assert rows(batch for engine in engines for batch in engine.dump()) == ratings
        for engine, log in zip(engines, self.logs, strict=True):
            assert state(engine)[1] == [event for event in catalog if append.belongs(event, log)]
        for replica in self.keeper, self.other:
            assert self.status(replica, fresh=True)["ratings"] == fresh.summary().ratings
            for user in map("u{}".format, range(12)):
                found = replica.get("/v1/recommend", user=user, fresh=True)["items"]
                assert [each["item"] for each in found] == [
                    each.item for each in fresh.recommend(user).items
                ]

    def kill(self):
        """Perhaps in the middle of a restore."""
        assert finish(self.other.process, kill_after=0) == -signal.SIGKILL
        self.other.start()

    def change_the_keeper(self):
        """So that the one which is behind may be the older, and remember more forgets."""
        self.settle()
        self.keeper, self.other = self.other, self.keeper

    def kill_the_keeper(self):
        self.change_the_keeper()
        self.kill()

    def empty_and_stop_both(self):
        self.empty()
        for replica in self.keeper, self.other:
            replica.process.terminate()
        assert [finish(replica.process) for replica in (self.keeper, self.other)] == [0, 0]
        for replica in self.keeper, self.other:
            replica.start()

    def fork(self):
        """The child writes through the logs that it inherits, while its parent closes them."""
        events = self.events()
        if not (child := os.fork()):
            try:
                until(lambda: self.submit(events))
                os._exit(0)
            finally:
                os._exit(1)
        partitions.close(self.logs)
        assert os.waitpid(child, 0)[1] == 0
        self.sent += events

    def costly_query(self):
        """Its client leaves without the answer."""
        with socket.create_connection(("127.0.0.1", self.keeper.port)) as connection:
            connection.sendall(f"GET {COSTLY} HTTP/1.1\r\nhost: 127.0.0.1\r\n\r\n".encode() * 3)

    def fill(self):
        events = self.events()
        with self.full():
            assert not self.submit(events)
        self.send(events)

    def go(self, count, weights):
        """Each kind once, and then kinds at random."""
        drawn = self.rng.choices(list(weights), list(weights.values()), k=count)
        for number, kind in enumerate([*weights, *drawn][: max(count, len(weights))], start=1):
            with Path("workers.log").open("a") as file:
                print("fault:", kind, file=file)
            getattr(self, kind)()
            self.counts[kind] += 1
            self.send()
            if number % CHECK_EVERY == 0:
                self.check()
        self.check()
        print(dict(self.counts), "faults:", self.counts.total(), "events:", len(self.sent))


class RedisRun(Run):
    def __init__(self, start_redis, stack, **more):
        self.primary, self.standby = start_redis(), start_redis()
        self.address = stack.enter_context(closing(Address(self.primary)))
        super().__init__({"redis_url": self.address.url, **more}, stack)

    @contextmanager
    def losing(self):
        """Round a fault by which the store loses events. Often the other replica has read less."""
        if self.rng.random() < 0.3:
            os.kill(self.other.process.pid, signal.SIGSTOP)
        try:
            self.send()
            self.status(self.keeper)
            yield
        finally:
            os.kill(self.other.process.pid, signal.SIGCONT)

    def empty(self):
        with self.losing():
            self.primary.call("FLUSHALL")

    def crash(self):
        """It comes back from a dump, which may be of the middle of a restore."""
        until(lambda: self.primary.info("rdb_bgsave_in_progress") == "0")  # for a replica
        self.primary.call("SAVE")
        with self.losing():
            self.primary.restart()

    def fail_over(self):
        """To a replica that lacks the latest entries."""
        self.standby.follow(self.primary)
        # A link that is up may lag, and so still hold a log that was deleted before a worker began.
        # That case needs a person.
        written = int(self.primary.info("master_repl_offset"))
        until(lambda: int(self.standby.info("slave_repl_offset")) >= written)
        # It stays read-only. As a second primary it would keep a worker that has not left it yet.
        self.standby.call("REPLICAOF", "127.0.0.1", free_port())
        with self.losing():
            self.standby.call("REPLICAOF", "NO", "ONE")
            self.primary, self.standby = self.standby, self.primary
            self.address.target = self.primary
            self.standby.follow(self.primary)

    @contextmanager
    def full(self):
        self.primary.call("CONFIG", "SET", "maxmemory", 1)
        yield
        self.primary.call("CONFIG", "SET", "maxmemory", 0)

    def empty_while_full(self):
        with self.losing(), self.full():
            self.primary.call("FLUSHALL")
            assert not self.submit(self.events())


class EmbeddedRun(Run):
    def __init__(self, stack):
        super().__init__({"data_dir": Path("data").resolve()}, stack)

    def empty(self):
        self.status(self.keeper)
        Path("data").rename(f"gone-{len(self.sent)}")

    def go_back(self):
        """A backup is put back under the workers."""
        self.settle()
        live, backup = (sqlite3.connect(name) for name in (self.logs[0].name, ":memory:"))
        with closing(live), closing(backup):
            live.backup(backup)
            self.send()
            self.status(self.keeper)
            backup.backup(live)

    @contextmanager
    def full(self):
        """The workers and this process can write to no file."""
        import resource

        limits = resource.getrlimit(resource.RLIMIT_FSIZE)
        processes = [0, self.keeper.process.pid, self.other.process.pid]
        try:
            for process in processes:
                resource.prlimit(process, resource.RLIMIT_FSIZE, (1, limits[1]))
            yield
        finally:
            for process in processes:
                resource.prlimit(process, resource.RLIMIT_FSIZE, limits)


COMMON = {"empty": 15, "fill": 15, "fork": 15, "costly_query": 15, "kill": 8}
COMMON |= {"change_the_keeper": 4, "kill_the_keeper": 3, "empty_and_stop_both": 2}
OF_REDIS = COMMON | {"crash": 12, "fail_over": 10, "empty_while_full": 5}


def test_on_redis(start_redis):
    with ExitStack() as stack:
        RedisRun(start_redis, stack).go(FAULTS // 2, OF_REDIS)


@pytest.mark.skipif(not FAULTS, reason="only `make test-faults` has the time")
def test_on_shards(start_redis):
    with ExitStack() as stack:
        RedisRun(start_redis, stack, partitions=2).go(FAULTS // 4, OF_REDIS)


def test_on_the_embedded_log():
    with ExitStack() as stack:
        EmbeddedRun(stack).go(FAULTS // 4, COMMON | {"go_back": 15})
