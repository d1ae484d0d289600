"""The log on a Redis stream, which `partitions.open_log` picks when `redis_url` is set.

`RedisStream` only reads, so the bridge uses it on another program's stream. `RedisLog` adds the
writes and the keys beside the stream.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from streamrec.errors import LogError
from streamrec.log.backends.redis_connection import Command, RedisClient
from streamrec.log.position import START, EntryId
from streamrec.log.protocol import MAX_REJECTIONS, Change, LogState, Page, Place, Placed
from streamrec.log.types import Entry, Fields

if TYPE_CHECKING:
    from streamrec.log.page import Entries


# A consumer group dies with its stream, so the name of one that never reads can identify it.
IDENTITY_GROUP = "streamrec-identity-"


# A blob whose key now holds something else is a damaged snapshot, not a failing Redis.
_OVERWRITTEN = "WRONGTYPE"


class RedisStream:
    """See `Readable`. Reads use no MULTI, which a Redis that is out of memory refuses."""

    def __init__(self, client: RedisClient, key: str) -> None:
        self._redis, self._stream = client, key
        self.name = f"{client.address} (stream {key})"

    def kind(self) -> str:
        """What the key holds, in Redis's words."""
        return str(self._redis.call("TYPE", self._stream).decode())

    def state(self) -> LogState:
        return self._as_state(*self._redis.pipeline(self._ask_state()))

    def _ask_state(self) -> list[Command]:
        return [("XINFO", "STREAM", self._stream), ("XINFO", "GROUPS", self._stream)]

    def _as_state(self, stream: list[Any] | None, groups: list[Any] | None) -> LogState:
        if stream is None:
            return LogState()
        info = _mapping(stream)
        if "entries-added" not in info:
            raise LogError(f"Redis at {self._redis.address} is too old; streamrec needs 7.0")
        names = [_group_name(_mapping(group)) for group in groups or ()]
        identity = min((name for name in names if name.startswith(IDENTITY_GROUP)), default=None)
        return LogState(
            identity and identity.removeprefix(IDENTITY_GROUP),
            info["entries-added"],
            info["length"],
            _id_of(info["first-entry"]),
            _id_of(info["last-entry"]),
            EntryId.parse(info["max-deleted-entry-id"]),
        )

    def read(self, after: EntryId, limit: int, wait: float = 0) -> Page:
        return _as_page(*self._redis.pipeline(self._ask_page(after, limit, wait)))

    def scan(self, after: EntryId, limit: int, wait: float = 0) -> tuple["Entries", bool]:
        from streamrec.log.backends.resp import PageReplies
        from streamrec.log.page import Entries

        replies = PageReplies()
        if received := self._redis.unparsed(
            self._ask_page(after, limit, wait), replies.are_complete
        ):
            return replies.read(received)
        entries, anchored = self.read(after, limit, wait)
        return Entries.of(entries), anchored

    def _ask_page(self, after: EntryId, limit: int, wait: float = 0) -> list[Command]:
        block = ("BLOCK", max(1, round(wait * 1000))) if wait else ()
        return [
            ("XREAD", "COUNT", limit, *block, "STREAMS", self._stream, str(after)),
            ("XRANGE", self._stream, str(after), str(after)),
        ]

    def inspect(self, after: EntryId, limit: int) -> tuple[Page, LogState]:
        commands = [*self._ask_state(), *self._ask_page(after, limit), *self._ask_state()]
        # Redis runs a short pipeline in one go as a rule. Equal states show that it did.
        while True:
            replies = self._redis.pipeline(commands)
            if (state := self._as_state(*replies[:2])) == self._as_state(*replies[4:]):
                return _as_page(*replies[2:4]), state

    def latest(self, through: EntryId) -> EntryId:
        found = self._redis.call("XREVRANGE", self._stream, str(through), "-", "COUNT", 1)
        return _id_of(found[0]) if found else START

    def groups(self) -> dict[str, EntryId]:
        needs = {}
        for group in map(_mapping, self._redis.pipeline(self._ask_state()[1:])[0] or ()):
            if (name := _group_name(group)).startswith(IDENTITY_GROUP):
                continue
            unacknowledged = self._redis.call("XPENDING", self._stream, group["name"], "-", "+", 1)
            unread = self.read(EntryId.parse(group["last-delivered-id"]), 1).entries
            if waiting := [*unacknowledged, *unread]:
                needs[name] = min(map(_id_of, waiting))
        return needs

    def close(self) -> None:
        self._redis.close()


def _mapping(reply: list[Any]) -> dict[str, Any]:
    return {name.decode(): value for name, value in zip(reply[::2], reply[1::2], strict=True)}


def _group_name(group: dict[str, Any]) -> str:
    return str(group["name"].decode(errors="replace"))


def _id_of(entry: Sequence[Any] | None) -> EntryId:
    return EntryId.parse(entry[0]) if entry else START


def _as_page(streams: list[Any] | None, anchor: list[Any]) -> Page:
    return Page(streams[0][1] if streams else [], bool(anchor))


