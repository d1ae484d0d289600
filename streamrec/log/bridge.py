"""Copies another program's Redis stream into the log, each event exactly once.

`streamrec bridge` runs it. `Translation` renames fields and types, and `Bridge` stores a
`Checkpoint` in the same transaction as the entries that it appends.
"""

import logging
import time
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from streamrec.catalog import CATALOG_TYPES
from streamrec.errors import EventError, LogError, SettingsError, unknown
from streamrec.fields import STATEMENT_TYPES
from streamrec.log import append, entries, partitions
from streamrec.log import settings as log_settings
from streamrec.log.backends.redis import RedisStream
from streamrec.log.backends.redis_connection import RedisClient
from streamrec.log.entries import as_mapping
from streamrec.log.page import Entries
from streamrec.log.position import START, EntryId, Position
from streamrec.log.protocol import Log, NewerFormatError
from streamrec.log.reader import Losses, Reader
from streamrec.log.records import Record, Rules
from streamrec.log.types import Fields
from streamrec.settings import Settings

logger = logging.getLogger(__name__)

_BYTES_AT_ONCE = 200_000
_BLOCK_SECONDS = 0.2
_RETRY_SECONDS = 0.5
# The types that may concern other partitions than their user's.
_FOR_ALL = {"forget", *CATALOG_TYPES}
# The types that replace what a user said of an item before.
_EDITS = {"rate", "like", "unrate"}

FIELDS = (
    *("type", "user", "item", "rating", "timestamp", "seconds", "strength"),
    *("order", "value", "recommendation"),
    *("title", "categories", "text", "attributes"),
)
# A field that is mapped to this name stays behind, though it is called like one of ours.
IGNORE = "ignore"
# Marks a name of theirs that would otherwise be taken for one of ours.
_THEIRS = "source:"


@dataclass(frozen=True)
class Translation:
    """Maps the source stream's field and type names ("theirs") to streamrec's ("ours")."""

    fields: Mapping[str, str] = field(default_factory=dict)
    """Our name for each of their fields that is named otherwise."""
    types: Mapping[str, str] = field(default_factory=dict)
    """The same for types."""
    skipped: Collection[str] = ()
    """Their types that are left out."""
    default_type: str = "rate"

    def check(self, rules: Rules) -> None:
        for name in set(self.fields.values()) - {*FIELDS, IGNORE}:
            raise SettingsError(f"{unknown('field', name, FIELDS)} (write THEIRS=OURS)")
        known = {*STATEMENT_TYPES, *CATALOG_TYPES, *rules.behaviors}
        for name in {*self.types.values(), self.default_type} - known:
            raise SettingsError(
                f"{unknown('event type', name, known)} "
                "(write THEIRS=OURS, or add a type with `streamrec configure --event-types`)"
            )

    def apply(self, entry: EntryId, theirs: Fields, is_live: bool = False) -> dict[str, str] | None:
        """The entry in our names, with its own time if it states none. None if it is skipped.

        An edit that `is_live` stays undated, so it wins as it would if it were sent to the log.
        """
        given: dict[str, str] = {}
        for name, value in as_mapping(theirs).items():
            if value and self.fields.get(name) != IGNORE:
                displaced = name in self.fields.values()
                given[self.fields.get(name, _THEIRS + name if displaced else name)] = value
        if (named := given.get("type")) in self.skipped:
            return None
        if named is None:
            given["type"] = self.default_type
        else:
            # Their `hide` or `user` is likely something else, and ours would affect everyone.
            given["type"] = self.types.get(named, _THEIRS * (named in CATALOG_TYPES) + named)
        if given["type"] in ("hide", "unhide"):  # they refuse other fields, as conditions
            return {name: given[name] for name in ("type", "item") if name in given}
        if "timestamp" not in given:
            stays_undated = is_live and given["type"] in _EDITS
            given[entries.SENT.decode() if stays_undated else "timestamp"] = repr(entry.time)
        return given


class Checkpoint(Record):
    """How far a bridge has come. It changes in one transaction with the entries that it covers."""

    address: str | None
    """None if their stream is in the log's own Redis."""
    position: Position
    first: EntryId = START
    """The stream's first entry at the time. Only a recreated stream begins earlier."""
    backlog_end: EntryId = START
    """The stream's last entry when the bridge first ran, or last ran from the start."""
    missed: int = 0
    moves: int = 0
    """How many times the namespace had been repartitioned."""


@dataclass(slots=True)
class BridgeCounts:
    """What became of the entries of one run."""

    appended: int = 0
    skipped: int = 0
    set_aside: int = 0
    missed: int = 0
    """Those that were trimmed or deleted before the bridge could read them."""


