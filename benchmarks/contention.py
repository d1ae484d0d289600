"""How a worker serves others while one client sends a costly query over and over.

    python benchmarks/contention.py ml-1m/ratings.csv

For each costly query, a second client asks for default recommendations one after another, and a
producer posts ratings at a steady rate. Now and then it waits to see its latest ones in an answer.
"""

import argparse
import json
import random
import socket
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

USERS, ITEMS = 6040, 3952
EVENTS_PER_POST, POSTS_PER_SECOND = 50, 20
ALL_USERS = [str(user) for user in range(1, USERS + 1)]
COSTLY: dict[str, tuple[str, dict[str, Any]] | None] = {
    "none": None,
    "explained": (
        "recommend",
        {"user": 4169, "similarity": "nearby:window=1000", "history": 3000, "selector": "all"}
        | {"n": 10_000, "explain": True},
    ),
    "rules": (
        "recommend",
        {"user": 4169, "by": "user", "selector": "all"}
        | {"combiner": "neighbor-rules:k=1000,max_body=3,min_count=1,confidence=0.01"},
    ),
    "diverse": ("recommend", {"user": 4169, "n": 200, "diversity": 1, "explain": True}),
    "lists": ("recommend_many", {"users": ALL_USERS, "n": 165}),
    "neighbours": ("similar_many", {"ids": ALL_USERS, "by": "user", "n": 165}),
    "predictions": (
        "predict_many",
        {"users": ALL_USERS * 165, "items": [item for item in range(1, 166) for _ in ALL_USERS]},
    ),
}


def call(connection: HTTPConnection, path: str, body: bytes | None = None) -> tuple[int, bytes]:
    connection.request("POST" if body else "GET", path, body, {"content-type": "application/json"})
    response = connection.getresponse()
    return response.status, response.read()


@contextmanager
def running_worker(ratings: str) -> Iterator[int]:
    with TemporaryDirectory() as folder:
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        command = [sys.executable, "-m", "streamrec", "--data-dir", folder]
        subprocess.run([*command, "ingest", ratings], check=True, capture_output=True)
        with subprocess.Popen([*command, "worker", "--port", str(port)]) as worker:
            try:
                while worker.poll() is None and not is_ready(port):
                    time.sleep(0.1)
                yield port
            finally:
                worker.kill()


def is_ready(port: int) -> bool:
    with suppress(OSError), closing(HTTPConnection("127.0.0.1", port)) as connection:
        return call(connection, "/readyz")[0] == 200
    return False


def send_costly(port: int, route: str, body: bytes, until: float) -> Counter[int]:
    statuses: Counter[int] = Counter()
    with closing(HTTPConnection("127.0.0.1", port)) as connection:
        while time.monotonic() < until:
            statuses[call(connection, f"/v1/{route}", body)[0]] += 1
    return statuses


def ask(port: int, until: float) -> list[float]:
    """One is due every 10 ms. Each is timed from when it was due, so a stall counts for many."""
    rng, seconds, due = random.Random(1), [], time.monotonic()
    with closing(HTTPConnection("127.0.0.1", port)) as connection:
        while (due := due + 0.01) < until:
            time.sleep(max(due - time.monotonic(), 0))
            status, _ = call(connection, f"/v1/recommend?user={rng.randint(1, USERS)}")
            seconds.append(time.monotonic() - due if status == 200 else np.inf)
    return seconds


def produce(port: int, until: float) -> list[float]:
    """How long after it was due each tenth post showed in an answer."""
    rng, seconds, due, posts = random.Random(2), [], time.monotonic(), 0
    with closing(HTTPConnection("127.0.0.1", port)) as connection:
        while (due := due + 1 / POSTS_PER_SECOND) < until:
            time.sleep(max(due - time.monotonic(), 0))
            events = [
                {"user": rng.randint(1, USERS), "item": rng.randint(1, ITEMS), "rating": 4}
                for _ in range(EVENTS_PER_POST)
            ]
            receipt = json.loads(call(connection, "/v1/events", json.dumps(events).encode())[1])
            if not (posts := posts + 1) % 10:
                status, _ = call(connection, f"/v1/history?user=1&n=1&after={receipt['position']}")
                seconds.append(time.monotonic() - due if status == 200 else np.inf)
    return seconds


def measure(port: int, name: str, seconds: float) -> str:
    costly = COSTLY[name]
    body = json.dumps(costly[1]).encode() if costly else b""
    until = time.monotonic() + seconds
    with ThreadPoolExecutor(3) as threads:
        sent = threads.submit(send_costly, port, costly[0], body, until) if costly else None
        asked, produced = threads.submit(ask, port, until), threads.submit(produce, port, until)
    p50, p99, most = 1000 * np.percentile(asked.result(), [50, 99, 100])
    return (
        f"{name:12} p50 {p50:5.1f} ms  p99 {p99:5.0f} ms  max {most:5.0f} ms  "
        f"longest until visible {1000 * max(produced.result()):5.0f} ms  "
        f"costly replies {dict(sent.result()) if sent else ''}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ratings", help="MovieLens 1M's ratings file")
    parser.add_argument("--seconds", type=float, default=10.0, help="for each costly query")
    parser.add_argument("--only", nargs="+", choices=list(COSTLY), default=list(COSTLY))
    given = parser.parse_args()
    with running_worker(given.ratings) as port:
        measure(port, "none", 2)
        for name in given.only:
            print(measure(port, name, given.seconds), flush=True)


if __name__ == "__main__":
    main()
