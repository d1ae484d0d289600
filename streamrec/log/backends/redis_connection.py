"""Sends the Redis log's commands: raw replies, cluster routing, errors that name a remedy."""

import re
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, TypeVar
from urllib.parse import urlsplit

import redis
from redis import exceptions
from redis.backoff import ConstantBackoff
from redis.crc import key_slot
from redis.retry import Retry

from streamrec.errors import LogError, SettingsError

# A host and a port. None is the server that the URL names.
_Address = tuple[str, int] | None


T = TypeVar("T")
Command = Sequence[Any]

_RECEIVE_BYTES = 2**18
# How long a command waits for a cluster that is moving its slot, or electing a primary.
_SETTLE_SECONDS, _SETTLE_PAUSE = 3.0, 0.05
_DEFAULTS: dict[str, Any] = {"socket_connect_timeout": 3, "socket_timeout": 10}
_REQUIRED: dict[str, Any] = {
    "protocol": 2,
    "decode_responses": False,
    # A retry may repeat a write. Every event that streamrec sends is dated, so that is harmless.
    "retry": Retry(ConstantBackoff(0.05), 1, (exceptions.ConnectionError,)),
}
_REMEDIES: dict[type, str] = {
    exceptions.AuthenticationError: "refused the login; check the password in redis_url",
    exceptions.NoPermissionError: "denied a command; grant it to the user in redis_url",
    exceptions.OutOfMemoryError: "is out of memory; raise its maxmemory, then try again",
    exceptions.ReadOnlyError: "is a read-only replica; point redis_url at the primary",
    exceptions.BusyLoadingError: "is still loading its data; try again shortly",
    exceptions.AskError: "is moving streamrec's keys to another node; try again shortly",
    exceptions.TryAgainError: "is moving streamrec's keys to another node; try again shortly",
    exceptions.MovedError: "is a cluster; grant CLUSTER SLOTS to the user in redis_url, or retry",
    exceptions.ClusterDownError: "is a cluster that is down; see `redis-cli --cluster check`",
}
_UNSETTLED = exceptions.AskError, exceptions.TryAgainError, exceptions.ClusterDownError
_UNREACHABLE = exceptions.ConnectionError, exceptions.TimeoutError, OSError


class RedisClient:
    """For the keys that share a slot with `key`. In a cluster it follows the node that has them."""

    def __init__(self, url: str, key: str, setting: str = "redis_url", **options: Any) -> None:
        """`setting` is where errors say that `url` came from."""
        self._setting = setting
        try:
            given = _parse(url)
            self._nodes = ClusterNodes(_DEFAULTS | given | _REQUIRED | options, key)
        except (TypeError, ValueError, redis.RedisError):
            # The cause is left out, since it may quote the password.
            raise SettingsError(
                f"invalid setting {setting}: write redis://[USER:PASSWORD@]HOST:PORT/DB, "
                "rediss://... or unix:///PATH, with signs in the password percent-encoded"
            ) from None
        self.address = _address(urlsplit(url).scheme, given)

    def call(self, *command: Any) -> Any:
        return self._run(lambda client: client.execute_command(*command))

    def pipeline(self, commands: Sequence[Command], absent: str = "no such key") -> list[Any]:
        """Send commands in one round trip. An error that has the words `absent` gives None."""

        def send(client: Any) -> list[Any]:
            with client.pipeline(transaction=False) as pipeline:
                for command in commands:
                    pipeline.execute_command(*command)
                return [_checked(reply, absent) for reply in pipeline.execute(raise_on_error=False)]

        return self._run(send)

    def unparsed(
        self, commands: Sequence[Command], are_complete: Callable[[bytearray], bool]
    ) -> bytes | None:
        """The replies to reading commands as they were sent, since parsing is most of the cost.

        None after an error reply or a dropped connection, which `pipeline` explains or retries.
        """

        def receive(client: Any) -> bytes | None:
            pool = client.connection_pool
            connection, received, whole = pool.get_connection(), bytearray(), False
            try:
                connection.send_packed_command(connection.pack_commands(commands))
                # redis-py has no public way to a reply's bytes.
                while not whole and (more := connection._sock.recv(_RECEIVE_BYTES)):
                    received += more
                    whole = are_complete(received)
            except (ValueError, ConnectionError, exceptions.ConnectionError):
                return None
            except TimeoutError:
                if not received:
                    raise
                return None  # `are_complete` cannot begin again on another node's reply
            finally:
                if not whole:
                    connection.disconnect()
                pool.release(connection)
            return bytes(received) if whole else None

        return self._run(receive)

    def swap(self, key: str, expected: bytes | None, commands: Sequence[Command]) -> bool:
        """Run `commands` as one transaction, if `key` still holds `expected`."""

        def transact(client: Any) -> bool:
            with client.pipeline() as transaction:
                try:
                    transaction.watch(key)
                    if transaction.get(key) != expected:
                        return False
                    transaction.multi()
                    for command in commands:
                        transaction.execute_command(*command)
                    transaction.execute()
                except exceptions.WatchError:
                    return False
                return True

        return self._run(transact)

    def close(self) -> None:
        self._nodes.close()

    def _run(self, work: Callable[[Any], T]) -> T:
        deadline, client = None, None
        while True:
            try:
                client = self._nodes.owner()
                return work(client)
            except (redis.RedisError, OSError) as error:
                deadline = deadline or time.monotonic() + _SETTLE_SECONDS
                if time.monotonic() >= deadline or not self._is_transient(error, client):
                    cause = _explain(error).replace("redis_url", self._setting)
                    raise LogError(f"Redis at {self.address} {cause}") from None

    def _is_transient(self, error: Exception, client: Any) -> bool:
        """Whether a cluster has another node to try, or may have settled by now."""
        if isinstance(error, _UNSETTLED):  # a MOVED is an AskError too
            if not self._nodes.refresh(client):
                time.sleep(_SETTLE_PAUSE)
            return True
        # A blocked read on a primary that steps down ends with UNBLOCKED.
        gone = isinstance(error, _UNREACHABLE) or str(error).startswith("UNBLOCKED")
        return gone and self._nodes.refresh(client)


