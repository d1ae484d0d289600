"""Work on helper threads, when the main thread is interrupted or has ended."""

import signal
import subprocess
import sys
import threading
import time

import pytest

from streamrec import Recommender, threads
from streamrec.engine.ratings.pool import Profiles


@pytest.mark.skipif(not hasattr(signal, "pthread_kill"), reason="needs POSIX signals")
def test_ctrl_c_leaves_no_job_running(monkeypatch):
    monkeypatch.setattr(threads, "THREADS", 2)
    main, both, ended = threading.main_thread(), threading.Barrier(2), []
    caller_waits, wait = threading.Event(), threads.wait
    monkeypatch.setattr(threads, "wait", lambda futures: caller_waits.set() or wait(futures))

    def work(_):
        both.wait()
        if threading.current_thread() is not main:
            caller_waits.wait()
            signal.pthread_kill(main.ident, signal.SIGINT)
            time.sleep(0.05)  # lets a caller that wrongly stops waiting get ahead
            ended.append(True)

    with pytest.raises(KeyboardInterrupt):
        threads.run_all(work, range(2))
    assert ended


def test_ctrl_c_leaves_no_id_without_a_list(monkeypatch):
    recommender, admit = Recommender(), Profiles.admit_new_owners

    def interrupted(profiles):
        signal.raise_signal(signal.SIGINT)
        admit(profiles)

    monkeypatch.setattr(Profiles, "admit_new_owners", interrupted)
    with pytest.raises(KeyboardInterrupt):
        recommender.hide("A")
    with recommender.paused() as store:
        assert len(store.ratings.items.counts) == len(store.ratings.items) == 1


def test_a_thread_that_outlives_the_main_one_can_write_and_read(tmp_path):
    script = f"""
import threading
from streamrec import Client
from streamrec.log import entries
from streamrec.worker import snapshotter

entries.EVENTS_PER_ENTRY = 1000
snapshotter.Snapshotter._replay_is_long = lambda *_: True
client = Client(data_dir={str(tmp_path)!r})

def serve():
    threading.main_thread().join()
    for _ in range(2):
        client.rate_many(range(9000), [user % 7 for user in range(9000)])
    print(len(client.history(5)))

client.rate(0, 0, 1)
client.history(0)
threading.Thread(target=serve).start()
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.stderr, done.stdout) == ("", "1\n")


def test_a_thread_that_outlives_the_main_one_can_read_a_file(tmp_path):
    (tmp_path / "ratings.csv").write_text("user,item,rating\nann,Up,4\nben,Up,2\n")
    script = """
import threading
from streamrec.files import read_ratings

def read():
    threading.main_thread().join()
    with read_ratings("ratings.csv") as source:
        print(sum(map(len, source.batches(1))))

threading.Thread(target=read).start()
"""
    command = [sys.executable, "-c", script]
    assert subprocess.check_output(command, cwd=tmp_path, text=True) == "2\n"
