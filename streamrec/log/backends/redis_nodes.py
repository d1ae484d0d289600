"""Reads a Redis URL, and finds the server that holds a key: alone, in a cluster or by Sentinel.

`redis_connection` sends its commands to that server, and asks again here when they fail.
"""

import ipaddress
import re
import threading
from contextlib import suppress
from functools import cache
from typing import Any
from urllib.parse import urlsplit

import redis
from redis.crc import key_slot

from streamrec.log.time_limit import time_left

# A host and a port. None is the server that the URL names.
_Address = tuple[str, int] | None

MAX_CONNECTIONS = 64
_SENTINEL_SECONDS = 1.0


class SentinelError(redis.RedisError):
    """The URL leads to Sentinel, and that names no primary."""


def parse_url(url: str) -> dict[str, Any]:
    """redis-py's options. With `sentinel=NAME` the URL may list hosts, which become `sentinels`."""
    # redis-py reads a password with a bare "/" as the host, and a mistyped database as 0.
    parts = urlsplit(url)
    path_is_sound = parts.scheme == "unix" or re.fullmatch(r"/?\d*/?", parts.path)
    if not path_is_sound or "@" in parts.fragment + parts.query.partition("=")[0]:
        raise ValueError
    login, at, hosts = parts.netloc.rpartition("@")
    if parts.scheme == "unix" and hosts:
        raise ValueError
    each = [
        dict(redis.connection.parse_url(url.replace(parts.netloc, login + at + host, 1)))  # type: ignore[no-untyped-call]
        for host in hosts.split(",")
    ]
    if "sentinel" in each[0]:
        sentinels = [(one.get("host", "localhost"), one.get("port", 26379)) for one in each]
        return each[0] | {"sentinels": sentinels, "port": sentinels[0][1]}
    (only,) = each
    return only


def describe(scheme: str, given: dict[str, Any]) -> str:
    """The URL without its login and options."""
    database = given.get("db", 0)
    if scheme == "unix":
        return f"unix://{given.get('path')}?db={database}"
    host = given.get("host", "localhost")
    place = f"{f'[{host}]' if ':' in host else host}:{given.get('port', 6379)}/{database}"
    return f"{scheme}://{place}" + (f"?sentinel={given['sentinel']}" if "sentinel" in given else "")


class Nodes:
    """Finds the node that owns one key's slot. redis-py's cluster client has no raw replies."""

    def __init__(self, options: dict[str, Any], key: str) -> None:
        self._options, self._slot = dict(options), key_slot(key.encode(errors="surrogateescape"))
        self._service: str | None = self._options.pop("sentinel", None)
        self._sentinel: Any = None
        if self._service:
            login = {n: self._options.pop(f"sentinel_{n}", None) for n in ("username", "password")}
            self._sentinel = _sentinel(self._options.pop("sentinels"), self._options | login)
        self._lock = threading.Lock()
        self._clients: dict[_Address, Any] = {None: _client(self._options)}
        self._members: list[_Address] = []
        self._owner: Any = None

    @property
    def has_sentinel(self) -> bool:
        return self._sentinel is not None

    def owner(self) -> Any:
        """A client of the server that was last known to hold the key."""
        if self._owner is None and not self._sentinel:
            try:
                self._ask(None)
            except redis.ResponseError as error:  # no cluster, or a user who may not ask
                if not ("unknown command" in str(error) and self._is_sentinel()):
                    self._owner = self._clients[None]
        if self._owner is None:
            self._ask_sentinel()
        return self._owner

    def refresh(self, failed: Any) -> bool:
        """Ask the sentinels or the cluster, and say whether they name another than `failed`."""
        if self._sentinel:
            with suppress(SentinelError):
                self._ask_sentinel()
            return self._owner not in (failed, None)
        # The one that failed comes last, since it may take a timeout to say nothing.
        for address in sorted(self._members, key=lambda each: self._clients.get(each) is failed):
            with suppress(redis.RedisError, OSError):
                self._ask(address)
                if self._owner is not failed:
                    return True
                if self._clients[address] is not failed:
                    break
        return False

    def reconnect(self, failed: Any) -> None:
        """Leave every connection of `failed`, since its address may lead elsewhere by now."""
        with self._lock:
            for address in [each for each, client in self._clients.items() if client is failed]:
                self._clients[address] = _client(self._options_at(address))
                if self._owner is failed:
                    self._owner = self._clients[address]
        _disconnect(failed)

    def _ask(self, address: _Address) -> None:
        owner = asked = self._at(address)
        own_host = address[0] if address else self._options.get("host", "localhost")
        members: list[_Address] = []
        for first, last, *nodes in asked.execute_command("CLUSTER", "SLOTS"):
            # A node that does not know its own address gives none.
            serving = [(self._host_of(node) or own_host, node[1]) for node in nodes]
            members += serving
            if first <= self._slot <= last:
                owner = self._at(serving[0])
        self._members, self._owner = list(dict.fromkeys([*members, None])), owner

    def _host_of(self, node: list[Any]) -> str:
        """A certificate that names the URL's host will name the other nodes' hosts too."""
        host, notes = node[0] or b"", node[3] if len(node) > 3 else []
        if _has_tls(self._options) and not _is_ip(self._options.get("host", "")):
            host = dict(zip(notes[::2], notes[1::2], strict=True)).get(b"hostname") or host
        return str(host.decode())

    def _is_sentinel(self) -> bool:
        """Whether the URL names a sentinel without saying so. It has to watch just one primary."""
        try:
            watched = self._clients[None].execute_command("SENTINEL", "MASTERS")
        except redis.ResponseError:
            return False
        names = sorted(facts[facts.index(b"name") + 1].decode() for facts in watched)
        if len(names) != 1:
            raise SentinelError(
                f"is a sentinel of {', '.join(names) or 'no primary'}; "
                "name one in redis_url, as in ?sentinel=NAME"
            )
        address = self._options.get("host", "localhost"), self._options.get("port", 6379)
        self._service, self._sentinel = names[0], _sentinel([address], self._options)
        return True

    def _ask_sentinel(self) -> None:
        try:
            self._owner = self._at(self._sentinel.discover_master(self._service))
        except redis.RedisError:
            # The cause is left out, since it quotes each connection's options.
            raise SentinelError(
                f"has no sentinel that answers with a live primary named {self._service!r}; "
                "check the hosts, the name and sentinel_password in redis_url, or try again shortly"
            ) from None

    def _at(self, address: _Address) -> Any:
        with self._lock:
            if address not in self._clients:
                self._clients[address] = _client(self._options_at(address))
            return self._clients[address]

    def _options_at(self, address: _Address) -> dict[str, Any]:
        if address is None:
            return self._options
        options = self._options | {"host": address[0], "port": address[1]}
        if options.pop("path", None):  # only the first node is behind that socket
            del options["connection_class"]
        return options

    def close(self) -> None:
        """Other threads finish their commands undisturbed."""
        with self._lock:
            clients = [
                *self._clients.values(),
                *(self._sentinel.sentinels if self._sentinel else ()),
            ]
        for client in clients:
            _disconnect(client)


