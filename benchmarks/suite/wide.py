"""Every feature through Python, HTTP and the command line, the worst gap first.

One worker serves all three, so a model is fitted once. A query's gap is its time over a plain
`recommend`'s through the same interface. The gap of a first answer, which builds statistics or fits
a model, and that of a job on all ratings, is its time over that of loading the set.
"""

import json
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from itertools import cycle
from statistics import median
from typing import Any

from benchmarks.suite.case import Case, choosing, columns, loaded, some
from benchmarks.suite.measuring import Lines, duration, figure, reason, require, timed
from benchmarks.suite.servers import STREAMREC, Http, run
from streamrec import Client, Recommender
from streamrec.evaluation import Dataset, Holdout, evaluate
from streamrec.files import write_ratings
from streamrec.plugin import Combiner
from streamrec.plugin.registry import Registry
from streamrec.server.run import BackgroundWorker
from streamrec.settings import load_settings
from streamrec.synthetic import TASTES

_INTERFACES = ("First answer", "Python", "HTTP", "CLI")
HEADER = ("Set", "Feature", "Gap", *_INTERFACES, "Notes")
_CALLS = 15
_SECONDS_EACH, _SECONDS_TO_WARM = 0.3, 2.0
_FIT_SECONDS = 40
_RESERVED_SECONDS = _FIT_SECONDS + 10
_UNREACHED = "not reached; raise --limit"
_USUAL = "recommend", "predict", "similar", "history", "recommend_for", "trending"
_SUBJECTS = {
    "interactions": ["user"],
    "search": ["text"],
    "audience": ["item"],
    "report": [],
    "recommend": ["user"],
    "predict": ["user", "item"],
    "similar": ["id"],
    "history": ["user"],
    "recommend_for": ["items"],
    "trending": [],
}


@dataclass
class Feature:
    name: str
    on_all_ratings: bool = False
    seconds: dict[str, float] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def time(
        self,
        interface: str,
        work: Callable[[], object],
        calls: int = 1,
        limit: float = _SECONDS_EACH,
    ) -> None:
        times: list[float] = []
        try:
            while len(times) < calls and sum(times) < limit:
                times.append(timed(work)[0])
            self.seconds[interface] = median(times)
        except Exception as error:
            self.notes.append(f"{interface}: {reason(error)}")

    def gap(self, plain: "Feature", loading: float) -> tuple[float, str]:
        def usual(interface: str) -> float:
            if interface == "First answer" or self.on_all_ratings:
                return loading
            return plain.seconds[interface]

        gaps = ((seconds / usual(name), name) for name, seconds in self.seconds.items())
        return max(gaps, default=(float("inf"), "failed"))


def _queries(items: list[Any]) -> Iterator[tuple[str, dict[str, Any]]]:
    for query in _USUAL:
        yield query, {}
    for query in "recommend", "predict", "similar":
        yield query, {"by": "user"}
    for query in "recommend", "predict":
        yield query, {"explain": True}
    options: dict[str, Any] = {
        "categories": TASTES[0],
        "exclude_categories": TASTES[0],
        "candidates": items,
        "exclude": items,
        "offset": 100,
        "n": 1000,
        "keep_seen": True,
        "diversity": 0.5,
    }
    for name, value in options.items():
        yield "recommend", {name: value}
    registry = Registry()
    for each in registry.describe().components:
        if each.kind == "metric":  # no query names one
            continue
        rates = each.kind == "combiner" and registry.create(Combiner, each.name).gives != "score"
        yield "predict" if rates else "recommend", choosing(each)


def _flags(options: dict[str, Any]) -> Iterator[str]:
    for name, given in options.items():
        flag = f"--{name.replace('_', '-')}"
        if isinstance(given, dict):
            given = [f"{key}={value}" for key, value in given.items()]
        for value in given if isinstance(given, list) else [given]:
            yield flag if value is True else f"{flag}={value}"


