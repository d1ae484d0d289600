"""Private servers on loopback, and clients that take little of the CPU from them."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import hiredis
import pandas as pd
import psutil

from benchmarks.suite.case import MAX_WARMING_SECONDS, columns, pieces, some
from benchmarks.suite.measuring import require
from streamrec import Client

HOST = "127.0.0.1"
STREAM = "streamrec:events"
STREAMREC = str(Path(sys.executable).with_name("streamrec"))
EXACT = {"fresh": True, "wait": 600}
_TICKS_A_SECOND = 200


def run(*command: str | Path, cwd: str | None = None) -> str:
    done = subprocess.run(command, capture_output=True, text=True, cwd=cwd)
    require(not done.returncode, done.stderr.strip().rpartition("\n")[2])
    return done.stdout


@contextmanager
def serving(*command: str) -> Iterator[tuple[int, int]]:
    """Run a server that takes `--port`. Gives its port and process id once it listens."""
    with socket.create_server((HOST, 0)) as probe:
        port = probe.getsockname()[1]
    with subprocess.Popen([*command, "--port", str(port)], stdout=subprocess.DEVNULL) as server:
        try:
            while True:
                require(server.poll() is None, f"{command[0]} ended at its start")
                with suppress(ConnectionError), socket.create_connection((HOST, port)):
                    break
                time.sleep(0.02)
            yield port, server.pid
        finally:
            server.kill()  # its data is of no further use


class Http:
    """One kept-alive connection. `http.client` would cost as much as the route that it times."""

    def __init__(self, port: int) -> None:
        self._socket = socket.create_connection((HOST, port))
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._replies = self._socket.makefile("rb")

    def send(self, method: str, target: str, body: str = "") -> None:
        head = f"{method} {target} HTTP/1.1\r\nHost: {HOST}\r\n"
        if body:
            head += f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\n"
        self._socket.sendall(f"{head}\r\n{body}".encode())

    def receive(self) -> bytes:
        status, length = self._replies.readline(), 0
        while line := self._replies.readline().strip():
            if line.startswith(b"content-length:"):
                length = int(line[15:])
        body = self._replies.read(length)
        if not status.startswith(b"HTTP/1.1 2"):
            raise ConnectionError(f"{status[9:12].decode()} {body.decode()}")
        return body

    def ask(self, route: str, **parameters: Any) -> Any:
        if route == "events" or route.endswith("_many"):
            self.send("POST", f"/v1/{route}", json.dumps(parameters))
        else:
            self.send("GET", f"/v1/{route}?{urlencode(parameters, True)}")
        return json.loads(self.receive())

    def close(self) -> None:
        self._replies.close()
        self._socket.close()


def xadds(frame: pd.DataFrame) -> bytes:
    """A plain entry for each row, encoded beforehand so that sending costs next to nothing."""
    entries: Iterator[Any] = (
        ("XADD", STREAM, "*", "user", user, "item", item, "rating", rating, "timestamp", moment)
        for user, item, rating, moment in frame.itertuples(False, None)
    )
    return b"".join(map(hiredis.pack_command, entries))


@dataclass
class Worker:
    """A `streamrec worker` process and its Redis."""

    port: int
    pid: int
    redis_port: int

    @property
    def store(self) -> str:
        return f"redis://{HOST}:{self.redis_port}"

    def connect(self) -> closing[Http]:
        return closing(Http(self.port))

    def ask(self, route: str, **parameters: Any) -> Any:
        """On a new connection, since the server closes idle ones."""
        with self.connect() as http:
            return http.ask(route, **parameters)

    def require_ratings(self, count: int) -> None:
        held = self.ask("status", **EXACT)["ratings"]
        require(held == count, f"the worker holds {held:,} ratings, not {count:,}")

    def produce(self, chunks: list[bytes], interval: float = 0) -> None:
        """Send a chunk of commands each `interval`, and return once Redis has run them all."""
        with socket.create_connection((HOST, self.redis_port)) as link:
            link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            link.sendall(b"CLIENT REPLY OFF\r\n")
            began = time.perf_counter()
            for at, chunk in enumerate(chunks):
                time.sleep(max(0, began + at * interval - time.perf_counter()))
                link.sendall(chunk)
            link.sendall(b"CLIENT REPLY ON\r\n")
            link.recv(5)

    @contextmanager
    def traffic(self, frame: pd.DataFrame, per_second: int) -> Iterator[float]:
        """Append the rows steadily, and wait for the last on leaving. Gives the time it is due."""
        chunks = list(map(xadds, pieces(frame, per_second // _TICKS_A_SECOND)))
        with ThreadPoolExecutor(1) as thread:
            sending = thread.submit(self.produce, chunks, 1 / _TICKS_A_SECOND)
            yield time.perf_counter() + len(chunks) / _TICKS_A_SECOND
            sending.result()

    @contextmanager
    def paused(self) -> Iterator[None]:
        os.kill(self.pid, signal.SIGSTOP)
        try:
            yield
        finally:
            os.kill(self.pid, signal.SIGCONT)

    def settle(self) -> None:
        """Wait, within reason, until it has finished its idle-time work."""
        process, end = psutil.Process(self.pid), time.monotonic() + MAX_WARMING_SECONDS
        while process.cpu_percent(0.25) > 15 and time.monotonic() < end:
            pass


@contextmanager
def warm_worker(frame: pd.DataFrame, *flags: str) -> Iterator[Worker]:
    with serving("redis-server", "--bind", HOST, "--save", "") as (redis_port, _):
        store = f"redis://{HOST}:{redis_port}"
        with Client(redis_url=store) as client:
            client.rate_many(*columns(frame))
        with serving(STREAMREC, "worker", "--redis-url", store, *flags) as (port, pid):
            worker = Worker(port, pid, redis_port)
            worker.require_ratings(len(frame))
            users = some(frame["user"], 1000)
            for at in range(0, len(users), 100):  # each within `query_timeout`
                worker.ask("recommend_many", users=users[at : at + 100])
            worker.settle()
            yield worker
