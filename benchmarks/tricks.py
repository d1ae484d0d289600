"""What each of the engine's speed tricks gains: the time without it over the time with it.

    python benchmarks/tricks.py DATA/ml-1m/ratings.csv --prepare    # compiles; takes minutes
    python benchmarks/tricks.py DATA/ml-1m/ratings.csv [TRICK ...]

Each trick is replaced by the plain way in a process of its own, which times the work that the trick
is meant for, or all work with `--all-work`. A time is the best of ten runs, or of four if long.
"""

import argparse
import functools
import json
import math
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import numba
import numpy as np
from numba.extending import intrinsic, register_jitable

CACHE = Path(tempfile.gettempdir(), "streamrec-tricks")
LONG_TAIL = {"ratings": 1_000_000, "users": 40_000, "items": 100_000}
Columns = list[Any]
Timed = Callable[[], object]


def replace(path: str, value: object) -> None:
    """Set `module:name` or `module:Class.name`, before any module that uses it is imported."""
    module, _, names = path.partition(":")
    *owners, name = names.split(".")
    owner = functools.reduce(getattr, owners, import_module(f"streamrec.{module}"))
    getattr(owner, name)  # fails if the trick has been renamed
    setattr(owner, name, value)


allocating = numba.njit(_nrt=True, nogil=True)


@intrinsic
def no_prefetch(_, array, index):
    return numba.void(array, numba.int64), lambda *_: None


@register_jitable(_nrt=False)
def move_in_a_loop(source, start, target, to, size):
    if to <= start:
        for k in range(size):
            target[np.uint64(to + k)] = source[np.uint64(start + k)]
    else:
        for k in range(size - 1, -1, -1):
            target[np.uint64(to + k)] = source[np.uint64(start + k)]


@allocating
def sort_with_argsort(keys, picks, size):
    if (keys[1:size] >= keys[: max(size - 1, 0)]).all():
        return 0
    order = np.argsort(keys[:size], kind="mergesort")
    keys[:size], picks[:size] = keys[order], picks[order]
    return 0


@allocating
def kth_with_partition(values, k, buffer):
    rest = values[~np.isnan(values)]
    return np.partition(rest, len(rest) - k)[len(rest) - k] if len(rest) >= k else -math.inf


def group_with_argsort(keys, scratch):
    order = np.argsort(keys, kind="stable").astype(np.int32)
    ordered = keys[order]
    starts = np.flatnonzero(np.diff(ordered, prepend=-1))
    return ordered[starts].astype(np.int32), np.append(starts, len(keys)), order


def unique(values):
    distinct, codes = np.unique(values, return_inverse=True)
    return distinct, codes.astype(np.int32)


def counted_references(function):
    return import_module("streamrec.jit.compile").kernel(function)


class Trick(NamedTuple):
    path: str
    plain: object
    work: str
    recompile: str = ""
    """Patterns for the cached kernels that the replacement changes."""


TRICKS = {
    "symmetric": Trick("engine.statistics.build:symmetric_cost", lambda *_: math.inf, "lists"),
    "simd": Trick("engine.statistics.build_simd:HEAVY_SHARE", math.inf, "lists"),
    "prefilter": Trick("engine.neighbors.select:Stages.prefilter", lambda *_: None, "lists"),
    "row-cache": Trick("engine.statistics.cache:RowCache.vacancies", lambda _: 0, "rounds write"),
    "repair": Trick("engine.statistics.shortlists:MIN_WIDTH", math.inf, "tail-session"),
    "moments": Trick("engine.statistics.build:moments_for", lambda _: None, "predict"),
    "moment-tiles": Trick("engine.statistics.build:tiles_for", lambda *_: [], "centered"),
    "centered-totals": Trick("engine.statistics.totals:CENTERED", (), "forecasts"),
    "lanes": Trick("jit.arrays:LANES", 1 << 20, "forecasts", "arrays.*"),
    "threads": Trick("threads:THREADS", 1, "load lists rounds"),
    "write-buffer": Trick("engine.ratings.write_buffer:MAX_BUFFERED", 1, "singles"),
    "quick-loading": Trick("jit.compile:QUICK_LOADING", False, "start", "*"),
    "prefetch": Trick("jit.intrinsics:prefetch", no_prefetch, "batches top tail-rounds", "*"),
    "bare": Trick("jit.compile:bare", counted_references, "load late lists rounds top", "*"),
    "memmove": Trick(
        "jit.intrinsics:move", move_in_a_loop, "batches late", "pool.* by_user.* delta.*"
    ),
    "merge-sort": Trick("jit.sort:sort_by", sort_with_argsort, "shuffled late", "conflicts.*"),
    "counting-sort": Trick("jit.sort:group", group_with_argsort, "load shuffled"),
    "quickselect": Trick(
        "jit.topk:kth_highest", kth_with_partition, "lists", "topk.* prefilter.* build_s* cache.*"
    ),
    "rank-sort": Trick("jit.topk:COUNTED_SORT", 0, "lists", "topk.*"),
    "integer-ids": Trick("ids:distinct_integers", unique, "load"),
    "object-ids": Trick("ids:_MANY_OBJECTS", math.inf, "tail-load"),
}


