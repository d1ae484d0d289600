"""As `wide`, for what a shop uses. A set's high ratings become purchases, and the rest views."""

from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from typing import Any

import numpy as np

from benchmarks.suite.case import Case, some
from benchmarks.suite.measuring import Lines, timed
from benchmarks.suite.servers import STREAMREC, Http, run
from benchmarks.suite.wide import Feature, by_gap, timed_queries
from streamrec import Client, Recommender
from streamrec.builtin.pipelines import BUILT_IN
from streamrec.server.run import BackgroundWorker
from streamrec.settings import load_settings

_WRITES = 15


def _queries(item: Any) -> Iterator[tuple[str, dict[str, Any]]]:
    for query in "recommend", "similar", "trending", "interactions", "search", "audience", "report":
        yield query, {}
    for pipeline in sorted(BUILT_IN.keys() - {"recommend", "predict", "bought-together"}):
        yield "recommend", {"pipeline": pipeline}
    yield "similar", {"pipeline": "bought-together"}
    yield "recommend", {"pipeline": "for-you", "explain": True}
    yield "recommend", {"filter": "year > least", "vars": {"least": 1990}}
    options: dict[str, Any] = {
        "filter": "year == 2000",
        "boost": {"year > 2010": 1.5},
        "pin": {str(item): 1},
        "max_per": {"category": 2},
        "explore": 0.2,
        "fields": "year",
        "events": "purchase",
        "exclude_seen": "purchase",
    }
    for name, value in options.items():
        yield "recommend", {name: value}


def _write(
    running: BackgroundWorker, name: str, in_python: Callable[[], Any], event: Callable[[], Any]
) -> Feature:
    """`in_python` writes to an engine of its own. `event` gives the next one's fields and user."""

    def over_http() -> None:
        fields, user = event()
        http.ask("events", **fields)
        http.ask("recommend", user=user, fresh=True)

    feature = Feature(f"`{name}`, and an exact top-10 after it")
    with closing(Http(running.port)) as http:
        # The first two users who act today move the trend's origin, which sums it afresh.
        feature.time("First answer", lambda: (in_python(), in_python()))
        over_http(), over_http()
        feature.time("Python", in_python, _WRITES)
        feature.time("HTTP", over_http, _WRITES)
    return feature


def _writes(case: Case, running: BackgroundWorker, engine: Recommender) -> Iterator[Feature]:
    users, items = some(case.frame["user"], 200), some(case.frame["item"], 200)

    def track() -> None:
        engine.track(user := users.pop(), items.pop(), "purchase")
        engine.recommend(user)

    def purchase() -> Any:
        return {"type": "purchase", "user": users[-1], "item": items.pop()}, users.pop()

    def update_item() -> None:
        engine.update_item(items.pop(), year=2001)
        engine.recommend(users[0], filter="year > 2000")

    def update() -> Any:
        return {"type": "update-item", "item": items.pop(), "year": 2001}, users[0]

    def merge() -> None:
        engine.merge(users.pop(), users[0])
        engine.recommend(users[0])

    engine.recommend(users[0], filter="year > 2000")
    yield _write(running, "track", track, purchase)
    yield _write(running, "update_item", update_item, update)
    merging = Feature("`merge`, and except on the CLI an exact top-10 after it")
    merging.time("Python", merge, _WRITES)
    merging.time("CLI", partial(run, STREAMREC, "merge", str(users.pop()), str(users[0])))
    yield merging


def wide_shop(case: Case) -> Lines:
    frame, engine = case.frame, Recommender()
    types = np.array(["view", "purchase"], object)[(frame["rating"] >= 4).to_numpy(int)]
    events = frame["user"], frame["item"], types, frame["timestamp"]
    loading, _ = timed(lambda: (engine.track_many(*events), engine.summary()))
    engine.apply_catalog(case.catalog)
    with Client() as client:
        client.track_many(*events)
        client.apply_catalog(case.catalog)
    with BackgroundWorker(load_settings(port=0)) as running:
        features = list(timed_queries(case, running, _queries(frame["item"][0])))
        features += _writes(case, running, engine)
        for words in ("recommend", "--all", "--output", "all.csv"), ("export", "all.parquet"):
            features.append(job := Feature(f"`{' '.join(words)}`", on_all_ratings=True))
            job.time("CLI", partial(run, STREAMREC, *words))
    yield from by_gap(features, loading)
