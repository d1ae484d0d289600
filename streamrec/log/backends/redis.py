"""The log on a Redis stream, which `partitions.open_log` picks when `redis_url` is set.

`RedisStream` only reads, so the bridge uses it on another program's stream. `RedisLog` adds the
writes and the keys beside the stream.
"""

import time
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from streamrec.errors import LogError
from streamrec.log.backends.redis_connection import Command, OutOfMemoryError, RedisClient
from streamrec.log.position import START, EntryId
from streamrec.log.protocol import MAX_REJECTIONS, Change, LogState, Page, Place, Placed
from streamrec.log.types import Entry, Fields

if TYPE_CHECKING:
    from streamrec.log.page import Entries


# A consumer group dies with its stream, so the name of one that never reads can identify it.
IDENTITY_GROUP = "streamrec-identity-"


# A blob whose key now holds something else is a damaged snapshot, not a failing Redis.
_OVERWRITTEN = "WRONGTYPE"

# XINFO STREAM and XRANGE return whole entries, and a packed one can have megabytes.
_WITHOUT_FIELDS = """#!lua flags=no-writes
local reply = redis.pcall(unpack(ARGV))
for i, part in ipairs(reply) do
  if type(part) == 'table' then reply[i] = {part[1]} end
end
return reply"""
_SET_EVEN_IF_FULL = """#!lua flags=allow-oom
redis.call('SET', KEYS[1], ARGV[1], 'PX', ARGV[2])
return redis.call('SADD', KEYS[2], ARGV[3])"""

# Redis stores entries in nodes of `stream-node-max-bytes`, which is this much by default.
_PADDING = b"padding", b" " * 4096
_MAX_PADDED_ENTRIES = 1000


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
        return [self._ids_only("XINFO", "STREAM", self._stream), ("XINFO", "GROUPS", self._stream)]

    def _ids_only(self, *command: Any) -> Command:
        """The same command, with just the id of each entry in its reply if scripts are allowed."""
        if not self._redis.can_script():
            return command
        return "EVAL", _WITHOUT_FIELDS, 1, self._stream, *command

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
            self._ids_only("XRANGE", self._stream, str(after), str(after)),
        ]

    def inspect(self, after: EntryId, limit: int) -> tuple[Page, LogState]:
        commands = [*self._ask_state(), *self._ask_page(after, limit), *self._ask_state()]
        # Redis runs a short pipeline in one go as a rule. Equal states show that it did.
        while True:
            replies = self._redis.pipeline(commands)
            if (state := self._as_state(*replies[:2])) == self._as_state(*replies[4:]):
                return _as_page(*replies[2:4]), state

    def latest(self, through: EntryId) -> EntryId:
        found = self._redis.call(
            *self._ids_only("XREVRANGE", self._stream, str(through), "-", "COUNT", 1)
        )
        return _id_of(found[0]) if found else START

    def groups(self) -> dict[str, EntryId]:
        needs = {}
        for group in map(_mapping, self._redis.pipeline(self._ask_state()[1:])[0] or ()):
            if (name := _group_name(group)).startswith(IDENTITY_GROUP):
                continue
            unacknowledged = self._redis.call("XPENDING", self._stream, group["name"], "-", "+", 1)
            after = b"(" + group["last-delivered-id"]
            unread = self._redis.call(
                *self._ids_only("XRANGE", self._stream, after, "+", "COUNT", 1)
            )
            if waiting := [*unacknowledged, *unread]:
                needs[name] = min(map(_id_of, waiting))
        return needs

    def close(self) -> None:
        self._redis.close()


def _mapping(reply: list[Any]) -> dict[str, Any]:
    return {name.decode(): value for name, value in zip(reply[::2], reply[1::2], strict=True)}


