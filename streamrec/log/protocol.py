"""The `Log` protocol that each backend implements, and how partitions are chosen and named.

All other code reaches a store through it. A log holds ordered entries, and beside them small
records, blobs for snapshots, rejected events and heartbeats.
"""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple, Protocol

from streamrec.errors import LogError
from streamrec.log.position import START, EntryId
from streamrec.log.types import Entry, Fields

if TYPE_CHECKING:
    from streamrec.log.page import Entries


MAX_REJECTIONS = 10_000


class NewerFormatError(LogError):
    """Something in the store is intact, but only a later release can read it."""

    def __init__(self, what: str, version: int) -> None:
        super().__init__(
            f"{what} has format version {version}, from a newer streamrec; upgrade to read it"
        )


@dataclass(frozen=True, slots=True)
class LogState:
    identity: str | None = None
    """A random name that a recreated log does not share. None until a process gives one."""
    added: int = 0
    length: int = 0
    first: EntryId = START
    last: EntryId = START
    last_deleted: EntryId = START
    """The latest entry that was deleted singly, as opposed to trimmed."""

    @property
    def removed(self) -> int:
        return self.added - self.length


class Page(NamedTuple):
    entries: list[Entry]
    anchored: bool
    """Whether the entry that was read after still exists, so that none can have been skipped."""


@dataclass(frozen=True, slots=True)
class Change:
    """A record's new value, and what must happen together with it or not at all."""

    value: bytes
    identity: str | None = None
    entries: Sequence[Fields] = ()
    rejections: Sequence[Fields] = ()
    dismissed_rejections: Sequence[bytes] = ()
    dropped_blobs: Sequence[str] = ()


class Readable(Protocol):
    """Ordered entries: the part of a log that another program's stream has too."""

    def state(self) -> LogState: ...

    def read(self, after: EntryId, limit: int, wait: float = 0) -> Page:
        """Up to `limit` entries. If there are none yet, wait that many seconds for one."""

    def scan(self, after: EntryId, limit: int, wait: float = 0) -> tuple["Entries", bool]:
        """`read`, in the form that a replay decodes. Unlike the rest, it imports numba."""

    def inspect(self, after: EntryId, limit: int) -> tuple[Page, LogState]:
        """`read` and `state`, both of the same instant."""

    def latest(self, through: EntryId) -> EntryId:
        """The last entry that is not after `through`, or `START`."""


def partition_of(user: str, partitions: int) -> int:
    """The CRC-32 of the id's UTF-8, modulo `partitions`. Producers compute it: it never changes."""
    return zlib.crc32(user.encode(errors="surrogateescape")) % partitions


def of_partitions(messages: Sequence[Sequence[str]]) -> list[str]:
    """Each partition's messages in one list, saying whose they are if there are several."""
    if len(messages) == 1:
        return list(messages[0])
    return [f"partition {n}: {message}" for n, some in enumerate(messages) for message in some]


class Place(NamedTuple):
    """One partition of a namespace."""

    namespace: str
    partition: int = 0
    partitions: int = 1

    @property
    def stream(self) -> str:
        return f"{self.namespace}:events{self._suffix(':')}"

    @property
    def file(self) -> str:
        return f"{self.namespace}{self._suffix('@')}.sqlite3"

    def _suffix(self, separator: str) -> str:
        # With the count in it, a producer that hashes for a former count is noticed.
        return f"{separator}{self.partition}-of-{self.partitions}" if self.partitions > 1 else ""

    def holds(self, user: str) -> bool:
        return self.partitions == 1 or partition_of(user, self.partitions) == self.partition

    def fault(self, user: str | None) -> str | None:
        """Why a producer's event of `user`, or with None of an item, is refused here, if it is."""
        if user is None:
            # Answers go by the first partition's items, so here it would do nothing, unnoticed.
            first = self._replace(partition=0).stream
            return f"items belong to partition 0; send it to {first}" if self.partition else None
        if self.holds(user):
            return None
        right = self._replace(partition=partition_of(user, self.partitions))
        return f"its user belongs to partition {right.partition}; send it to {right.stream}"


class Placed:
    """What every kind of log knows of its place."""

    place: Place

    @property
    def partition(self) -> int:
        return self.place.partition

    @property
    def partitions(self) -> int:
        return self.place.partitions


class Log(Readable, Protocol):
    """Safe across threads and forks. Every method raises `LogError` if the store fails."""

    name: str
    """Where the log is, fit for printing."""
    place: Place

    @property
    def partition(self) -> int: ...

    @property
    def partitions(self) -> int: ...

    def exists(self) -> bool:
        """Whether there is a store. Without one reads find nothing, and a write makes it."""

    def append(self, entries: Sequence[Fields]) -> EntryId:
        """Add entries and return the last one's id. An error does not mean that none was added."""

    def append_boundary(self, entry: Fields) -> EntryId:
        """Add a packed entry, perhaps repeatedly, so that a trim up to it frees all before it."""

    def trim(self, before: EntryId) -> int:
        """Remove the entries before this id, and say how many there were."""

    def scrub(self) -> None:
        """Clear what was removed out of the store's own structures."""

    def rewrite_files(self, seconds: float) -> str | None:
        """Have a server clear it out of its files too. Say why they still hold it, if they do."""

    def groups(self) -> dict[str, EntryId]:
        """The first entry that each of other programs' consumer groups still needs, if any."""

    def record(self, name: str) -> bytes | None:
        """A small named value."""

    def swap(self, name: str, expected: bytes | None, change: Change) -> bool:
        """Make `change` atomically, unless the record no longer has the `expected` value."""

    def extend_blob(self, blob: str, chunk: bytes) -> None: ...

    def blobs(self) -> dict[str, int]:
        """How many chunks each blob has."""

    def chunk(self, blob: str, index: int) -> bytes | None: ...

    def drop_blob(self, blob: str) -> None: ...

    def rejections(self) -> list[Entry]:
        """The latest `MAX_REJECTIONS` that changes brought, oldest first."""

    def announce(self, worker: str, heartbeat: bytes, seconds: float) -> None:
        """Publish a worker's heartbeat, which expires after `seconds`."""

    def heartbeats(self) -> list[bytes]:
        """While the store takes no writes, no worker can renew its own, so none expires."""

    def problems(self) -> list[str]:
        """Why the store takes no writes, as far as it can tell without one."""

    def warnings(self) -> list[str]:
        """How the store's own configuration puts the data at risk."""

    def close(self) -> None:
        """Let go of connections. Calls in progress finish, and a later one connects again."""