def _disconnect(client: Any) -> None:
    client.connection_pool.disconnect(inuse_connections=False)


def _client(options: dict[str, Any]) -> Any:
    kind = _time_limited(options.get("connection_class", redis.Connection))
    limits = {"connection_class": kind, "max_connections": MAX_CONNECTIONS}
    pool = redis.ConnectionPool(**options | limits)
    pool.connection_class(**pool.connection_kwargs)  # refuses unknown options
    client = redis.Redis(connection_pool=pool)
    client.response_callbacks.clear()  # they cost more than reading the reply does
    return client


@cache
def _time_limited(kind: Any) -> Any:
    """This kind of connection, with timeouts that end where the thread's `time_limit` does."""

    class Connection(kind):  # type: ignore[misc]
        socket_connect_timeout: float
        socket_timeout: float
        _is_limited = False

        def _connect(self) -> Any:
            given = self.socket_connect_timeout, self.socket_timeout
            self.socket_connect_timeout, self.socket_timeout = map(_within_limit, given)
            self._is_limited = self.socket_timeout != given[1]
            try:
                return super()._connect()
            finally:
                self.socket_connect_timeout, self.socket_timeout = given

        def send_packed_command(self, *args: Any, **options: Any) -> None:
            timeout = _within_limit(self.socket_timeout)
            if self._sock and (self._is_limited or timeout != self.socket_timeout):
                self._sock.settimeout(timeout)
                self._is_limited = timeout != self.socket_timeout
            super().send_packed_command(*args, **options)

    return Connection


def _within_limit(timeout: float) -> float:
    return min(timeout, max(time_left(), 0.001))


def _sentinel(addresses: list[tuple[str, int]], options: dict[str, Any]) -> Any:
    shared = {
        name: value
        for name, value in options.items()
        if name in ("username", "password", "protocol") or name.startswith("ssl_")
    }
    own = {"ssl": _has_tls(options), "retry": None, "socket_timeout": _SENTINEL_SECONDS}
    own["socket_connect_timeout"] = _SENTINEL_SECONDS
    return redis.Sentinel(addresses, sentinel_kwargs=shared | own)


def _has_tls(options: dict[str, Any]) -> bool:
    return options.get("connection_class") is redis.SSLConnection


def _is_ip(host: str) -> bool:
    try:
        ipaddress.ip_address(host)
    except ValueError:
        return False
    return True