class RedisLog(RedisStream, Placed):
    """See `Log`."""

    def __init__(
        self, url: str, namespace: str, partition: int = 0, partitions: int = 1, **options: Any
    ) -> None:
        self.place = Place(namespace, partition, partitions)
        super().__init__(RedisClient(url, self.place.stream, **options), self.place.stream)

    def _key(self, *parts: str) -> str:
        """A key that shares the stream's slot in a cluster."""
        return ":".join([f"{{{self._stream}}}", *parts])

    def exists(self) -> bool:
        return True

    def append(self, entries: Sequence[Fields]) -> EntryId:
        return EntryId.parse(self._redis.pipeline(self._additions(entries))[-1])

    def _additions(self, entries: Sequence[Fields]) -> list[Command]:
        return [("XADD", self._stream, "*", *fields) for fields in entries]

    def trim(self, before: EntryId) -> int:
        return int(self._redis.call("XTRIM", self._stream, "MINID", str(before)))

    def scrub(self) -> None:
        """Redis's own files are the operator's to rewrite."""

    def record(self, name: str) -> bytes | None:
        value: bytes | None = self._redis.call("GET", self._key(name))
        return value

    def swap(self, name: str, expected: bytes | None, change: Change) -> bool:
        commands: list[Command] = [("SET", self._key(name), change.value)]
        if change.identity:
            group = IDENTITY_GROUP + change.identity
            commands.append(("XGROUP", "CREATE", self._stream, group, "$", "MKSTREAM"))
        commands += self._additions(change.entries)
        rejected = self._key("rejected")
        commands += [
            ("XADD", rejected, "MAXLEN", MAX_REJECTIONS, "*", *fields)
            for fields in change.rejections
        ]
        if change.dismissed_rejections:
            commands.append(("XDEL", rejected, *change.dismissed_rejections))
        for blob in change.dropped_blobs:
            commands += self._removal(blob)
        return self._redis.swap(self._key(name), expected, commands)

    def extend_blob(self, blob: str, chunk: bytes) -> None:
        # Listed before and after, so that neither a crash nor a drop meanwhile can hide it.
        listing = ("SADD", self._key("blobs"), blob)
        self._redis.pipeline([listing, ("RPUSH", self._key("blob", blob), chunk), listing])

    def blobs(self) -> dict[str, int]:
        names = [name.decode() for name in self._redis.call("SMEMBERS", self._key("blobs"))]
        lengths = [("LLEN", self._key("blob", name)) for name in names]
        sizes = self._redis.pipeline(lengths, absent=_OVERWRITTEN)
        return {name: size or 0 for name, size in zip(names, sizes, strict=True)}

    def chunk(self, blob: str, index: int) -> bytes | None:
        command = ("LINDEX", self._key("blob", blob), index)
        chunk: bytes | None = self._redis.pipeline([command], absent=_OVERWRITTEN)[0]
        return chunk

    def drop_blob(self, blob: str) -> None:
        self._redis.pipeline(self._removal(blob))

    def _removal(self, blob: str) -> list[Command]:
        return [("DEL", self._key("blob", blob)), ("SREM", self._key("blobs"), blob)]

    def rejections(self) -> list[Entry]:
        return list(self._redis.call("XRANGE", self._key("rejected"), "-", "+"))

    def announce(self, worker: str, heartbeat: bytes, seconds: float) -> None:
        workers, key = self._key("workers"), self._key("worker", worker)
        commands: list[Command] = [
            ("SREM", workers, name) for name, beat in self._workers().items() if beat is None
        ]
        if lifetime := round(seconds * 1000):
            commands += [("SET", key, heartbeat, "PX", lifetime), ("SADD", workers, worker)]
        else:
            commands += [("DEL", key), ("SREM", workers, worker)]
        self._redis.pipeline(commands)

    def heartbeats(self) -> list[bytes]:
        return [beat for beat in self._workers().values() if beat is not None]

    def _workers(self) -> dict[str, bytes | None]:
        names = [name.decode() for name in self._redis.call("SMEMBERS", self._key("workers"))]
        beats = self._redis.pipeline([("GET", self._key("worker", name)) for name in names])
        return dict(zip(names, beats, strict=True))

    def warnings(self) -> list[str]:
        try:
            lines = self._redis.call("INFO").decode(errors="replace").splitlines()
        except LogError:
            return []  # hosted servers may hide INFO, and an outage is reported elsewhere
        info = dict(line.split(":", 1) for line in lines if ":" in line)
        warnings = []
        if (policy := info.get("maxmemory_policy", "")).startswith("allkeys"):
            warnings.append(
                f"Redis may evict the whole log, since its maxmemory-policy is {policy}; "
                "set it to noeviction"
            )
        if info.get("aof_enabled") == "0":
            warnings.append(
                "Redis's append-only persistence is off, so a restart of it loses events; "
                "set appendonly yes"
            )
        if 0 < int(info.get("maxmemory", 0)) <= int(info.get("used_memory", 0)):
            warnings.append("Redis is out of memory; raise its maxmemory")
        return warnings
