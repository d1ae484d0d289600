"""Shards beside one worker: the same answers, their share of the memory, and what they cost.

    python -m benchmarks.shards --data DIR [answers] [memory] [speed]

DIR holds ml-1m/ratings.csv. It starts a Redis Cluster of three nodes, a Dask scheduler and a Dask
worker process for each shard, all on loopback, and prints Markdown. It needs Linux and the extra
`dev`. The times mean something only on an idle machine.
"""

import argparse
import gc
import json
import os
import re
import sys
import time
import tracemalloc
from collections.abc import Callable, Iterable, Iterator
from contextlib import chdir, closing, contextmanager
from http.client import HTTPConnection
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from benchmarks.suite import sets
from streamrec import Client
from streamrec.engine import compile_kernels
from streamrec.log.partitions import opened
from streamrec.settings import load_settings
from streamrec.worker.replay import Replay
from tests.cluster.answers import answers, assert_same
from tests.cluster.processes import Dask, Processes, logged, stop
from tests.support.servers import RedisCluster

MEMORY_TARGET = 0.35
ASKED, SAMPLE, POSTED, PER_POST = 50, 300, 50_000, 1000


class Layout(NamedTuple):
    name: str
    partitions: int
    on_dask: bool


ONE = Layout("one worker", 1, False)


def on_dask(shards: int) -> Layout:
    return Layout(f"{shards} shard{'s' * (shards > 1)} on Dask", shards, True)


class Site:
    """Fresh servers for one layout."""

    def __init__(self, layout: Layout, redis: RedisCluster, processes: Processes) -> None:
        self.layout, self.redis, self._processes = layout, redis, processes
        self.settings = {"redis_url": redis.nodes[0].url, "partitions": layout.partitions}
        if layout.on_dask:
            self.dask = Dask(processes)
            self.dask.grow_to(layout.partitions)

    def start(self, *options: str) -> None:
        flags = [f"--{name.replace('_', '-')}={value}" for name, value in self.settings.items()]
        flags += [f"--cluster={self.dask.address}"] if self.layout.on_dask else []
        self.front = self._processes.worker(*flags, *options)
        logged(self.front, "ready: ")

    def append(self, frame: pd.DataFrame) -> None:
        with Client(**self.settings) as client:
            for start in range(0, len(frame), 1_000_000):
                client.rate_many(*(frame[c][start : start + 1_000_000] for c in sets.COLUMNS))

    def settle(self) -> dict[str, Any]:
        status = self.front.http.get("/v1/status?fresh=true&wait=600").json()
        assert not status["stale"], status
        return dict(status)

    def holders(self) -> list[Any]:
        shards = range(self.layout.partitions)
        return [
            self.dask.holder(self.front, n) if self.layout.on_dask else self.front for n in shards
        ]

    def stored_bytes(self) -> int:
        said = (node.call("INFO", "memory") for node in self.redis.nodes)
        return sum(int(re.findall(rb"used_memory:(\d+)", each)[0]) for each in said)


@contextmanager
def site_of(layout: Layout) -> Iterator[Site]:
    with (
        TemporaryDirectory() as folder,
        chdir(folder),
        closing(RedisCluster(Path(folder))) as redis,
        closing(Processes(folder, may_fork=False)) as processes,
    ):
        yield Site(layout, redis, processes)


def table(*headings: str) -> None:
    print()
    row(*headings)
    print("|" + "---|" * len(headings))


