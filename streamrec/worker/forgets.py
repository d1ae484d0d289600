"""Where a forget stands in the log, and how a snapshot remembers it without naming the user.

A replica that missed a forget may restore that user. `recent` must then recognise them, even in a
worker that has started since.
"""

import secrets
from collections.abc import Iterable, Mapping
from hashlib import blake2b
from typing import NamedTuple

from streamrec.log.frames import Forgets
from streamrec.log.position import EntryId

_STORED = 10_000


class Stamp(NamedTuple):
    order: EntryId
    """Where a change stands among the others: the entry that first brought it."""
    entry: EntryId
    """The latest entry that held it, which is another once it has been restored."""
    replaces: bool = False
    """Whether it is a forget that nobody asked for, by which a restore replaces a user's events."""


class HashedForgets:
    """Those that the loaded snapshot includes, by a salted hash of the user's id."""

    def __init__(self, stored: Forgets | None = None) -> None:
        self._salt = stored.salt if stored else secrets.token_hex(8)
        rows = stored.by_hash if stored else {}
        self._stamps = {digest: Stamp(*row) for digest, row in rows.items()}

    def find(self, users: Iterable[str]) -> dict[str, Stamp]:
        if not self._stamps:
            return {}
        return {user: stamp for user in users if (stamp := self._stamps.get(self._hash(user)))}

    def stored_with(self, newer: Mapping[str, Stamp]) -> Forgets:
        """The latest of these and of `newer`, for the next snapshot."""
        stamps = self._stamps | {self._hash(user): stamp for user, stamp in _latest(newer).items()}
        return Forgets(salt=self._salt, by_hash=dict(_latest(stamps)))

    def _hash(self, user: str) -> str:
        return blake2b(user.encode(), digest_size=8, salt=self._salt.encode()).hexdigest()


def _latest(stamps: Mapping[str, Stamp]) -> dict[str, Stamp]:
    return dict(sorted(stamps.items(), key=lambda each: each[1])[-_STORED:])
