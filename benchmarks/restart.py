"""How long a restarted worker takes to give its first exact answer.

    python benchmarks/restart.py ml-1m/ratings.csv [--runs 5]

It loads the file into a private redis-server and into the embedded log, and lets a worker leave a
snapshot. Then it alternates between importing the libraries that any worker needs, and starting
`streamrec worker` and asking it for a fresh recommendation. The target is a ratio of at most 3.
"""

import argparse
import json
import os
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import chdir, closing, contextmanager, suppress
from http.client import HTTPConnection
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from urllib.parse import urlencode

from streamrec.files import ReadOptions, read_ratings

STREAMREC = [sys.executable, "-m", "streamrec"]
IMPORTS = "import numba, scipy.sparse, fastapi, redis"
TARGET = 3.0


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


@contextmanager
def running(command: list[str], port: int) -> Iterator[None]:
    """Run a server, from the moment that it accepts connections."""
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            while server.poll() is None:
                with suppress(ConnectionError), socket.create_connection(("127.0.0.1", port)):
                    break
                time.sleep(0.01)
            else:
                sys.exit(f"{' '.join(command)} ended with status {server.returncode}")
            yield
        finally:
            server.terminate()


def restart(store: list[str], user: str) -> float:
    port, began = free_port(), time.perf_counter()
    with (
        running([*STREAMREC, "worker", *store, f"--port={port}"], port),
        closing(HTTPConnection("127.0.0.1", port)) as http,
    ):
        http.request("GET", f"/v1/recommend?{urlencode({'user': user})}&fresh=true&wait=3600")
        answer = json.load(http.getresponse())
        seconds = time.perf_counter() - began
    if answer["stale"] or answer["note"] or not answer["items"]:
        sys.exit(f"the answer does not come from the user's ratings: {answer}")
    return seconds


def importing() -> float:
    began = time.perf_counter()
    subprocess.run([sys.executable, "-c", IMPORTS], check=True)
    return time.perf_counter() - began


def measure(name: str, store: list[str], file: Path, user: str, runs: int) -> None:
    subprocess.run([*STREAMREC, "ingest", file, *store], check=True, capture_output=True)
    restart(store, user)  # compiles the kernels, and leaves the snapshot
    pairs = [(restart(store, user), importing()) for _ in range(runs)]
    ours, theirs = (median(times) for times in zip(*pairs, strict=True))
    print(
        f"{name}: first answer {ours:.2f} s, imports {theirs:.2f} s, "
        f"ratio {ours / theirs:.2f} (target at most {TARGET:g})"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("file", type=Path)
    parser.add_argument("--runs", type=int, default=5)
    arguments = parser.parse_args()
    file = arguments.file.resolve()
    with read_ratings(file, ReadOptions()) as source:
        user = next(iter(source.batches())).event(0).user
    for name in [name for name in os.environ if name.startswith("STREAMREC_")]:
        del os.environ[name]
    port = free_port()
    redis = ["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
    with TemporaryDirectory() as folder, chdir(folder), running(redis, port):
        measure("Redis", [f"--redis-url=redis://127.0.0.1:{port}"], file, user, arguments.runs)
        measure("embedded", [], file, user, arguments.runs)


if __name__ == "__main__":
    main()
