"""What it costs to log every list that is shown: ten impressions each, at 1,000 lists a second."""

import time
from concurrent.futures import ThreadPoolExecutor
from itertools import count, cycle
from typing import Any

import hiredis
import numpy as np

from benchmarks.suite.case import Case, some
from benchmarks.suite.measuring import Lines, bounded, duration, require, timed, versus
from benchmarks.suite.servers import EXACT, STREAM, Worker, warm_worker

LISTS_A_SECOND, SECONDS, LISTS_A_CHUNK = 1000, 3, 5


def impressions(case: Case) -> Lines:
    users, clock = some(case.frame["user"], 2000), count(int(case.frame["timestamp"].max()))
    quiet, busy, behind = list[float](), list[float](), []
    with warm_worker(case.frame) as worker, ThreadPoolExecutor(1) as thread:
        lists = cycle([worker.ask("recommend", user=user) for user in users])
        for _ in range(case.repeats):
            chunks = [
                b"".join(_xadds(next(lists), next(clock)) for _ in range(LISTS_A_CHUNK))
                for _ in range(SECONDS * LISTS_A_SECOND // LISTS_A_CHUNK)
            ]
            quiet += _latencies(worker, users)
            sending = thread.submit(worker.produce, chunks, LISTS_A_CHUNK / LISTS_A_SECOND)
            busy += _latencies(worker, users)
            sending.result()
            behind.append(timed(lambda: worker.ask("status", **EXACT))[0])
        seconds, report = timed(lambda: worker.ask("report", **EXACT))
    counted, sent = report["variants"][0]["impressions"], 10 * len(busy)
    require(counted == sent, f"the report counts {counted:,} impressions of {sent:,}")
    for name, figure in ("median", np.median), ("mean", np.mean):
        work = f"`recommend` beside 10,000 impressions a second, {name}"
        yield versus(work, figure(busy), "without them", figure(quiet), 1 / 1.2)
    yield bounded("Behind at the end", max(behind), 1, duration)
    yield bounded(f"The report on {sent:,} impressions", seconds, None, duration)


def _xadds(answer: dict[str, Any], moment: int) -> bytes:
    shared = "type", "impression", "user", answer["user"], "recommendation", answer["id"]
    return b"".join(
        hiredis.pack_command(
            ("XADD", STREAM, "*", *shared, "item", row["item"], "timestamp", moment)
        )
        for row in answer["items"]
    )


def _latencies(worker: Worker, users: list[Any]) -> list[float]:
    latencies, upcoming = [], cycle(users)
    with worker.connect() as link:
        began = time.perf_counter()
        for at in range(SECONDS * LISTS_A_SECOND):
            time.sleep(max(0, began + at / LISTS_A_SECOND - time.perf_counter()))
            asked = time.perf_counter()
            link.send("GET", f"/v1/recommend?user={next(upcoming)}")
            link.receive()
            latencies.append(time.perf_counter() - asked)
    return latencies
