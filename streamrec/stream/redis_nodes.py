"""Which server holds a key: the one that was named or, in a cluster, the primary of its slot."""

import threading
from contextlib import suppress
from typing import Any

import redis
from redis.crc import key_slot

# A host and a port. None is the server that the URL names.
_Address = tuple[str, int] | None


class Nodes:
    """redis-py's cluster client has no raw replies, and one slot needs little else of it."""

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

    def look_again(self, failed: Any) -> bool:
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