def loaded(columns: Columns, stop: int | None = None) -> Any:
    engine = import_module("streamrec").Recommender()
    engine.rate_many(*(column[:stop] for column in columns))
    return engine


def shuffled(columns: Columns) -> Columns:
    order = np.random.default_rng(0).permutation(len(columns[0]))
    return [column[order] for column in columns]


def load(columns: Columns) -> Timed:
    return lambda: loaded(columns).summary()


def first(columns: Columns) -> Timed:
    """A load, and the first top-10."""
    return lambda: loaded(columns).recommend(columns[0][0])


def lists(columns: Columns) -> Timed:
    """Every item's top-100 cosine list."""
    engine, items = loaded(columns), list(dict.fromkeys(columns[1].tolist()))
    return lambda: engine.similar_many(items, similarity="cosine", selector="top-k:k=100")


def centered(columns: Columns) -> Timed:
    """A first top-10 by adjusted cosine for each of a few users."""
    engine, users = loaded(columns), columns[0][::200_000].tolist()
    engine.recommend(users[0])
    return lambda: [engine.recommend(user, similarity="adjusted-cosine") for user in users]


def stream(columns: Columns, size: int, turns: int, asked: int) -> Timed:
    """From 80% of a set on, `turns` of `size` events, each followed by `asked` exact top-10s."""
    begin = len(columns[0]) * 4 // 5
    engine, users = loaded(columns, begin), columns[0][: begin : begin // 30].tolist()
    engine.recommend_many(users)

    def run() -> None:
        for start in range(begin, begin + size * turns, size):
            if size == 1:
                engine.rate(*(column.item(start) for column in columns))
            else:
                engine.rate_many(*(column[start : start + size] for column in columns))
            for user in columns[0][start : start + size : max(1, size // 10)][:asked].tolist():
                engine.recommend(user)
        engine.recommend(users[0])

    return run


def session(columns: Columns) -> Timed:
    """One user's next events, each followed by their exact top-10."""
    engine, user = loaded(columns), columns[0].item(-1)
    engine.recommend(user)

    def run() -> None:
        for item in columns[1][:100].tolist():
            engine.rate(user, item, 5)
            engine.recommend(user)

    return run


def top(columns: Columns) -> Timed:
    """Top-10s from cached lists."""
    engine, users = loaded(columns), columns[0][::500].tolist()
    engine.recommend_many(users)
    return lambda: [engine.recommend(user) for user in users]


def predict(columns: Columns) -> Timed:
    engine = loaded(columns)
    cells = list(zip(*(column[::20_000].tolist() for column in columns[:2]), strict=True))
    return lambda: [engine.predict(*cell) for cell in cells]


def forecasts(columns: Columns) -> Timed:
    """From 80% of a shuffled set on, turns of 2,000 events in small batches, and a prediction."""
    columns, begin = shuffled(columns), len(columns[0]) * 4 // 5
    engine, cell = loaded(columns, begin), (columns[0].item(0), columns[1].item(0))
    engine.predict(*cell)

    def run() -> None:
        for start in range(begin, begin + 20_000, 200):
            engine.rate_many(*(column[start : start + 200] for column in columns))
            engine.summary()  # which applies them
            if start // 200 % 10 == 0:
                engine.predict(*cell)

    return run


WORK: dict[str, Callable[[Columns], Timed]] = {
    "load": load,
    "shuffled": lambda columns: load(shuffled(columns)),
    "first": first,
    "lists": lists,
    "centered": centered,
    "rounds": lambda columns: stream(columns, 1000, 8, 10),
    "write": lambda columns: stream(columns, 1, 30, 1),
    "batches": lambda columns: stream(columns, 1000, 100, 0),
    "late": lambda columns: stream(shuffled(columns), 1000, 50, 0),
    "singles": lambda columns: stream(columns, 1, 3000, 0),
    "session": session,
    "top": top,
    "predict": predict,
    "forecasts": forecasts,
}
ALL_WORK = ["start", *WORK, "tail-load", "tail-first", "tail-rounds", "tail-write", "tail-session"]
"""`start` is a new process's first answer. `tail-` is work on the generated long-tail set."""


@functools.cache
def columns_of(name: str) -> Columns:
    with np.load(CACHE / f"{name}.npz") as stored:
        columns = list(stored.values())
    if name == "tail":  # UUIDs, as the objects that a data frame holds
        columns[:2] = (names.astype(object)[columns[k]] for k, names in enumerate(columns[4:]))
    return columns[:4]


def save_sets(path: Path) -> None:
    from streamrec.synthetic import generate

    table = np.loadtxt(path, delimiter=",", skiprows=1)
    users, items, ratings, times = table[table[:, 3].argsort(kind="stable")].T
    np.savez(CACHE / "ml.npz", users.astype(int), items.astype(int), ratings, times)
    tail = generate(**LONG_TAIL, uuids=True)
    columns = tail.users.codes, tail.items.codes, tail.ratings, tail.times
    np.savez(CACHE / "tail.npz", *columns, np.array(tail.users.names), np.array(tail.items.names))


def seconds(work: str, runs: int) -> float:
    if work == "start":
        loaded([[1, 1, 2], [1, 2, 1], [5, 4, 3]]).recommend(2)
        return time.process_time()
    name, _, work = work.rpartition("-")
    columns, times = columns_of(name or "ml"), list[float]()
    while len(times) < runs and (len(times) < 2 or min(times) < 0.3):
        timed = WORK[work](columns)
        began = time.perf_counter()
        timed()
        times.append(time.perf_counter() - began)
    return min(times)


def in_a_process(name: str, work: list[str], runs: int) -> dict[str, float]:
    cache = CACHE / "none"
    if name in TRICKS and TRICKS[name].recompile:
        cache = CACHE / name
        if not cache.exists():
            stale = shutil.ignore_patterns(*TRICKS[name].recompile.split())
            shutil.copytree(CACHE / "none", cache, ignore=stale)
    command = [sys.executable, "-X", "faulthandler", __file__, "--child", name, str(runs), *work]
    environment = os.environ | {"NUMBA_CACHE_DIR": str(cache)}
    return json.loads(subprocess.check_output(command, env=environment))


def child(name: str, runs: str, *work: str) -> None:
    if name in TRICKS:
        replace(*TRICKS[name][:2])
    import_module("streamrec.jit.interpret").stop_interpreting()
    print(json.dumps({each: seconds(each, int(runs)) for each in work}))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ratings", type=Path)
    parser.add_argument("tricks", nargs="*", default=list(TRICKS), help=", ".join(TRICKS))
    parser.add_argument("--prepare", action="store_true", help="compile, and time nothing")
    parser.add_argument("--all-work", action="store_true")
    given = parser.parse_args()
    plan = {n: ALL_WORK if given.all_work else TRICKS[n].work.split() for n in given.tricks}
    needed = [work for work in ALL_WORK if any(work in own for own in plan.values())]
    if given.prepare:
        CACHE.mkdir(exist_ok=True)
        save_sets(given.ratings)
        in_a_process("none", needed, 1)
        for name in filter(lambda name: TRICKS[name].recompile, plan):
            in_a_process(name, plan[name], 1)
        return
    for name, work in plan.items():
        # Alternately, as the machine's speed drifts.
        runs = [in_a_process(each, work, 5) for each in ("none", name) * 2]
        for each in work:
            usual, plain = (min(run[each] for run in runs[side::2]) for side in (0, 1))
            print(f"{name}, {each}: {1000 * usual:.0f} ms, {plain / usual:.2f}x", flush=True)


if __name__ == "__main__":
    child(*sys.argv[2:]) if sys.argv[1:2] == ["--child"] else main()
