"""Shards and evaluation jobs in separate Dask worker processes."""

import json
import signal
from contextlib import closing
from pathlib import Path

import pytest

from streamrec.log.partitions import opened
from streamrec.log.records import heartbeats
from streamrec.settings import load_settings
from streamrec.synthetic import generate
from tests.cluster.answers import answers, assert_same
from tests.cluster.processes import Dask, Processes, logged, stop
from tests.support.servers import Address, free_port, until
from tests.support.serving import post, serving

RATINGS = generate(3000, 120, 80, seed=3)
EVENTS = [
    {"user": user, "item": item, "rating": rating, "timestamp": time}
    for user, item, rating, time in zip(
        *(c.tolist() for c in (RATINGS.users, RATINGS.items, RATINGS.ratings, RATINGS.times)),
        strict=True,
    )
]
USERS, ITEMS = ([event[side] for event in EVENTS[::1000]] for side in ("user", "item"))
END = EVENTS[-1]["timestamp"]
HISTORY = [
    *(
        {"type": "item", "item": item, "title": item.upper(), "categories": ["odd"]}
        for item in RATINGS.items.names[1::2]
    ),
    *EVENTS,
    *({**event, "rating": 1, "timestamp": END + 1} for event in EVENTS[::11]),
    *(
        {"type": kind, "user": event["user"], "item": event["item"], "timestamp": END + 2}
        for kind, step in (("unrate", 17), ("purchase", 34))
        for event in EVENTS[::step]
    ),
    {"type": "forget", "user": EVENTS[5]["user"]},
    {"type": "hide", "item": EVENTS[7]["item"]},
]
EARLY, MIDDLE, LATE = HISTORY[:1500], HISTORY[1500:2500], HISTORY[2500:]


@pytest.fixture(scope="module")
def dask(tmp_path_factory):
    with closing(Processes(tmp_path_factory.mktemp("dask"))) as processes:
        yield Dask(processes)


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    with serving(HISTORY, port=0, data_dir=tmp_path_factory.mktemp("one")) as http:
        return answers(http, USERS, ITEMS)


@pytest.mark.parametrize("shards", [1, 2, 4])
def test_shards_answer_as_one_worker_does_though_one_is_killed(
    shards, dask, processes, redis_cluster_url, expected
):
    dask.grow_to(shards)
    front = processes.worker(
        f"--cluster={dask.address}", f"--redis-url={redis_cluster_url}", f"--partitions={shards}",
        "--snapshot-interval=0.2",
    )  # fmt: skip
    http, lost = front.http, shards - 1
    post(http, EARLY)
    assert len({dask.holder(front, partition) for partition in range(shards)}) == shards
    until(lambda: http.get("/v1/status").json()["snapshot_age"] is not None)
    assert http.get("/v1/recommend", params={"user": USERS[0]}).json()["items"]

    http.post("/v1/events", json=MIDDLE).raise_for_status()
    dask.kill_holder(front, lost)
    http.post("/v1/events", json=LATE).raise_for_status()
    refused = http.get("/v1/recommend", params={"user": USERS[0]})
    assert refused.status_code == 503
    assert refused.json()["error"].startswith(f"partition {lost} ")
    logged(front, "needs a Dask worker of its own")
    status = http.get("/v1/status").json()
    assert status["stale"]
    assert "start another `dask worker`" in status["problems"][0]
    assert "streamrec_shards_down 1.0" in http.get("/metrics").text

    dask.grow_to(shards)
    assert_same(answers(http, USERS, ITEMS), expected)
    stop(front)
    assert "Traceback" not in front.log.read_text()


def test_shards_take_new_pipelines_and_end_with_their_front(dask, processes, redis_url):
    dask.grow_to(2)
    Path("streamrec.toml").write_text(f'redis_url = "{redis_url}"\npartitions = 2\n')
    front = processes.worker(f"--cluster={dask.address}")
    post(front.http, EARLY)
    with Path("streamrec.toml").open("a") as file:
        file.write('[pipelines.plain]\nsimilarity = "cosine"\n')
    front.send_signal(signal.SIGHUP)
    logged(front, "reloaded the pipelines")
    assert front.http.get("/v1/similar", params={"id": ITEMS[0], "pipeline": "plain"}).is_success

    with opened(load_settings(), 2) as logs:
        until(lambda: [len(heartbeats(log)) for log in logs] == [2, 1])
        front.kill()
        until(lambda: not heartbeats(logs[1]))


def test_a_front_outlives_its_scheduler(dask, processes, redis_url, expected):
    dask.grow_to(1)
    front = processes.worker(f"--cluster={dask.address}", f"--redis-url={redis_url}")
    post(front.http, HISTORY)
    for process in dask.scheduler, *dask.workers.values():
        process.kill()
        process.wait()
    assert front.http.get("/v1/trending").status_code == 503
    dask.start_scheduler()
    dask.grow_to(1)
    assert_same(answers(front.http, USERS, ITEMS), expected)
    stop(front)


def test_the_password_of_redis_does_not_pass_through_the_scheduler(dask, processes, start_redis):
    dask.grow_to(1)
    url = start_redis("--requirepass", "hunter2").url.replace("//", "//:hunter2@")
    with closing(Address(dask, record=True)) as scheduler:
        address = scheduler.url.replace("redis", "tcp")
        front = processes.worker(f"--cluster={address}", f"--redis-url={url}")
        post(front.http, EARLY)
        stop(front)
    assert b"PartitionActor" in scheduler.heard and b"hunter2" not in scheduler.heard


def test_evaluate_and_tune_spread_their_jobs(dask, processes):
    def figures(command):
        assert command.poll() == 0, command.log.read_text()
        return json.loads(command.out.read_text())

    dask.grow_to(2)
    Path("events.jsonl").write_text("\n".join(map(json.dumps, EVENTS)))
    evaluate = "evaluate", "events.jsonl", "--folds=2", "--json"
    here, there = (
        figures(processes.streamrec(*evaluate, *where))
        for where in ([], [f"--cluster={dask.address}"])
    )
    assert [row["metrics"] for row in there["rows"]] == [row["metrics"] for row in here["rows"]]
    search = "--similarity=cosine", "--trials=4", "--metric=rmse", "--json"
    tuned = figures(processes.streamrec("tune", "events.jsonl", *search, "--cluster", dask.address))
    assert [trial["value"] > 0 for trial in tuned["trials"]] == [True] * 4


def test_a_cluster_that_cannot_serve_is_refused_in_one_line(processes):
    empty = Dask(processes)
    logged(empty.scheduler, "Scheduler at")
    commands = {
        "needs a log that every machine can reach": ("worker", f"--cluster={empty.address}"),
        "has no workers": ("evaluate", f"--cluster={empty.address}"),
        "--cluster is empty": ("evaluate", "--cluster="),
        "cannot reach a Dask scheduler": ("evaluate", f"--cluster=tpc://127.0.0.1:{free_port()}"),
    }
    for words, command in [(w, processes.start("streamrec", *c)) for w, c in commands.items()]:
        assert command.wait(60) != 0
        (line,) = command.log.read_text().splitlines()
        assert words in line