def _nodes(stream: list[Any]) -> int:
    return int(_mapping(stream)["radix-tree-keys"])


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

    def append_boundary(self, entry: Fields) -> EntryId:
        # A trimmed entry is only flagged until its whole node goes, so this one must begin a node.
        info, addition = self._ask_state()[0], ("XADD", self._stream, "*", *entry, *_PADDING)
        for _ in range(_MAX_PADDED_ENTRIES):
            before, added, after = self._redis.pipeline([info, addition, info])
            if not before or (after and _nodes(after) > _nodes(before)):
                return EntryId.parse(added)
        raise LogError(
            f"Redis at {self._redis.address} keeps trimmed entries in one huge node; "
            "set its stream-node-max-bytes to 4096, and try again"
        )

    def trim(self, before: EntryId) -> int:
        return int(self._redis.call("XTRIM", self._stream, "MINID", str(before)))

    def scrub(self) -> None:
        key = self._key("rejected")

        def rewrite(kept: list[Any]) -> list[Command]:
            return [("DEL", key), *(("XADD", key, entry, *fields) for entry, fields in kept)]

        while not self._redis.transact(("XRANGE", key, "-", "+"), rewrite):
            pass

    def rewrite_files(self, seconds: float) -> str | None:
        deadline = time.monotonic() + seconds
        try:
            info = self._info("persistence")
            has_dump = any(int(info.get(n, 0)) for n in ("rdb_saves", "rdb_last_load_keys_loaded"))
            commands = ["BGREWRITEAOF"] * (info.get("aof_enabled") == "1") + ["BGSAVE"] * has_dump
            for command in commands:
                # One that is under way began too early.
                self._await_saves(deadline)
                self._redis.call(command)
            if commands:
                self._await_saves(deadline)
                info = self._info("persistence")
                if "err" in map(info.get, ("aof_last_bgrewrite_status", "rdb_last_bgsave_status")):
                    raise LogError("it could not write them; see its log")
        except LogError as error:
            return f"Redis's own files hold what was removed until BGREWRITEAOF and BGSAVE: {error}"
        return None

    def _await_saves(self, deadline: float) -> None:
        busy = "aof_rewrite_in_progress", "aof_rewrite_scheduled", "rdb_bgsave_in_progress"
        while "1" in map(self._info("persistence").get, busy):
            if time.monotonic() >= deadline:
                raise LogError("it is still writing them; compact again with a longer --wait")
            time.sleep(0.02)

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
        read = "GET", self._key(name)
        return self._redis.transact(read, lambda found: commands if found == expected else None)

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
        if not (lifetime := round(seconds * 1000)):
            self._redis.pipeline([("DEL", key), *self._dismissal([worker])])
            return
        renewal = ("SET", key, heartbeat, "PX", lifetime), ("SADD", workers, worker)
        try:
            self._redis.pipeline([*renewal, ("HSET", self._key("last-beats"), worker, heartbeat)])
        except OutOfMemoryError:
            if self._redis.can_script():
                script = "EVAL", _SET_EVEN_IF_FULL, 2, key, workers
                self._redis.call(*script, heartbeat, lifetime, worker)
            raise
        self.heartbeats()  # which clears the expired ones

    def heartbeats(self) -> list[bytes]:
        names = [name.decode() for name in self._redis.call("SMEMBERS", self._key("workers"))]
        beats = self._redis.pipeline([("GET", self._key("worker", name)) for name in names])
        if expired := [name for name, beat in zip(names, beats, strict=True) if beat is None]:
            try:
                self._redis.pipeline(self._dismissal(expired))
            except LogError:
                beats += self._redis.call("HMGET", self._key("last-beats"), *expired)
        return [beat for beat in beats if beat is not None]

    def _dismissal(self, workers: Sequence[str]) -> list[Command]:
        return [
            ("SREM", self._key("workers"), *workers),
            ("HDEL", self._key("last-beats"), *workers),
        ]

    def problems(self) -> list[str]:
        info, causes = self._info_if_allowed(), []
        if info.get("role") == "slave":  # connections that only read notice no failover
            self._redis.reconnect()
            info = self._info_if_allowed()
        if 0 < int(info.get("maxmemory", 0)) <= int(info.get("used_memory", 0)) and (
            not info.get("maxmemory_policy", "").startswith("allkeys")
        ):
            causes.append("is out of memory; raise its maxmemory")
        if info.get("role") == "slave":
            causes.append("is a read-only replica; point redis_url at the primary")
        if "err" in map(info.get, ("aof_last_write_status", "rdb_last_bgsave_status")):
            causes.append("cannot save to its disk; free some space there")
        return [f"Redis at {self._redis.address} {cause}" for cause in causes]

    def warnings(self) -> list[str]:
        info, warnings = self._info_if_allowed(), []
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
        return warnings

    def _info_if_allowed(self) -> dict[str, str]:
        with suppress(LogError):  # hosted servers may hide it, and an outage is reported elsewhere
            return self._info("memory", "persistence", "replication")
        return {}

    def _info(self, *sections: str) -> dict[str, str]:
        lines = self._redis.call("INFO", *sections).decode(errors="replace").splitlines()
        return dict(line.split(":", 1) for line in lines if ":" in line)