class ClusterNodes:
    """Finds the node that owns one key's slot. redis-py's cluster client has no raw replies."""

    def __init__(self, options: dict[str, Any], key: str) -> None:
        self._options, self._slot = options, key_slot(key.encode(errors="surrogateescape"))
        self._lock = threading.Lock()
        self._clients: dict[_Address, Any] = {None: _client(options)}
        self._members: list[_Address] = []
        self._owner: Any = None

    def owner(self) -> Any:
        """A client of the server that was last known to hold the key."""
        if self._owner is None:
            try:
                self._ask(None)
            except redis.ResponseError:  # no cluster, or a user who may not ask
                self._owner = self._clients[None]
        return self._owner

    def refresh(self, failed: Any) -> bool:
        """Ask the cluster's nodes, and say whether one names another owner than `failed`."""
        # The one that failed comes last, since it may take a timeout to say nothing.
        for address in sorted(self._members, key=lambda each: self._clients.get(each) is failed):
            with suppress(redis.RedisError, OSError):
                self._ask(address)
                if self._owner is not failed:
                    return True
                if self._clients[address] is not failed:
                    break
        return False

    def _ask(self, address: _Address) -> None:
        asked = self._at(address)
        # A node that does not know its own address gives none.
        own_host = address[0] if address else self._options.get("host", "localhost")
        members: list[_Address] = []
        owner = asked
        for first, last, *nodes in asked.execute_command("CLUSTER", "SLOTS"):
            serving = [(host.decode() if host else own_host, port) for host, port, *_ in nodes]
            members += serving
            if first <= self._slot <= last:
                owner = self._at(serving[0])
        self._members, self._owner = list(dict.fromkeys([*members, None])), owner

    def _at(self, address: _Address) -> Any:
        with self._lock:
            if address and address not in self._clients:
                options = self._options | {"host": address[0], "port": address[1]}
                if options.pop("path", None):  # only the first node is behind that socket
                    del options["connection_class"]
                self._clients[address] = _client(options)
            return self._clients[address]

    def close(self) -> None:
        with self._lock:
            for client in self._clients.values():
                client.close()


def _client(options: dict[str, Any]) -> Any:
    pool = redis.ConnectionPool(**options)
    pool.connection_class(**pool.connection_kwargs)  # refuses unknown options
    client = redis.Redis.from_pool(pool)
    client.response_callbacks.clear()  # they cost more than reading the reply does
    return client


def _parse(url: str) -> dict[str, Any]:
    # redis-py reads a password with a bare "/" as the host, and a mistyped database as 0.
    parts = urlsplit(url)
    path_is_sound = parts.scheme == "unix" or re.fullmatch(r"/?\d*/?", parts.path)
    if not path_is_sound or "@" in parts.fragment + parts.query.partition("=")[0]:
        raise ValueError
    if parts.scheme == "unix" and parts.netloc.rpartition("@")[2]:
        raise ValueError
    return dict(redis.connection.parse_url(url))  # type: ignore[no-untyped-call]


def _address(scheme: str, given: dict[str, Any]) -> str:
    database = given.get("db", 0)
    if scheme == "unix":
        return f"unix://{given.get('path')}?db={database}"
    host = given.get("host", "localhost")
    return f"{scheme}://{f'[{host}]' if ':' in host else host}:{given.get('port', 6379)}/{database}"


def _checked(reply: Any, absent: str) -> Any:
    if not isinstance(reply, Exception):
        return reply
    if absent in str(reply):
        return None
    raise reply


def _explain(error: Exception) -> str:
    if remedy := _REMEDIES.get(type(error)):
        return remedy
    # For a transaction, redis-py quotes the whole command before the server's own words.
    cause = str(error).rpartition("caused error: ")[2].rstrip(".")
    if "WRONGTYPE" in cause:
        return "holds something else under one of streamrec's keys; choose another namespace"
    if isinstance(error, _UNREACHABLE):
        return f"is unreachable ({cause}); start it, or check redis_url"
    return f"refused a command ({cause[:200]}); see its log"