class Bridge:
    """Call `start`, and then `catch_up` or `follow`. Several of one `name` may run at once.

    No transaction spans partitions, so each reads the stream for itself, from its own checkpoint.
    """

    def __init__(
        self,
        logs: Sequence[Log],
        settings: Settings,
        key: str,
        translation: Translation,
        source_url: str | None = None,
        name: str | None = None,
    ) -> None:
        url = source_url or (settings.redis_url and settings.redis_url.get_secret_value())
        if not url:
            raise SettingsError("name the Redis that holds the stream, with --source or redis_url")
        client = RedisClient(url, key, "--source" if source_url else "redis_url")
        self.source = RedisStream(client, key)
        self._address = client.address if source_url else None
        self._logs, self._settings, self._translation = logs, settings, translation
        self._named, self._moves = Rules.of(settings), 0
        self._record = f"bridge:{name or key}"
        self._readers = [Reader(self.source, Position()) for _ in logs]
        self._stopping, self._quiet_until = False, 0.0
        self._missed = [0] * len(logs)
        self.counts = BridgeCounts()

    def start(self, from_start: bool = False) -> None:
        """Refuse what cannot work, before any entry is passed over."""
        self._translation.check(log_settings.agreed(self._logs[0], self._named))
        if (kind := self.source.kind()) not in ("stream", "none"):
            raise SettingsError(f"{self.source.name} is a {kind}; name the key of a stream")
        layout = partitions.layout(self._settings)
        self._moves, inherited = layout.moves, None if from_start else self._inherited(layout)
        if not from_start and not inherited and self._logs[0].record(self._record) is None:
            self._check_field_names()
        partitions.establish(self._logs, self._settings, self._named)
        state = self.source.state()
        if state.identity:
            raise SettingsError(f"{self.source.name} is a streamrec log; name your own stream")
        if kind == "none":
            logger.warning("%s does not exist yet", self.source.name)
        # What was trimmed before there was a bridge is no loss of the bridge's.
        position = Position(count=state.removed)
        first = Checkpoint(address=self._address, position=position, backlog_end=state.last)
        first = (inherited or first).model_copy(update={"moves": self._moves})
        begun = [self._begin(log, first, from_start) for log in self._logs]
        self._check_source(at := min(begun, key=lambda each: each.position.entry))
        earlier = f"; {at.missed:,} of its entries were missed so far" if at.missed else ""
        logger.info("following %s after %s%s", self.source.name, at.position.entry, earlier)

    def _inherited(self, layout: partitions.Layout) -> Checkpoint | None:
        """How far every partition had come when the bridge last ran, if it has."""
        stored = [log.record(self._record) for log in self._logs]
        for count in layout.retired:
            with partitions.opened(self._settings, count) as logs:
                stored += [log.record(self._record) for log in logs]
        found = filter(None, map(Checkpoint.parse, stored))
        return min(found, key=lambda each: (-each.moves, each.position.entry), default=None)

    def _begin(self, log: Log, first: Checkpoint, anew: bool) -> Checkpoint:
        while True:
            stored = log.record(self._record)
            if not anew and stored and (at := self._parsed(log, stored)).moves == self._moves:
                return at
            if log.swap(self._record, stored, first.change()):
                return first

    def _check_field_names(self) -> None:
        page = self.source.read(START, 1000).entries
        found = (self._translation.apply(EntryId.parse(entry), given) for entry, given in page)
        kept = [given for given in found if given]
        if kept and not self.source.state().identity and not any(map(_has_required_ids, kept)):
            names = ", ".join(repr(name[:40]) for name in list(entries.as_mapping(page[0][1]))[:20])
            raise SettingsError(
                f"the first entries of {self.source.name} lack a user or an item: their fields are "
                f"{names}; map those as in --field NAME=user, or go on anyway with --from-start"
            )

    def _check_source(self, at: Checkpoint) -> None:
        """A Redis may move, but another stream's position would skip entries of this one."""
        if at.address != self._address and not self.source.read(at.position.entry, 1).anchored:
            raise SettingsError(
                f"a bridge of this name followed a stream in {at.address or self._logs[0].name}; "
                "give this one its own --name, or replace that one with --from-start"
            )

    def _parsed(self, log: Log, stored: bytes | None) -> Checkpoint:
        if stored is None:  # the log's store was emptied, and the position with it
            partitions.establish(self._logs, self._settings, self._named)
            position = self._readers[log.partition].position
            return Checkpoint(address=self._address, position=position, moves=self._moves)
        if checkpoint := Checkpoint.parse(stored):
            return checkpoint
        raise SettingsError("the bridge's position is damaged; run it once with --from-start")

    def stop(self) -> None:
        """Safe in a signal handler. The entries in hand are finished first."""
        self._stopping = True

    def catch_up(self) -> None:
        """Bring over all that their stream holds now."""
        end = self.source.state().last
        while not self._stopping and not self._round(0):
            if all(reader.position.entry >= end for reader in self._readers):
                break

    def follow(self) -> None:
        """Go on until `stop`, through outages of either side."""
        failing = False
        while not self._stopping:
            try:
                self._round(_BLOCK_SECONDS)
                if failing:
                    logger.info("both stores can be used again")
                failing = False
            except NewerFormatError:
                raise
            except LogError as error:
                if not failing:
                    logger.warning("waiting: %s", error)
                failing = True
                for reader in self._readers:
                    reader.inspect_next()
                time.sleep(_RETRY_SECONDS)

    def _round(self, wait: float) -> bool:
        """Bring over the next entries, and say whether that was all of them."""
        level = len({reader.position.entry for reader in self._readers}) == 1
        waits = [wait if level and not log.partition else 0 for log in self._logs]
        return all(list(map(self._step, self._logs, waits)))

    def _step(self, log: Log, wait: float) -> bool:
        # Trust the store: a write may have failed, or another bridge may have been quicker.
        stored = log.record(self._record)
        at, reader = self._parsed(log, stored), self._readers[log.partition]
        if at.position != reader.position:
            reader = self._readers[log.partition] = Reader(self.source, at.position)
        page, drained = reader.peek(_BYTES_AT_ONCE, wait)
        losses, reader.losses = reader.losses, Losses()
        state = reader.state
        if losses.rollbacks and state.first < at.first:
            reader.position, page, drained = (
                Position(count=state.removed),
                page.part(0, 0),
                False,
            )
        position = reader.position
        if len(page):
            position = Position(position.identity, page.last, position.count + len(page))
        if position == at.position:
            return drained
        self._report(losses, reader.position)
        ours, done = self._translate(page, log, at.backlog_end)
        moved = Checkpoint(
            address=self._address,
            position=position,
            first=state.first,
            backlog_end=at.backlog_end,
            missed=at.missed + losses.missed,
            moves=self._moves,
        )
        if not log.swap(self._record, stored, moved.change(entries=ours)):
            return False
        reader.position = position
        self.counts.appended += done.appended
        self.counts.set_aside += done.set_aside
        if not log.partition:  # the others pass over the same entries
            self.counts.skipped += done.skipped
        self._missed[log.partition] += losses.missed
        self.counts.missed = max(self._missed)
        return drained

    def _translate(
        self, page: Entries, log: Log, backlog_end: EntryId
    ) -> tuple[list[Fields], BridgeCounts]:
        rules, now = log_settings.agreed(log, Rules()), time.time()
        ours: list[Fields] = []
        good: list[entries.AnyEvent] = []
        done = BridgeCounts()
        for name, theirs in map(page.entry, range(len(page))):
            entry = EntryId.parse(name)
            if (given := self._translation.apply(entry, theirs, entry > backlog_end)) is None:
                done.skipped += 1
                continue
            # An entry is counted, or set aside, in one partition only.
            is_own = log.place.holds(given.get("user", ""))
            if not is_own and given["type"] not in _FOR_ALL:
                continue
            try:
                good.append(entries.checked(given, entry.time, rules, now))
                done.appended += is_own
            except EventError as error:
                if not is_own:
                    continue
                # It goes in whole, so that the replay keeps it with every other rejected event.
                # It is dated, as it may be sent again much later.
                dated = self._translation.apply(entry, theirs) or given
                ours += [*append.encode_share(good, log), entries.as_fields(dated)]
                good = []
                done.set_aside += 1
                self._mention(entry, error)
        return [*ours, *append.encode_share(good, log)], done

    def _mention(self, entry: EntryId, error: EventError) -> None:
        if time.monotonic() >= self._quiet_until:
            self._quiet_until = time.monotonic() + 1
            logger.warning("set aside entry %s: %s; see `streamrec rejected`", entry, error)

    def _report(self, losses: Losses, position: Position) -> None:
        if losses.missed:
            logger.error("%s: %s; keep more of that stream", self.source.name, losses.gap())
        if losses.rollbacks:
            logger.warning(
                "%s was recreated or lost its tail; going on after %s",
                self.source.name,
                position.entry,
            )

    def close(self) -> None:
        self.source.close()


def _has_required_ids(given: dict[str, str]) -> bool:
    needs_one = given["type"] == "forget" or given["type"] in CATALOG_TYPES
    return ("user" in given) + ("item" in given) >= (1 if needs_one else 2)
