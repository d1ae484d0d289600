"""Reading a Redis stream, the log's or another program's. Nothing here writes."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from streamrec.errors import LogError
from streamrec.stream.log import START, EntryId, LogState, Page
from streamrec.stream.redis_link import Command, RedisLink

if TYPE_CHECKING:
    from streamrec.stream.spans import Entries

# A consumer group dies with its stream, so the name of one that never reads can identify it.
IDENTITY_GROUP = "streamrec-identity-"


class RedisStream:
    """See `Readable`. Reads use no MULTI, which a Redis that is out of memory refuses."""

    def __init__(self, link: RedisLink, key: str) -> None:
        self._link, self._stream = link, key
        self.name = f"{link.address} (stream {key})"

    def kind(self) -> str:
        """What the key holds, in Redis's words."""
        return str(self._link.call("TYPE", self._stream).decode())

    def state(self) -> LogState:
        return self._as_state(*self._link.pipeline(self._ask_state()))

    def _ask_state(self) -> list[Command]:
        return [("XINFO", "STREAM", self._stream), ("XINFO", "GROUPS", self._stream)]

    def _as_state(self, stream: list[Any] | None, groups: list[Any] | None) -> LogState:
        if stream is None:
            return LogState()
        info = _mapping(stream)
        if "entries-added" not in info:
            raise LogError(f"Redis at {self._link.address} is too old; streamrec needs 7.0")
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
        return _as_page(*self._link.pipeline(self._ask_page(after, limit, wait)))

    def scan(self, after: EntryId, limit: int, wait: float = 0) -> tuple["Entries", bool]:
        from streamrec.stream.resp import PageReplies
        from streamrec.stream.spans import Entries

        replies = PageReplies()
        if received := self._link.unparsed(self._ask_page(after, limit, wait), replies.are_whole):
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
            replies = self._link.pipeline(commands)
            if (state := self._as_state(*replies[:2])) == self._as_state(*replies[4:]):
                return _as_page(*replies[2:4]), state

    def latest(self, through: EntryId) -> EntryId:
        found = self._link.call("XREVRANGE", self._stream, str(through), "-", "COUNT", 1)
        return _id_of(found[0]) if found else START

    def groups(self) -> dict[str, EntryId]:
        needs = {}
        for group in map(_mapping, self._link.pipeline(self._ask_state()[1:])[0] or ()):
            if (name := _group_name(group)).startswith(IDENTITY_GROUP):
                continue
            unacknowledged = self._link.call("XPENDING", self._stream, group["name"], "-", "+", 1)
            unread = self.read(EntryId.parse(group["last-delivered-id"]), 1).entries
            if waiting := [*unacknowledged, *unread]:
                needs[name] = min(map(_id_of, waiting))
        return needs

    def close(self) -> None:
        self._link.close()


def _mapping(reply: list[Any]) -> dict[str, Any]:
    return {name.decode(): value for name, value in zip(reply[::2], reply[1::2], strict=True)}


def _group_name(group: dict[str, Any]) -> str:
    return str(group["name"].decode(errors="replace"))


def _id_of(entry: Sequence[Any] | None) -> EntryId:
    return EntryId.parse(entry[0]) if entry else START


def _as_page(streams: list[Any] | None, anchor: list[Any]) -> Page:
    return Page(streams[0][1] if streams else [], bool(anchor))
