"""Idempotency keys, which make it harmless to send an entry again after a lost reply.

An undated edit, a `forget` and a change to the catalog go by the order of the log, so a second copy
would undo whatever came between the two. Writers add a key to each entry, and `decode` passes over
an entry whose key is among the latest. Snapshots hold those keys, so all replicas decide alike.
"""

import secrets
from collections import deque
from collections.abc import Iterable, Iterator
from hashlib import blake2b

from streamrec.log.types import Fields

KEY = b"streamrec:key"
REMEMBERED = 100_000
_DIGEST_BYTES = 8


def keyed(entries: Iterable[Fields], write: str | None = None) -> Iterator[Fields]:
    """Add a key to each entry. They are random, unless a caller's name for the `write` is given."""
    prefix = _digest(write.encode()).hex() if write else secrets.token_hex(_DIGEST_BYTES)
    return ([*entry, KEY, f"{prefix}-{n}".encode()] for n, entry in enumerate(entries))


class RecentKeys:
    """The digests of the latest keys. `stored` is what `bytes()` of an earlier one gave."""

    def __init__(self, stored: bytes = b"") -> None:
        self._in_order = deque(_digests(stored))
        self._known = set(self._in_order)

    def __bytes__(self) -> bytes:
        return b"".join(self._in_order)

    def add(self, key: bytes) -> bool:
        """Remember `key`, and say whether it is new."""
        return self._add(_digest(key))

    def add_stored(self, stored: bytes) -> None:
        for digest in _digests(stored):
            self._add(digest)

    def _add(self, digest: bytes) -> bool:
        if digest in self._known:
            return False
        self._known.add(digest)
        self._in_order.append(digest)
        if len(self._in_order) > REMEMBERED:
            self._known.discard(self._in_order.popleft())
        return True


def _digests(stored: bytes) -> Iterator[bytes]:
    return (stored[at : at + _DIGEST_BYTES] for at in range(0, len(stored), _DIGEST_BYTES))


def _digest(key: bytes) -> bytes:
    return blake2b(key, digest_size=_DIGEST_BYTES).digest()
