"""What streamrec needs of a store: ordered entries, and a few things kept beside them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple, Protocol, Self

from streamrec.errors import LogError
from streamrec.settings import Settings
from streamrec.stream.placement import Place

if TYPE_CHECKING:
    from streamrec.stream.spans import Entries

MAX_REJECTIONS = 10_000

# Names and values in turn, as Redis sends them.
Fields = Sequence[bytes]
# An entry's id as text, and its fields. There are too many entries to parse each id.
Entry = tuple[bytes, Fields]


class NewerFormatError(LogError):
    """Something in the store is intact, but only a later release can read it."""

    def __init__(self, what: str, version: int) -> None:
        super().__init__(
            f"{what} has format version {version}, from a newer streamrec; upgrade to read it"
        )


class EntryId(NamedTuple):
    """Orders entries, and says when each arrived."""

    milliseconds: int
    sequence: int

    @classmethod
    def parse(cls, text: bytes) -> Self:
        milliseconds, sequence = text.split(b"-")
        return cls(int(milliseconds), int(sequence))

    @property
    def time(self) -> float:
        return self.milliseconds / 1000

    def __str__(self) -> str:
        return f"{self.milliseconds}-{self.sequence}"


START = EntryId(0, 0)


@dataclass(frozen=True, slots=True)
class Position:
    """How far a reader has come."""

    identity: str | None = None
    entry: EntryId = START
    count: int = 0
    """How many entries were ever added up to `entry`. Ids alone would not show a gap."""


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
        """`read`, in the form that a fold decodes. Unlike the rest, it imports numba."""

    def inspect(self, after: EntryId, limit: int) -> tuple[Page, LogState]:
        """`read` and `state`, both of the same instant."""

    def latest(self, through: EntryId) -> EntryId:
        """The last entry that is not after `through`, or `START`."""


class Log(Readable, Protocol):
    """Safe to share between threads. Every method raises `LogError` if the store fails."""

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

    def trim(self, before: EntryId) -> int:
        """Remove the entries before this id, and say how many there were."""

    def scrub(self) -> None:
        """Clear what was removed out of the store's files, where a client can."""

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

    def heartbeats(self) -> list[bytes]: ...

    def warnings(self) -> list[str]:
        """How the store's own configuration puts the data at risk."""

    def close(self) -> None: ...


def open_log(settings: Settings, partition: int = 0, partitions: int = 1) -> Log:
    """One log, whatever count is in use: see `open_logs`. Nothing is connected to or created."""
    place = Place(settings.namespace, partition, partitions)
    # Imported here, since the embedded log should not pay for importing redis.
    if settings.redis_url:
        from streamrec.stream.redis_log import RedisLog

        return RedisLog(settings.redis_url.get_secret_value(), *place)
    from streamrec.stream.sqlite_log import SqliteLog

    return SqliteLog(settings.data_dir.expanduser() / place.file, place)
