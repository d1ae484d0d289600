"""The log as a Redis stream."""

from collections.abc import Sequence
from typing import Any

from streamrec.errors import LogError
from streamrec.stream.log import MAX_REJECTIONS, Change, Entry, EntryId, Fields
from streamrec.stream.placement import Place, Placed
from streamrec.stream.redis_link import Command, RedisLink
from streamrec.stream.redis_stream import IDENTITY_GROUP, RedisStream

# A blob whose key now holds something else is a damaged snapshot, not a failing Redis.
_OVERWRITTEN = "WRONGTYPE"


class RedisLog(RedisStream, Placed):
    """See `Log`."""

    def __init__(
        self, url: str, namespace: str, partition: int = 0, partitions: int = 1, **options: Any
    ) -> None:
        self.place = Place(namespace, partition, partitions)
        super().__init__(RedisLink(url, self.place.stream, **options), self.place.stream)

    def _key(self, *parts: str) -> str:
        """A key that shares the stream's slot in a cluster."""
        return ":".join([f"{{{self._stream}}}", *parts])

    def exists(self) -> bool:
        return True

    def append(self, entries: Sequence[Fields]) -> EntryId:
        return EntryId.parse(self._link.pipeline(self._additions(entries))[-1])

    def _additions(self, entries: Sequence[Fields]) -> list[Command]:
        return [("XADD", self._stream, "*", *fields) for fields in entries]

    def trim(self, before: EntryId) -> int:
        return int(self._link.call("XTRIM", self._stream, "MINID", str(before)))

    def scrub(self) -> None:
        """Redis's own files are the operator's to rewrite."""

    def record(self, name: str) -> bytes | None:
        value: bytes | None = self._link.call("GET", self._key(name))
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
        return self._link.swap(self._key(name), expected, commands)

    def extend_blob(self, blob: str, chunk: bytes) -> None:
        # Listed before and after, so that neither a crash nor a drop meanwhile can hide it.
        listing = ("SADD", self._key("blobs"), blob)
        self._link.pipeline([listing, ("RPUSH", self._key("blob", blob), chunk), listing])

    def blobs(self) -> dict[str, int]:
        names = [name.decode() for name in self._link.call("SMEMBERS", self._key("blobs"))]
        lengths = [("LLEN", self._key("blob", name)) for name in names]
        sizes = self._link.pipeline(lengths, absent=_OVERWRITTEN)
        return {name: size or 0 for name, size in zip(names, sizes, strict=True)}

    def chunk(self, blob: str, index: int) -> bytes | None:
        command = ("LINDEX", self._key("blob", blob), index)
        chunk: bytes | None = self._link.pipeline([command], absent=_OVERWRITTEN)[0]
        return chunk

    def drop_blob(self, blob: str) -> None:
        self._link.pipeline(self._removal(blob))

    def _removal(self, blob: str) -> list[Command]:
        return [("DEL", self._key("blob", blob)), ("SREM", self._key("blobs"), blob)]

    def rejections(self) -> list[Entry]:
        return list(self._link.call("XRANGE", self._key("rejected"), "-", "+"))

    def announce(self, worker: str, heartbeat: bytes, seconds: float) -> None:
        workers, key = self._key("workers"), self._key("worker", worker)
        commands: list[Command] = [
            ("SREM", workers, name) for name, beat in self._workers().items() if beat is None
        ]
        if lifetime := round(seconds * 1000):
            commands += [("SET", key, heartbeat, "PX", lifetime), ("SADD", workers, worker)]
        else:
            commands += [("DEL", key), ("SREM", workers, worker)]
        self._link.pipeline(commands)

    def heartbeats(self) -> list[bytes]:
        return [beat for beat in self._workers().values() if beat is not None]

    def _workers(self) -> dict[str, bytes | None]:
        names = [name.decode() for name in self._link.call("SMEMBERS", self._key("workers"))]
        beats = self._link.pipeline([("GET", self._key("worker", name)) for name in names])
        return dict(zip(names, beats, strict=True))

    def warnings(self) -> list[str]:
        try:
            lines = self._link.call("INFO").decode(errors="replace").splitlines()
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