def _timed_query(
    running: BackgroundWorker, query: str, options: dict[str, Any], ids: dict[str, list[Any]]
) -> Feature:
    named = (f"{k}={f'{len(v)} ids' if isinstance(v, list) else v}" for k, v in options.items())
    feature, engine = Feature(f"`{' '.join([query, *named])}`"), running.worker.engine
    pools = ids | {"id": ids[options.get("by", "item")]}
    subjects = [{name: pools[name][at] for name in _SUBJECTS[query]} for at in range(_CALLS)]
    upcoming = cycle(subjects)

    def python() -> None:
        getattr(engine, query)(**next(upcoming), **options)

    def first_answer() -> None:
        python()
        end = time.monotonic() + _FIT_SECONDS
        while any(fit.fitting for fit in engine.summary().models):
            require(time.monotonic() < end, f"no fit within {_FIT_SECONDS} s")
            time.sleep(0.02)
        for fit in engine.summary().models:
            require(not fit.error or fit.model != options.get("model"), str(fit.error))

    feature.time("First answer", first_answer)
    if feature.seconds:
        feature.time("Python", python, _CALLS, _SECONDS_TO_WARM)  # builds these users' lists
        feature.time("Python", python, _CALLS)
        route, words = query, [query, *map(str, subjects[0].values())]
        if query == "recommend_for":  # elsewhere, a guest is `recommend` with items
            upcoming = cycle({"item": each["items"]} for each in subjects)
            route, words = "recommend", ["recommend", *_flags(next(upcoming))]
        in_url = {k: json.dumps(v) if isinstance(v, dict) else v for k, v in options.items()}
        with closing(Http(running.port)) as http:
            feature.time("HTTP", lambda: http.ask(route, **next(upcoming), **in_url), _CALLS)
        feature.time("CLI", partial(run, STREAMREC, *words, *_flags(options)))
    return feature


def _jobs(case: Case, engine: Recommender) -> Iterator[Feature]:
    for suffix in "csv", "parquet", "jsonl":
        export, file = Feature(f"`export` as {suffix}", True), f"ratings.{suffix}"
        export.time("Python", partial(write_ratings, file, engine.dump()))
        if suffix == "csv":
            export.time("CLI", partial(run, STREAMREC, "export", file))
        yield export

    data, queries = Dataset.from_columns(*columns(case.frame)), 500
    holdout = Feature("`evaluate` on a hold-out", True)
    holdout.time("Python", lambda: evaluate(data, protocol=Holdout(queries=queries)))
    yield holdout
    replay = Feature(f"`evaluate`, a replay with {queries} queries", True)
    replay.time("CLI", partial(run, STREAMREC, "evaluate", "ratings.csv", f"--queries={queries}"))
    yield replay


def _forget(running: BackgroundWorker, engine: Recommender, users: list[Any]) -> Feature:
    """Python gets an engine of its own, as the worker's takes events only from the log."""

    def python() -> None:
        engine.forget(users.pop())
        engine.recommend(users[0])

    def over_http() -> None:
        http.ask("events", type="forget", user=users.pop())
        http.ask("recommend", user=users[0], fresh=True)

    feature = Feature("`forget`, and except on the CLI an exact top-10 after it")
    engine.recommend(users[0])
    feature.time("Python", python, _CALLS)
    with closing(Http(running.port)) as http:
        feature.time("HTTP", over_http, _CALLS)
    feature.time("CLI", partial(run, STREAMREC, "forget", str(users.pop())))
    return feature


def timed_queries(
    case: Case, running: BackgroundWorker, queries: Iterable[tuple[str, dict[str, Any]]]
) -> Iterator[Feature]:
    users, items = some(case.frame["user"], 100), some(case.frame["item"], 100)
    ids = {"user": users, "item": items, "items": [items[at : at + 3] for at in range(_CALLS)]}
    ids["text"] = [f"{TASTES[at % len(TASTES)]} part {at}" for at in range(_CALLS)]
    for query, options in queries:
        if time.monotonic() < case.deadline - _RESERVED_SECONDS:
            yield _timed_query(running, query, options, ids)
        else:
            yield Feature(f"`{query}` with {', '.join(options)}", notes=[_UNREACHED])


def by_gap(features: list[Feature], loading: float) -> Lines:
    plain = next(feature for feature in features if feature.name == "`recommend`")
    for feature in sorted(features, key=lambda each: each.gap(plain, loading), reverse=True):
        gap, where = feature.gap(plain, loading)
        times = [duration(feature.seconds[n]) if n in feature.seconds else "" for n in _INTERFACES]
        yield [feature.name, f"{figure(gap)}×, {where}", *times, "; ".join(feature.notes)]
    yield ["Loading the set", "", "", duration(loading), "", "", ""]
    require(all(_UNREACHED not in each.notes for each in features), _UNREACHED)


def wide(case: Case) -> Lines:
    frame = case.frame
    loaded(frame[:1000])
    loading, engine = timed(lambda: loaded(frame))
    with Client() as client:
        client.rate_many(*columns(frame))
        client.apply_catalog(case.catalog)
    features = list(_jobs(case, engine))
    with BackgroundWorker(load_settings(port=0)) as running:
        features += timed_queries(case, running, _queries(some(frame["item"], 100)))
        features.append(_forget(running, engine, some(frame["user"], 100)))
    yield from by_gap(features, loading)
