"""Sends the Redis log's commands: raw replies, failovers, errors that name a remedy."""

import threading
import time
from collections.abc import Callable, Sequence
from typing import Any, TypeVar
from urllib.parse import urlsplit

import redis
from redis import exceptions
from redis.backoff import ConstantBackoff
from redis.retry import Retry

from streamrec.errors import LogError, SettingsError
from streamrec.log.backends.redis_nodes import (
    MAX_CONNECTIONS,
    Nodes,
    SentinelError,
    describe,
    parse_url,
)
from streamrec.log.time_limit import time_left
from streamrec.threads import after_fork

T = TypeVar("T")
Command = Sequence[Any]

_RECEIVE_BYTES = 2**18
# How long a command waits for a cluster that is moving its slot, or electing a primary.
_SETTLE_SECONDS, _SETTLE_PAUSE = 3.0, 0.05
# Keep redis-py's greeting (CLIENT SETINFO). Reading its reply takes in TLS's session tickets, which
# the pool would otherwise mistake for a stray reply.
_DEFAULTS: dict[str, Any] = {"socket_connect_timeout": 3, "socket_timeout": 10}
_REQUIRED: dict[str, Any] = {
    "protocol": 2,
    "decode_responses": False,
    # A retry may repeat a write. The replay drops a repeated entry by its key: see `log.keys`.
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


class OutOfMemoryError(LogError):
    """Redis refuses what would take more memory."""


class RedisClient:
    """For the keys that share a slot with `key`. It follows the node that has them.

    Threads may share it, and a forked child gets connections of its own.
    """

    def __init__(self, url: str, key: str, setting: str = "redis_url", **options: Any) -> None:
        """`setting` is where errors say that `url` came from."""
        self._setting, self._key = setting, key
        self._can_script: bool | None = None
        try:
            given = parse_url(url)
            self._options = _DEFAULTS | given | _REQUIRED | options
            self._after_fork()
        except (TypeError, ValueError, redis.RedisError):
            # The cause is left out, since it may quote the password.
            raise SettingsError(
                f"invalid setting {setting}: write redis://[USER:PASSWORD@]HOST:PORT/DB, "
                "rediss://... or unix:///PATH, with signs in the password percent-encoded"
            ) from None
        self.address = describe(urlsplit(url).scheme, given)
        after_fork(self)

    def _after_fork(self) -> None:
        self._nodes = Nodes(self._options, self._key)
        self._turns = threading.Semaphore(MAX_CONNECTIONS)

    def can_script(self) -> bool:
        """Whether the server has Lua, and lets this user run it."""

        def probe(client: Any) -> bool:
            try:
                client.execute_command("EVAL", "#!lua flags=no-writes\nreturn 1", 0)
            except redis.ResponseError as error:
                if isinstance(error, _UNSETTLED) or str(error).startswith("BUSY"):
                    raise
                return False
            return True

        if self._can_script is None:
            self._can_script = self._run(probe)
        return self._can_script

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

    def transact(self, read: Command, decide: Callable[[Any], Sequence[Command] | None]) -> bool:
        """Run what `decide` makes of the reply to `read`, unless its key changes meanwhile."""

        def transact(client: Any) -> bool:
            with client.pipeline() as transaction:
                try:
                    transaction.watch(read[1])
                    if (commands := decide(transaction.execute_command(*read))) is None:
                        return False
                    transaction.multi()
                    for command in commands:
                        transaction.execute_command(*command)
                    transaction.execute()
                except exceptions.WatchError:
                    return False
                return True

        return self._run(transact)

    def reconnect(self) -> None:
        """Find the primary afresh."""
        self._run(self._leave)

    def _leave(self, demoted: Any) -> None:
        self._nodes.refresh(demoted)
        self._nodes.reconnect(demoted)

    def close(self) -> None:
        self._nodes.close()

    def _run(self, work: Callable[[Any], T]) -> T:
        turns = self._turns
        if not turns.acquire(timeout=min(max(time_left(), 0), threading.TIMEOUT_MAX)):
            raise LogError(f"Redis at {self.address} has not answered in time; try again shortly")
        try:
            return self._run_at_owner(work)
        finally:
            turns.release()

    def _run_at_owner(self, work: Callable[[Any], T]) -> T:
        deadline, client, has_reconnected = None, None, False
        while True:
            try:
                client = self._nodes.owner()
                return work(client)
            except (redis.RedisError, OSError) as error:
                deadline = deadline or time.monotonic() + min(_SETTLE_SECONDS, time_left())
                if _is_demoted(error) and not has_reconnected:
                    self._leave(client)
                    has_reconnected = True
                elif time.monotonic() >= deadline or not self._is_transient(error, client):
                    is_full = isinstance(error, exceptions.OutOfMemoryError)
                    cause = _explain(error).replace("redis_url", self._setting)
                    kind = OutOfMemoryError if is_full else LogError
                    raise kind(f"Redis at {self.address} {cause}") from None

    def _is_transient(self, error: Exception, client: Any) -> bool:
        """Whether there is another node to try, or an election may be over by now."""
        if isinstance(error, _UNSETTLED):  # a MOVED is an AskError too
            if not self._nodes.refresh(client):
                time.sleep(_SETTLE_PAUSE)
            return True
        if not isinstance(error, _UNREACHABLE):
            return False
        if self._nodes.refresh(client):
            return True
        if self._nodes.has_sentinel:
            time.sleep(_SETTLE_PAUSE)
        return self._nodes.has_sentinel


def _is_demoted(error: Exception) -> bool:
    """A primary that steps down ends blocked reads with UNBLOCKED, and refuses writes."""
    return isinstance(error, exceptions.ReadOnlyError) or str(error).startswith("UNBLOCKED")


def _checked(reply: Any, absent: str) -> Any:
    if not isinstance(reply, Exception):
        return reply
    if absent in str(reply):
        return None
    raise reply


def _explain(error: Exception) -> str:
    if remedy := _REMEDIES.get(type(error)):
        return remedy
    if isinstance(error, SentinelError):
        return str(error)
    # For a transaction, redis-py quotes the whole command before the server's own words.
    cause = str(error).rpartition("caused error: ")[2].rstrip(".")
    if "WRONGTYPE" in cause:
        return "holds something else under one of streamrec's keys; choose another namespace"
    if "MISCONF" in cause:
        return "takes no writes, since it cannot save to its disk; free some space there"
    if isinstance(error, _UNREACHABLE):
        return f"is unreachable ({cause}); start it, or check redis_url"
    return f"refused a command ({cause[:200]}); see its log"
