"""Runs each shard in a Dask actor on a Dask worker of its own, for `worker --cluster`."""

import asyncio
import pickle
import secrets
import threading
import weakref
from concurrent.futures import CancelledError, Future
from typing import Any

from distributed import KilledWorker

from streamrec.cluster.connection import connect, one_line
from streamrec.errors import SettingsError, StreamrecError
from streamrec.settings import Settings
from streamrec.worker.memory import share_one_heap
from streamrec.worker.shard import LostError, ShardHost, ThreadHost

_KEY = "streamrec-partition"
_POLL_SECONDS = 0.5
# How Dask tells of a worker or scheduler that is gone.
_GONE = OSError, RuntimeError, CancelledError, KilledWorker


class PartitionActor:
    """What runs on the Dask worker. Dask drops it when its front leaves or dies."""

    def start(self, settings: bytes, number: int) -> bytes:
        """Not in `__init__`, whose arguments pass through the scheduler: these hold a password."""
        share_one_heap()  # as in a worker's own process
        try:
            self._host = ThreadHost(pickle.loads(settings), number)
        except Exception as error:
            return pickle.dumps((None, error))
        weakref.finalize(self, self._host.release)
        return pickle.dumps((None, None))

    async def run(self, request: bytes) -> bytes:
        """Async, since Dask gives other methods one thread, and a wait would hold up queries.

        Pickles keep tuples and arrays as they are, and our errors apart from Dask's.
        """
        try:
            value = await asyncio.wrap_future(self._host.submit(*pickle.loads(request)))
        except Exception as error:
            return pickle.dumps((None, error))
        return pickle.dumps((value, None), pickle.HIGHEST_PROTOCOL)


class ActorHost:
    def __init__(self, client: Any, held: Any, worker: str) -> None:
        self._client, self._held, self._actor = client, held, held.result()
        self.location = f"the Dask worker {worker}"

    def start(self, settings: Settings, number: int) -> None:
        self._call("start", pickle.dumps(settings), number).result()

    def submit(self, method: str, *args: Any) -> Future[Any]:
        return self._call("run", pickle.dumps((method, *args), pickle.HIGHEST_PROTOCOL))

    def _call(self, method: str, *args: Any) -> Future[Any]:
        """It goes straight to the Dask worker."""
        try:
            with self._client.as_current():
                reply = getattr(self._actor, method)(*args)
            loop = self._client.loop.asyncio_loop
            return asyncio.run_coroutine_threadsafe(self._outcome(reply), loop)
        except _GONE:
            gone: Future[Any] = Future()
            gone.set_exception(self._lost())
            return gone

    async def _outcome(self, reply: Any) -> Any:
        # Dask would go on trying to connect to a worker that its scheduler has given up.
        waiting = asyncio.ensure_future(reply)
        while not (await asyncio.wait([waiting], timeout=_POLL_SECONDS))[0]:
            if self._held.status != "finished":
                waiting.cancel()
                raise self._lost()
        if waiting.exception():
            raise self._lost()
        value, error = pickle.loads(waiting.result())
        if error:
            raise error
        return value

    def _lost(self) -> LostError:
        return LostError(f"{self.location} was lost")

    def release(self) -> None:
        # The actor's handle has a claim of its own, which a mere release would leave standing.
        try:
            self._client.cancel(self._held)
        except _GONE:
            self._held.release()


class Actors:
    """A connection to the cluster. Its `place` method is the `StartShard` for `serve`."""

    def __init__(self, address: str, settings: Settings) -> None:
        if not settings.redis_url:
            raise SettingsError(
                "--cluster needs a log that every machine can reach; set redis_url, "
                "or leave --cluster out to run the partitions in this process"
            )
        self._address, self._client = address, connect(address)
        self._placing = threading.Lock()

    def place(self, settings: Settings, number: int) -> ShardHost:
        with self._placing:
            try:
                return self._start(self._connected(), settings, number)
            except _GONE as error:
                raise LostError(f"Dask could not start it ({one_line(error)})") from None

    def _connected(self) -> Any:
        """A client retries by itself for a while, and then closes for good."""
        if self._client.status == "closed":
            try:
                self._client = connect(self._address)
            except SettingsError:
                raise LostError(f"the Dask scheduler at {self._address} is gone") from None
        if self._client.status != "running":
            raise LostError(f"the Dask scheduler at {self._address} is gone")
        return self._client

    def _start(self, client: Any, settings: Settings, number: int) -> ShardHost:
        # Doubling up would let one lost worker run the next out of memory, and so on.
        held = client.has_what()
        free = [w for w, keys in held.items() if not any(str(k).startswith(_KEY) for k in keys)]
        if not free:
            raise LostError(
                f"it needs a Dask worker of its own, and none of the {len(held)} is free; "
                "start another `dask worker`"
            )
        worker, key = free[0], f"{_KEY}-{number}-{secrets.token_hex(8)}"
        starting = client.submit(PartitionActor, actor=True, key=key, workers=[worker])
        try:
            while not _is_settled(starting):
                if worker not in client.nthreads():
                    raise LostError(f"the Dask worker {worker} was lost")
            host = ActorHost(client, starting, worker)
            try:
                host.start(settings, number)
            except BaseException:
                host.release()
                raise
            return host
        except (StreamrecError, *_GONE):
            starting.release()
            raise
        except Exception as error:
            starting.release()
            raise StreamrecError(
                f"the Dask worker {worker} cannot run it ({one_line(error)}); install the same "
                "streamrec and plugins wherever Dask runs"
            ) from None

    def close(self) -> None:
        self._client.close()


def _is_settled(task: Any) -> bool:
    try:
        task.exception(timeout=_POLL_SECONDS)
    except TimeoutError:
        return False
    return True
