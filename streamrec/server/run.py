"""Runs a worker with its HTTP server.

`serve` is the process of `streamrec worker`, with its signals. `BackgroundWorker` does the same
work on threads of the calling process.
"""

import logging
import os
import queue
import signal
import socket
import sys
import threading
from collections.abc import Callable
from contextlib import ExitStack, closing
from typing import Self

from streamrec.api import wire
from streamrec.errors import LogError, SettingsError, StreamrecError
from streamrec.log import partitions
from streamrec.server.app import App
from streamrec.server.auth import check_keys
from streamrec.server.connection import BACKLOG, Server
from streamrec.server.log_limit import limited_logging
from streamrec.settings import Settings
from streamrec.worker import memory
from streamrec.worker.front import Front
from streamrec.worker.loop import Follower, SoleWorker
from streamrec.worker.shard import StartShard, ThreadHost

logger = logging.getLogger(__name__)

# Within the 30 s that supervisors usually allow. A start, which may be compiling, gets less.
_STOP_SECONDS = 25
_ABORT_SECONDS = 3
# A quick query takes the GIL some tens of times, and each time waits this long for a busy thread.
_SWITCH_SECONDS = 0.0002
# How long a worker that holds the only copy of some events waits for the store to take them.
_RESTORE_SECONDS = 15


class BackgroundWorker:
    """Runs within a `with` block, which begins once the worker has caught up with the log.

    `start_shard` starts the log's partitions elsewhere than in this process.
    """

    worker: Follower

    def __init__(self, settings: Settings, start_shard: StartShard | None = None) -> None:
        # `url` is for the clients that share a worker's settings file.
        self._settings, self._start_shard = settings.model_copy(update={"url": None}), start_shard
        self._running = ExitStack()
        self._failure: BaseException | None = None
        self.ended = threading.Event()
        """Set when the loop or the server has ended, which before `stop` means that it failed."""

    def __enter__(self) -> Self:
        self.start()
        try:
            while not self.worker.ready.wait(0.02) and not self.ended.is_set():
                pass
        except BaseException:
            self.stop()
            raise
        if self.ended.is_set():
            self.stop()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def start(self) -> None:
        """Begin to follow the log and to answer, without waiting for the catch-up."""
        settings = self._settings
        check_keys(settings)
        with ExitStack() as stack:
            listener = stack.enter_context(_listen(settings))
            self.port: int = listener.getsockname()[1]
            self.url = wire.url(settings.host, self.port)
            logs, address = partitions.open_logs(settings), (settings.host, self.port)
            stack.callback(partitions.close, logs)
            if self._start_shard or len(logs) > 1:
                self.worker = Front(logs, settings, address, self._start_shard or ThreadHost)
            else:
                self.worker = SoleWorker(logs[0], settings, address)
            app = stack.enter_context(closing(App(self.worker, settings, self.url)))
            stack.enter_context(limited_logging())
            server = Server(app, app.tick)
            # Undone in reverse: the loop ends first, and queries are answered until it has.
            stack.callback(self._spawn("http", lambda: server.run([listener])).join)
            stack.callback(setattr, server, "should_exit", True)
            stack.callback(self._spawn("worker", self.worker.run).join)
            stack.callback(self.worker.stop)
            self._running = stack.pop_all()
        logger.info("listening on %s", self.url)

    def stop(self) -> None:
        """Write a snapshot and end. If a thread failed, raise its error."""
        self._running.close()
        failure, self._failure = self._failure, None
        if failure:
            raise failure

    def _spawn(self, name: str, work: Callable[[], None]) -> threading.Thread:
        def run() -> None:
            try:
                work()
            except BaseException as error:
                self._failure = self._failure or error
            finally:
                self.ended.set()

        thread = threading.Thread(target=run, name=f"streamrec-{name}", daemon=True)
        thread.start()
        return thread


def serve(
    settings: Settings,
    reload: Callable[[], Settings] | None = None,
    start_shard: StartShard | None = None,
) -> None:
    """Run a worker until SIGTERM or SIGINT. On SIGHUP, `reload()` the pipelines and experiments."""
    received: queue.SimpleQueue[int] = queue.SimpleQueue()  # safe to use in a signal handler
    stops = signal.SIGTERM, signal.SIGINT
    with ExitStack() as stack:
        for number in [*stops, *([signal.SIGHUP] if hasattr(signal, "SIGHUP") else [])]:
            previous = signal.signal(number, lambda number, _: received.put(number))
            stack.callback(signal.signal, number, previous)
        memory.share_one_heap()
        stack.callback(sys.setswitchinterval, sys.getswitchinterval())
        sys.setswitchinterval(_SWITCH_SECONDS)
        stack.enter_context(memory.short_collections())
        running = BackgroundWorker(settings, start_shard)
        running.start()
        stack.callback(running.stop)
        while not running.ended.is_set():
            try:
                arrived = received.get(timeout=0.2)
            except queue.Empty:
                continue
            if arrived in stops:
                logger.info("stopping on %s", signal.Signals(arrived).name)
                _stop_in_time(running)
                return
            if reload:
                _reload(running.worker, reload)


def _stop_in_time(running: BackgroundWorker) -> None:
    """Stop, or else exit regardless. That loses nothing: the log has all that a snapshot would."""
    ready = running.worker.ready.is_set()

    def abandon() -> None:
        for problem in running.worker.problems():
            logger.error(problem)
        logger.warning("stopped without waiting for %s", "a snapshot" if ready else "the start")
        os._exit(int(ready))

    deadline = threading.Timer(_STOP_SECONDS if ready else _ABORT_SECONDS, abandon)
    deadline.start()
    try:
        running.worker.stop(patience=_RESTORE_SECONDS)
        running.stop()
    finally:
        deadline.cancel()
    if running.worker.unsaved:
        raise LogError(running.worker.unsaved)


def _reload(worker: Follower, reload: Callable[[], Settings]) -> None:
    try:
        settings = reload()
        worker.set_pipelines(settings.pipelines, settings.experiments)
    except StreamrecError as error:
        logger.error("kept the old pipelines: %s", error)
    else:
        logger.info("reloaded the pipelines")


def _listen(settings: Settings) -> socket.socket:
    host, port = settings.host, settings.port
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=BACKLOG)
    except (OSError, TypeError) as error:
        cause = str(error).partition(" (while")[0]
        raise SettingsError(
            f"cannot listen on {wire.url(host, port)} ({cause}); choose another host or port"
        ) from None
    # Accepted sockets inherit this. Without it, a reply's body waits 40 ms behind its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
