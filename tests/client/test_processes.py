"""`Client` and `Recommender` across forks, threads, `close` and Ctrl-C."""

import multiprocessing
import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from itertools import count

import pytest

from streamrec import Client, Recommender
from streamrec.engine.store import Store
from streamrec.server.run import BackgroundWorker
from streamrec.threads import cpu_quota
from tests.plugin.steering import until

needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="it forks")
USERS = [f"u{k}" for k in range(4)]


def succeed_in_children(*jobs):
    children = [multiprocessing.get_context("fork").Process(target=job) for job in jobs]
    for child in children:
        child.start()
    for child in children:
        child.join(60)
        child.kill()
    assert [child.exitcode for child in children] == [0] * len(jobs)


@needs_fork
@pytest.mark.parametrize("way", ["url", "found"])
def test_each_child_gets_its_own_answers(way, store, settings):
    with (
        BackgroundWorker(settings) as running,
        Client(**({"url": running.url} if way == "url" else store)) as client,
    ):
        client.rate_many(USERS, USERS, [5] * 4)
        client.history("u0")

        def ask(user):
            for _ in range(30):
                assert client.recommend(user).user == user
            client.close()

        succeed_in_children(*(lambda user=user: ask(user) for user in USERS))
        assert client.recommend("u0").user == "u0"


@needs_fork
@pytest.mark.parametrize("kind", [Recommender, Client])
def test_a_fork_during_another_threads_write_gets_a_whole_engine(kind, monkeypatch):
    it, entered, apply = kind(), threading.Event(), Store.apply
    it.rate("u", "A", 1)
    it.history("u")
    forked, parent = threading.Event(), os.getpid()

    def slow_apply(store, batch):
        if os.getpid() == parent:
            entered.set()
            forked.wait(0.3)  # a fork that does not wait for the engine comes meanwhile
        apply(store, batch)
        entered.clear()

    def in_child():
        assert not entered.is_set(), "the write is half done"
        it.rate("u", "C", 3)
        assert {rated.item for rated in it.history("u")} == {"A", "B", "C"}

    monkeypatch.setattr(Store, "apply", slow_apply)
    it.rate("u", "B", 2)
    with ThreadPoolExecutor(1) as thread:
        asked = thread.submit(it.history, "u")
        until(lambda: entered.is_set() or asked.done())
        succeed_in_children(in_child)
        forked.set()
    assert len(asked.result()) == 2
    it.close()


@needs_fork
def test_the_holder_of_an_engine_can_fork():
    with Recommender().paused():
        succeed_in_children(int)


@pytest.mark.parametrize("with_worker", [False, True])
def test_closing_a_client_fails_no_other_thread(with_worker, client, settings):
    def use(user):
        for rating in range(1, 16):
            client.rate(user, "A", rating)
            assert client.history(user)[0].rating == rating
            client.close()

    with BackgroundWorker(settings) if with_worker else nullcontext(), ThreadPoolExecutor() as pool:
        list(pool.map(use, USERS))


@pytest.mark.parametrize("query", ["history", "recommend_many"])
def test_ctrl_c_anywhere_around_the_lock_leaves_it_free(query):
    """Python looks for signals as a function starts, and after each call."""
    engine, kept = Recommender(), []
    engine.rate("u", "A", 1)
    ask = getattr(engine, query)
    argument = "u" if query == "history" else ["u"]
    ask(argument)
    watched = "threads.py", "turns.py", "recommender.py", "contextlib.py"
    for step in count():
        steps = count()

        def interrupt(frame, event, _, step=step, steps=steps):
            is_watched = frame.f_code.co_filename.endswith(watched)
            if event in ("call", "c_return") and is_watched and next(steps) == step:
                raise KeyboardInterrupt

        try:
            sys.setprofile(interrupt)
            ask(argument)
            break
        except KeyboardInterrupt as error:
            kept.append(error)  # as a notebook keeps the traceback, and with it every frame
        finally:
            sys.setprofile(None)
        assert not engine._lock.is_held(), kept[-1].__traceback__
    assert kept


@pytest.mark.parametrize(
    ("membership", "files", "cores"),
    [
        ("0::/", {"cpu.max": "150000 100000"}, 1.5),
        ("0::/a/b", {"a/b/cpu.max": "max 100000", "a/cpu.max": "200000 100000"}, 2),
        ("0::/", {"cpu.max": "max 100000"}, float("inf")),
        ("3:cpu:/docker/x", {"cpu/cpu.cfs_quota_us": "50", "cpu/cpu.cfs_period_us": "100"}, 0.5),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100"}, float("inf")),
    ],
)
def test_a_containers_cpu_quota_is_found(membership, files, cores, tmp_path):
    for name, text in {"own": membership, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert cpu_quota(tmp_path / "own", tmp_path) == cores