def row(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def sample(frame: pd.DataFrame, side: str, size: int) -> list[str]:
    return [str(id) for id in np.random.default_rng(0).choice(frame[side].unique(), size, False)]


def same_answers(frame: pd.DataFrame) -> None:
    """The last shard's Dask worker is killed right after the second third has been appended."""
    asked = sample(frame, "user", ASKED), sample(frame, "item", ASKED)
    first, second, third = (frame.iloc[rows] for rows in np.array_split(range(len(frame)), 3))
    catalog = [{"type": "item", "item": int(i), "categories": "odd"} for i in range(1, 4000, 2)]
    table("Layout", "Values compared", "Largest difference", "After the kill")
    expected = []
    for layout in ONE, *map(on_dask, (1, 2, 4)):
        with site_of(layout) as site:
            site.start("--snapshot-interval=1")
            site.front.http.post("/v1/events", json=catalog).raise_for_status()
            site.append(first)
            found = answers(site.front.http, *asked)
            site.append(second)
            if layout.on_dask:
                site.dask.kill_holder(site.front, layout.partitions - 1)
            site.append(third)
            if layout.on_dask:
                site.dask.grow_to(layout.partitions)
            later = answers(site.front.http, *asked)
        if layout is ONE:
            expected = [found, later]
            continue
        gaps = []
        for ours, theirs in zip((found, later), expected, strict=True):
            assert_same(ours, theirs)
            pairs = zip(ours, theirs, strict=True)
            gaps.append(max(abs(a - b) for (_, a), (_, b) in pairs if isinstance(a, float)))
        row(layout.name, f"{len(found) + len(later):,}", *(f"{gap:.1g}" for gap in gaps))


def resident(process: Any) -> int:
    return int(Path(f"/proc/{process.pid}/statm").read_text().split()[1]) * os.sysconf(
        "SC_PAGESIZE"
    )


def allocated(site: Site, item: str) -> Iterator[tuple[int, int]]:
    """Each partition's ratings, and the bytes that an engine keeps allocated for them."""
    settings = load_settings(**site.settings)
    with opened(settings, site.layout.partitions) as logs:
        for log in logs:
            tracemalloc.start()
            fold = Replay(log, settings)
            fold.load()
            fold.catch_up()
            fold.engine.similar(item)
            gc.collect()
            yield fold.engine.summary().ratings, tracemalloc.get_traced_memory()[0]
            tracemalloc.stop()


def memory(frame: pd.DataFrame) -> None:
    """Statistics get 1 MB, so that what a process grows by is its ratings.

    One item is asked about first, since the items' lists are laid out only when they are read.
    """
    compile_kernels()
    item = str(frame["item"].value_counts().index[-1])
    table(
        "Holder", "Ratings", "Allocated, MB", "Share", "Process grew, MB", "Share", "Bytes a rating"
    )
    whole, shares, notes = None, [], []
    for layout in ONE, on_dask(4):
        with site_of(layout) as site:
            site.start("--memory=1MB")
            idle, empty = list(map(resident, site.holders())), site.stored_bytes()
            stop(site.front)
            site.append(frame)
            logged_bytes, began = site.stored_bytes(), time.perf_counter()
            site.start("--memory=1MB")
            seconds = time.perf_counter() - began
            assert site.settle()["ratings"] == len(frame)
            site.front.http.get("/v1/similar", params={"id": item}, timeout=60).raise_for_status()
            grown = [resident(p) - before for p, before in zip(site.holders(), idle, strict=True)]
            front = f", and the front {resident(site.front) / 1e6:.0f} MB"
            stop(site.front)
            log, snapshot = logged_bytes - empty, site.stored_bytes() - logged_bytes
            notes.append(
                f"- With {layout.name}, a start takes {seconds:.0f} s, and an empty holder "
                f"{max(idle) / 1e6:.0f} MB{front if layout.on_dask else ''}. "
                f"Redis takes {log / len(frame):.1f} bytes a rating for packed entries, and "
                f"{snapshot / len(frame):.1f} for a snapshot."
            )
            for n, ((ratings, held), grew) in enumerate(
                zip(allocated(site, item), grown, strict=True)
            ):
                whole = whole or (held, grew)
                shares += [held / whole[0]] if layout.on_dask else []
                row(
                    f"shard {n} of 4" if layout.on_dask else layout.name,
                    *(f"{ratings:,}", f"{held / 1e6:,.0f}", f"{held / whole[0]:.0%}"),
                    *(f"{grew / 1e6:,.0f}", f"{grew / whole[1]:.0%}", f"{grew / ratings:.0f}"),
                )
    print("", *notes, sep="\n")
    if max(shares) > MEMORY_TARGET:
        sys.exit(f"a shard holds {max(shares):.0%}, over the target of {MEMORY_TARGET:.0%}")


def latency(ask: Callable[[Any], object], about: Iterable[Any]) -> str:
    times = []
    for each in about:
        began = time.perf_counter()
        ask(each)
        times.append(1000 * (time.perf_counter() - began))
    return "{:.1f} / {:.1f}".format(*np.percentile(times, [50, 99]))


def speed_of(site: Site, frame: pd.DataFrame) -> list[str]:
    site.start()
    users, items = sample(frame, "user", SAMPLE), sample(frame, "item", SAMPLE)
    bulk, posted = frame[:-POSTED], frame[-POSTED:].to_dict("records")
    http = HTTPConnection("127.0.0.1", site.front.http.base_url.port)

    def ask(path: str, body: object = None) -> Any:
        sent = json.dumps(body) if body else None
        http.request("POST" if body else "GET", path, sent, {"content-type": "application/json"})
        response = http.getresponse()
        answer = json.load(response)
        assert response.status == 200 and not answer.get("stale"), answer
        return answer

    def recommend(user: str) -> None:
        ask(f"/v1/recommend?user={user}")

    def rate_and_recommend(pair: tuple[str, str]) -> None:
        receipt = ask("/v1/events", {"user": pair[0], "item": pair[1], "rating": 5})
        ask(f"/v1/recommend?user={pair[0]}&after={receipt['position']}")

    began = time.perf_counter()
    site.append(bulk)
    site.settle()
    cells = [f"{len(bulk) / (time.perf_counter() - began):,.0f}"]
    pairs = list(zip(users, items, strict=True))
    latency(recommend, users)
    cells.append(latency(recommend, users))
    latency(lambda pair: ask("/v1/predict?user={}&item={}".format(*pair)), pairs)
    cells.append(latency(lambda pair: ask("/v1/predict?user={}&item={}".format(*pair)), pairs))
    cells.append(latency(rate_and_recommend, pairs))
    began = time.perf_counter()
    for start in range(0, POSTED, PER_POST):
        ask("/v1/events", posted[start : start + PER_POST])
    site.settle()
    cells.insert(1, f"{POSTED / (time.perf_counter() - began):,.0f}")
    http.close()
    return cells


def speed(frame: pd.DataFrame) -> None:
    rates = "Packed, events/s", "By HTTP, events/s"
    table("Layout", *rates, "`recommend`, ms", "`predict`, ms", "Rate, then `recommend`, ms")
    for layout in ONE, Layout("2 shards on threads", 2, False), on_dask(1), on_dask(2):
        with site_of(layout) as site:
            row(layout.name, *speed_of(site, frame))


PARTS = {"answers": ("ml-1m", same_answers), "memory": ("20m", memory), "speed": ("ml-1m", speed)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)}; else all")
    parser.add_argument("--data", type=Path, help="a folder that holds ml-1m")
    parser.add_argument(
        "--cache", type=Path, default=Path("build/bench"), help="for generated sets"
    )
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - PARTS.keys():
        parser.error(f"unknown part {unknown.pop()!r}; choose from {', '.join(PARTS)}")
    for name in [name for name in os.environ if name.startswith("STREAMREC_")]:
        del os.environ[name]
    arguments.cache.mkdir(parents=True, exist_ok=True)
    for part in arguments.parts or PARTS:
        name, measure = PARTS[part]
        measure(sets.load(name, arguments.data, arguments.cache))


if __name__ == "__main__":
    main()
