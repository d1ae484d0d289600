"""`streamrec worker` as a process: its log, its signals and its memory."""

import gc
import os
import signal
import tracemalloc
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

from streamrec.engine import Recommender
from streamrec.errors import QueryError
from streamrec.log import snapshots
from streamrec.server.run import BackgroundWorker
from streamrec.settings import load_settings
from streamrec.threads import FairLock
from streamrec.worker.loop import Worker
from tests.support.processes import finish, start_command
from tests.support.servers import until
from tests.support.stores import entry

pytestmark = pytest.mark.parametrize("store", ["redis"], indirect=True)

SOAK_ROUNDS = int(os.environ.get("SOAK_ROUNDS", "0"))


def logged(words):
    return until(lambda: Path("log").exists() and words in Path("log").read_text())


@contextmanager
def worker_process(store, *settings):
    configure(store, *settings)
    process = start_command("worker", output="log")
    try:
        logged("ready")
        yield process
    finally:
        if process.is_alive():
            finish(process, kill_after=0)


def configure(store, *lines):
    given = [f"{name} = {value!r}" for name, value in store.items()]
    Path("streamrec.toml").write_text("\n".join([*given, *lines]))


def test_sighup_reloads_pipelines_and_sigterm_leaves_a_snapshot(store, client, log):
    client.rate("u", "A", 5)
    with worker_process(store) as process:
        with pytest.raises(QueryError, match="hits"):
            client.recommend("v", pipeline="hits")
        configure(store, "[pipelines.hits]", "model = 'popular'")
        os.kill(process.pid, signal.SIGHUP)
        logged("reloaded the pipelines")
        answer = client.recommend("v", pipeline="hits")

        configure(store, "[pipelines.hits]", "model = 'poplar'")
        os.kill(process.pid, signal.SIGHUP)
        logged("kept the old pipelines")
        assert client.recommend("v", pipeline="hits") == answer

        last = log.append([entry(user="u", item="B", rating="five")])
        logged(f"rejected entry {last}: rating 'five' is not a number")
        process.terminate()
        assert (finish(process), log.heartbeats()) == (0, [])
    assert snapshots.kept(log)[0].position.entry == last


def soak_round(client, log, rng, edits):
    """Edits of the same 20,000 cells, and queries for ids that were never seen before."""
    client.rate_many(*rng.integers(1, [201, 101, 6], (edits, 3)).T)
    log.append([entry(user=user, item=1, rating=rng.integers(1, 6)) for user in range(1, 201)])
    strangers = [rng.bytes(500).hex() for _ in range(edits // 100)]
    client.predict_many(strangers, strangers)
    for stranger in strangers[: edits // 2000]:
        client.recommend(stranger)
        client.similar(stranger)
    client.recommend(1)


def fill(client):
    users, items = np.divmod(np.arange(20_000), 100)
    client.rate_many(users + 1, items + 1, 1 + items % 5)


def test_allocations_are_flat_under_edits_and_unknown_ids(store, client, log, monkeypatch):
    """Keeping the events or the ids of these rounds would take 800 KB or more."""
    turn, between_turns = Worker._turn, FairLock()

    def locked_turn(worker):
        with between_turns:
            turn(worker)

    # Within a turn the loop holds a receive buffer of 256 KB, or a batch, so sample outside one.
    monkeypatch.setattr(Worker, "_turn", locked_turn)
    # Idle time fills the caches, in whichever round the machine has time for it.
    monkeypatch.setattr(Recommender, "warm", lambda engine: False)
    rng, sizes = np.random.default_rng(0), []
    fill(client)
    with BackgroundWorker(load_settings(**store, snapshot_interval=3600, retention=0)):
        soak_round(client, log, rng, 20_000)
        tracemalloc.start()
        try:
            for _ in range(7):
                soak_round(client, log, rng, 20_000)
                with between_turns:
                    gc.collect()
                    sizes.append(tracemalloc.get_traced_memory()[0])
        finally:
            tracemalloc.stop()
    # A leak grows in every round. One step alone is a kernel that loads, or a table that doubles.
    assert sum(sorted(np.diff(sizes))[:-1]) < 300_000, sizes


@pytest.mark.skipif(not SOAK_ROUNDS, reason="`make test-faults` runs the long soak")
def test_resident_memory_is_flat_over_a_long_soak(store, client, log):
    rng, sizes = np.random.default_rng(0), []
    fill(client)
    with worker_process(store) as process:
        for _ in range(SOAK_ROUNDS):
            soak_round(client, log, rng, 50_000)
            pages = int(Path(f"/proc/{process.pid}/statm").read_text().split()[1])
            sizes.append(pages * os.sysconf("SC_PAGE_SIZE") / 1e6)
    quarters = [round(float(np.median(part)), 1) for part in np.array_split(sizes, 4)]
    print("median resident MB in each quarter:", quarters)
    assert quarters[3] < quarters[1] * 1.03
