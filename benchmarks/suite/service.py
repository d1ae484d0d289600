"""Whole processes: the command line, and a worker on Redis that answers over HTTP."""

import json
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from functools import partial
from itertools import cycle
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from redis import Redis

from benchmarks.suite.case import Case, pieces, some
from benchmarks.suite.measuring import (
    Line,
    Lines,
    Sides,
    alternately,
    bounded,
    duration,
    megabytes,
    peak_memory,
    rate,
    require,
    timed,
    versus,
)
from benchmarks.suite.servers import (
    EXACT,
    HOST,
    STREAM,
    STREAMREC,
    Http,
    Worker,
    run,
    serving,
    warm_worker,
    xadds,
)

CONNECTIONS = 8
SCALE_RATE = 20_000
SCALE_SECONDS = 15
QUERIES_A_SECOND = 50
COSTLY_PAUSE = 0.5


def drain(case: Case) -> Lines:
    start, rest = case.cut()
    size = min(100_000, len(rest) // case.repeats)
    users, ours, theirs = some(start["user"], 100), [], []
    with warm_worker(start) as worker, Redis(HOST, worker.redis_port) as redis:

        def read(position: bytes) -> None:
            left = size
            while left:
                ((_, entries),) = redis.xread({STREAM: position}, count=1000)
                position, left = entries[-1][0], left - len(entries)

        for part in pieces(rest[: size * case.repeats], size):
            commands, end = xadds(part), redis.xinfo_stream(STREAM)["last-generated-id"]
            with worker.paused():  # so that both sides find the same entries waiting
                worker.produce([commands])
                theirs.append(timed(partial(read, end))[0])
            ours.append(timed(lambda: worker.ask("recommend_many", users=users, **EXACT))[0])
            worker.settle()
        worker.require_ratings(len(start) + size * case.repeats)
    work, peer = "XADD entries drained, to exact answers for 100 users", "a bare XREAD loop"
    note = f"{size:,} entries"
    yield versus(
        work, median(ours) / size, peer, median(theirs) / size, case.target(1, 0.5), note, rate
    )


def ingest(case: Case) -> Lines:
    file = case.cache / f"{case.name}-{'shuffled' if case.shuffled else 'time'}.csv"
    if not file.exists():
        import duckdb

        writing = file.with_suffix(".partial")
        duckdb.from_df(case.frame.astype({"rating": int})).write_csv(str(writing))
        writing.replace(file)
    user = str(case.frame["user"][0])

    def ours() -> None:
        with TemporaryDirectory(dir=".") as folder:
            run(STREAMREC, "ingest", file, cwd=folder)
            answer = json.loads(run(STREAMREC, "recommend", user, "--json", cwd=folder))
        require(len(answer["items"]) == 10 and not answer["note"], "a fallback answered")

    script = Path(__file__).with_name("implicit_script.py")
    sides: Sides = {"ours": ours, "theirs": partial(run, sys.executable, "-P", script, file, user)}
    seconds, _ = alternately(sides, case.repeats)
    work, peer = "`ingest` of a CSV, then `recommend`", "pandas and implicit"
    yield versus(work, seconds["ours"], peer, seconds["theirs"], case.target(1, 2), "embedded log")


def commands(case: Case) -> Lines:
    with warm_worker(case.frame) as worker:
        query = ["recommend", str(case.frame["user"][0]), "--redis-url", worker.store]
        for work, arguments, imports, within in [
            ("`streamrec --help`", ["--help"], "import typer", 1.5),
            ("`streamrec recommend`, with a worker", query, "import typer, redis", 2),
        ]:
            sides = {
                "ours": partial(run, STREAMREC, *arguments),
                "theirs": partial(run, sys.executable, "-c", imports),
            }
            seconds, _ = alternately(sides, 2 * case.repeats + 1)
            note = (
                f"takes {seconds['ours'] / seconds['theirs']:.2f} times as long; at most {within}"
            )
            yield versus(work, seconds["ours"], f"`{imports}`", seconds["theirs"], 1 / within, note)


def http(case: Case) -> Lines:
    """With 1,000 events a second arriving throughout."""
    start, rest = case.cut()
    users = some(start["user"], 2000)
    size = min(2000, len(rest) // (3 + case.repeats))
    bare = ["-m", "uvicorn", "benchmarks.suite.bare_app:app", "--host", HOST, "--no-access-log"]
    with warm_worker(start) as worker, serving(sys.executable, *bare) as (bare_port, _):
        with worker.traffic(rest[: 3 * size], 1000) as end:
            delays = _delays(worker, users, end, rest)
        p50, p99 = np.quantile(delays, [0.5, 0.99])
        work = "XADD to a changed answer over HTTP"
        yield bounded(f"{work}, p50", p50, 0.02, duration, f"{len(delays)} probes")
        yield bounded(f"{work}, p99", p99, None, duration)

        targets = [f"/v1/recommend?user={user}" for user in users]
        ours, theirs = [], {"async": list[float](), "def": list[float]()}
        for part in pieces(rest[3 * size :], size)[: case.repeats]:
            with worker.traffic(part, 1000) as end:
                ours.append(_seconds_a_request(worker.port, targets, end))
            with worker.paused():
                for route, times in theirs.items():
                    end = time.perf_counter() + 1
                    times.append(_seconds_a_request(bare_port, [f"/{route}"], end))
        work, note = "Requests to `/v1/recommend`", f"{CONNECTIONS} connections"
        for route, times in theirs.items():
            peer = f"a bare FastAPI route, `{route}`"
            yield versus(work, median(ours), peer, median(times), 0.5, note, rate)
        yield bounded("The worker's peak memory", peak_memory(worker.pid), 1.5e9, megabytes)


def _delays(worker: Worker, users: list[int], end: float, rest: pd.DataFrame) -> list[float]:
    """Rate a user's best item, and ask until it has left their list."""
    delays, moment = [], int(rest["timestamp"].iloc[0])
    with worker.connect() as link, Redis(HOST, worker.redis_port) as redis:

        def listed(user: int) -> list[str]:
            return [found["item"] for found in link.ask("recommend", user=user)["items"]]

        for user in users:
            best = listed(user)[0]
            time.sleep(0.01)
            if (began := time.perf_counter()) > end:
                break
            redis.xadd(STREAM, {"user": user, "item": best, "rating": 5, "timestamp": moment})
            while best in listed(user):
                require(time.perf_counter() < began + 10, "an event changed no answer in 10 s")
            delays.append(time.perf_counter() - began)
    return delays


def _seconds_a_request(port: int, targets: list[str], end: float) -> float:
    with ExitStack() as stack:
        links = [stack.enter_context(closing(Http(port))) for _ in range(CONNECTIONS)]
        began, answered, upcoming = time.perf_counter(), 0, cycle(targets)
        for link in links:
            link.send("GET", next(upcoming))
        while time.perf_counter() < end:
            for link in links:
                link.receive()
                link.send("GET", next(upcoming))
            answered += len(links)
        for link in links:
            link.receive()
        return (time.perf_counter() - began) / (answered + len(links))


def scale(case: Case) -> Lines:
    yield from _under_traffic(case, SCALE_RATE)


def centered(case: Case) -> Lines:
    """Queries on sums of centred ratings, of which an event moves all its user's pairs."""
    pairs = case.frame.sample(1000, random_state=1)[["user", "item"]].to_dict("records")
    lists = [
        {"user": user, "similarity": "adjusted-cosine"} for user in some(case.frame["user"], 1000)
    ]
    for per_second in SCALE_RATE, SCALE_RATE // 10:
        yield from _under_traffic(case, per_second, Costly("adjusted-cosine", "recommend", lists))
        yield from _under_traffic(case, per_second, Costly("predict", "predict", pairs))


class Costly(NamedTuple):
    """Queries that a second client sends meanwhile, with a pause after each answer."""

    name: str
    route: str
    parameters: list[dict[str, Any]]

    def latencies(self, worker: Worker, end: float) -> list[float]:
        delays, upcoming = [], cycle(self.parameters)
        while time.perf_counter() < end:
            delays.append(timed(partial(worker.ask, self.route, **next(upcoming)))[0])
            time.sleep(COSTLY_PAUSE)
        return delays


def _under_traffic(case: Case, per_second: int, costly: Costly | None = None) -> Lines:
    """Random ratings are held back, then sent as new or, when shuffled, with their old times."""
    size = min(per_second * SCALE_SECONDS, len(case.frame) // 5 // 100 * 100)
    held = case.frame.sample(size, random_state=0)
    start, seconds = case.frame.drop(held.index), size / per_second
    if not case.shuffled:
        held["timestamp"] = start["timestamp"].max() + np.arange(size) / per_second
    Path("worker.toml").write_text(f"snapshot_interval = {seconds / 3}")
    users = some(start["user"], 2000)
    with warm_worker(start, "--config", "worker.toml") as worker, ThreadPoolExecutor(1) as thread:
        if costly:
            worker.ask(costly.route, **costly.parameters[-1])
        with worker.traffic(held, per_second) as end:
            other = costly and thread.submit(costly.latencies, worker, end)
            delays = _latencies(worker, users, end - seconds, end)
        age = worker.ask("status", **EXACT)["snapshot_age"]
        behind = time.perf_counter() - end
        own_delays = other.result() if other else []
        worker.require_ratings(len(case.frame))
        memory = peak_memory(worker.pid)
    under = f"{per_second:,} events a second{f', beside {costly.name}' if costly else ''}"
    saved = "a" if age is not None and age < seconds + behind else "**no**"
    note = f"{size:,} events; {saved} snapshot was completed meanwhile"
    yield bounded(f"{under}: behind at the end", behind, 1, duration, note)
    yield _p99(f"{under}: p99 of recommend", delays, 0.05)
    if costly:
        most = None if per_second == SCALE_RATE else 0.1
        yield _p99(f"{under}: its own p99", own_delays, most)
    yield bounded(f"{under}: the worker's peak memory", memory, 2.5e9, megabytes)


def _latencies(worker: Worker, users: list[Any], start: float, end: float) -> list[float]:
    """From when a query is due, so that a stall counts for each query that it holds up."""
    delays, step = list[float](), 1 / QUERIES_A_SECOND
    with worker.connect() as link:
        for due, user in zip(np.arange(start, end, step), cycle(users), strict=False):
            time.sleep(max(0, due - time.perf_counter()))
            link.ask("recommend", user=user)
            delays.append(time.perf_counter() - due)
            if (now := time.perf_counter()) > end + 1:  # the rest have waited at least so long
                return delays + list(now - np.arange(due, end, step)[1:])
    return delays


def _p99(work: str, delays: list[float], most: float | None) -> Line:
    p50, p99 = np.quantile(delays, [0.5, 0.99])
    return bounded(work, p99, most, duration, f"p50 {duration(p50)}; {len(delays)} queries")
