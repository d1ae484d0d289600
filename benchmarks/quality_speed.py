"""How long a ranked list takes beside implicit's kNN and over HTTP, and `learn` beside Surprise.

PYTHONPATH=. python benchmarks/quality_speed.py DATA [SET ...] [--http] [--learn]
"""

import argparse
import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import quality_peers as peers
import quality_sets as sets
from implicit.nearest_neighbours import CosineRecommender
from scipy.sparse import csr_matrix

from benchmarks.suite.servers import warm_worker
from streamrec import Recommender
from streamrec.builtin.weights import default_weights
from streamrec.evaluation import Dataset, Holdout

USERS, ROUNDS = 200, 5
EVENTS_A_SECOND, QUERIES_A_SECOND, SECONDS = 1000, 50, 20


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def warm_lists(name: str, data: Dataset, engine: Recommender) -> None:
    """Learned weights have the signals of the default ones, and so take as long."""
    engine.set_weights({"recommend": default_weights(name in sets.SHOPS).document()})
    matrix = csr_matrix((np.ones(len(data)), (data.users, data.items))).sign()
    model = CosineRecommender(K=100)
    with warnings.catch_warnings(action="ignore"):
        model.fit(matrix, show_progress=False)
    users = np.random.default_rng(0).choice(matrix.shape[0], USERS, replace=False).tolist()
    rows, ids = [matrix[user] for user in users], [data.events.users.names[user] for user in users]
    runs = {
        "implicit": lambda: [model.recommend(0, row) for row in rows],
        "for-you": lambda: [engine.recommend(user, pipeline="for-you") for user in ids],
        "learned": lambda: [engine.recommend(user) for user in ids],
    }
    best = np.min([[seconds(run) for run in runs.values()] for _ in range(ROUNDS)], axis=0)
    for label, took in zip(runs, best, strict=True):
        print(f"{name}, {label}: {1e6 * took / USERS:.0f} µs, {took / best[0]:.1f} times implicit")
    engine.set_weights({})


def over_http(name: str, data: Dataset) -> None:
    """The log's last ratings arrive through Redis, while one client asks for random users."""
    columns = {"user": data.users, "item": data.items, "rating": data.ratings}
    frame = pd.DataFrame(columns | {"timestamp": data.times}).sort_values("timestamp")
    start, rest = frame[: -EVENTS_A_SECOND * SECONDS], frame[-EVENTS_A_SECOND * SECONDS :]
    # They are dated as they arrive, as live events are. Their own dates span months.
    rest = rest.assign(timestamp=start["timestamp"].max() + np.arange(len(rest)) / EVENTS_A_SECOND)
    users, took = iter(np.random.default_rng(0).choice(start["user"].unique(), 10_000)), []
    with warm_worker(start) as worker:
        for _ in range(1000):
            worker.ask("recommend", user=next(users), pipeline="for-you")
        worker.settle()
        with worker.traffic(rest, EVENTS_A_SECOND) as end, worker.connect() as link:
            ask = partial(link.ask, "recommend", pipeline="for-you")
            while time.perf_counter() < end:
                took.append(seconds(partial(ask, user=next(users))))
                time.sleep(max(1 / QUERIES_A_SECOND - took[-1], 0))
        worker.require_ratings(len(frame))
    p50, p99 = 1000 * np.quantile(took, [0.5, 0.99])
    print(f"{name}, for-you over HTTP: p50 {p50:.1f} ms, p99 {p99:.1f} ms, {len(took)} requests")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("data", type=Path, help="a folder with a subfolder for each set")
    parser.add_argument("sets", nargs="*", default=["ml-1m", "online-retail"])
    parser.add_argument("--http", action="store_true", help="also time a worker on the ratings")
    parser.add_argument("--learn", action="store_true", help="also time `learn` on the ratings")
    args = parser.parse_args()
    for name in args.sets:
        data, engine = sets.whole(args.data, name), Recommender()
        engine.apply(data.events)
        warm_lists(name, data, engine)
        if args.http and name in sets.RATINGS:
            over_http(name, data)
        if args.learn and name in sets.RATINGS:
            print(f"{name}, learn: {seconds(engine.learn):.0f} s", flush=True)
            (fold,) = Holdout().divide(data)
            print(f"{name}, Surprise: {seconds(partial(peers.surprise_knn, data, fold)):.0f} s")


if __name__ == "__main__":
    main()
