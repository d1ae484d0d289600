"""`AsyncClient`: a `Client` whose methods are awaited.

Its queries to a worker run on the event loop. All else is `Client`'s own method, on a thread.
"""

import asyncio
import inspect
import threading
from collections.abc import Callable, Coroutine
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from streamrec.client import protocol
from streamrec.client.async_http import AsyncRemote
from streamrec.client.client import Client
from streamrec.client.http import Remote
from streamrec.client.protocol import WorkerGoneError
from streamrec.query.request import Request
from streamrec.querying import Queries
from streamrec.threads import after_fork

Awaited = Callable[..., Coroutine[Any, Any, Any]]


class _AsyncQueries(Queries):
    """Each method returns the coroutine that `_ask` gives."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._after_fork()
        after_fork(self)

    def _after_fork(self) -> None:
        self._own = threading.local()  # each thread may run a loop

    async def _ask(self, request: Request) -> Any:
        client = self._client
        for _ in range(2):
            if not (worker := client._known_worker() or await asyncio.to_thread(self._connect)):
                break
            try:
                return await self._remote(worker).run(protocol.ask(request, client._settings.wait))
            except WorkerGoneError as error:
                client._lose(worker, error)
        return await asyncio.to_thread(client._answer_here, request)

    def _connect(self) -> Remote | None:
        self._client._require_store()
        return self._client._connect()

    def _remote(self, worker: Remote) -> AsyncRemote:
        own: AsyncRemote | None = getattr(self._own, "remote", None)
        if not own or own.remote is not worker or own.loop is not asyncio.get_running_loop():
            self.close()
            own = self._own.remote = AsyncRemote(worker)
        return own

    def close(self) -> None:
        if (own := vars(self._own).pop("remote", None)) and not own.loop.is_closed():
            own.close()


class AsyncClient:
    """The arguments, queries and writes of `Client`, for asyncio.

    Cancelling a query also ends the worker's work on it. A write that has begun runs to its end.
    """

    def __init__(self, config: Path | str | None = None, **settings: Any) -> None:
        self._client = Client(config, **settings)
        self._queries = _AsyncQueries(self._client)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        self._queries.close()
        await asyncio.to_thread(self._client.close)

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Awaited: ...


def _awaited(method: Callable[..., Any]) -> Awaited:
    is_query = method is getattr(Queries, method.__name__, None)

    @wraps(method)
    async def call(self: AsyncClient, /, *arguments: Any, **options: Any) -> Any:
        if is_query:
            return await method(self._queries, *arguments, **options)
        return await asyncio.to_thread(method, self._client, *arguments, **options)

    return call


# `dump` gives an iterator, whose steps would block the loop.
for _name, _method in inspect.getmembers(Client, inspect.isfunction):
    if not _name.startswith("_") and _name not in ("close", "dump"):
        setattr(AsyncClient, _name, _awaited(_method))
