"""Follows another program's Redis stream, and appends its events to the log exactly once."""

import logging
import time
from dataclasses import dataclass

from streamrec.catalog import CATALOG_TYPES
from streamrec.errors import EventError, LogError, SettingsError
from streamrec.settings import Settings
from streamrec.stream import entries, recorded
from streamrec.stream.log import START, EntryId, Fields, Log, NewerFormatError, Position
from streamrec.stream.reader import Losses, Reader
from streamrec.stream.records import Record, Rules
from streamrec.stream.redis_link import RedisLink
from streamrec.stream.redis_stream import RedisStream
from streamrec.stream.spans import Entries
from streamrec.stream.translation import Translation

logger = logging.getLogger(__name__)

_BYTES_AT_ONCE = 200_000
_BLOCK_SECONDS = 0.2
_RETRY_SECONDS = 0.5


class Checkpoint(Record):
    """How far a bridge has come. It changes in one transaction with the entries that it covers."""

    address: str | None
    """None if their stream is in the log's own Redis."""
    position: Position
    first: EntryId = START
    """The stream's first entry at the time. Only a recreated stream begins earlier."""
    missed: int = 0


@dataclass(slots=True)
class Crossing:
    """What became of the entries of one run."""

    appended: int = 0
    skipped: int = 0
    set_aside: int = 0
    missed: int = 0
    """Those that were trimmed or deleted before the bridge could read them."""


class Bridge:
    """Call `start`, and then `catch_up` or `follow`. Several of one `name` may run at once."""

    def __init__(
        self,
        log: Log,
        settings: Settings,
        key: str,
        translation: Translation,
        source_url: str | None = None,
        name: str | None = None,
    ) -> None:
        url = source_url or (settings.redis_url and settings.redis_url.get_secret_value())
        if not url:
            raise SettingsError("name the Redis that holds the stream, with --source or redis_url")
        link = RedisLink(url, key, "--source" if source_url else "redis_url")
        self.source = RedisStream(link, key)
        self._address = link.address if source_url else None
        self._log, self._named, self._translation = log, Rules.of(settings), translation
        self._record = f"bridge:{name or key}"
        self._reader = Reader(self.source, Position())
        self._stopping, self._quiet_until = False, 0.0
        self.crossing = Crossing()

    def start(self, from_start: bool = False) -> None:
        """Refuse what cannot work, before any entry is passed over."""
        self._translation.check(recorded.agreed(self._log, self._named))
        if (kind := self.source.kind()) not in ("stream", "none"):
            raise SettingsError(f"{self.source.name} is a {kind}; name the key of a stream")
        stored = self._log.record(self._record)
        if stored is None and not from_start:
            self._check_field_names()
        recorded.establish(self._log, self._named)
        state = self.source.state()
        if state.identity:
            raise SettingsError(f"{self.source.name} is a streamrec log; name your own stream")
        if kind == "none":
            logger.warning("%s does not exist yet", self.source.name)
        # What was trimmed before there was a bridge is no loss of the bridge's.
        first = Checkpoint(address=self._address, position=Position(count=state.removed))
        while stored is None or from_start:
            from_start &= not self._log.swap(self._record, stored, first.change())
            stored = self._log.record(self._record)
        self._check_source(at := self._parsed(stored))
        earlier = f"; {at.missed:,} of its entries were missed so far" if at.missed else ""
        logger.info("following %s after %s%s", self.source.name, at.position.entry, earlier)

    def _check_field_names(self) -> None:
        page = self.source.read(START, 1000).entries
        found = (self._translation.apply(EntryId.parse(entry), given) for entry, given in page)
        kept = [given for given in found if given]
        if kept and not self.source.state().identity and not any(map(_says_whose, kept)):
            names = ", ".join(repr(name[:40]) for name in list(entries.as_mapping(page[0][1]))[:20])
            raise SettingsError(
                f"the first entries of {self.source.name} lack a user or an item: their fields are "
                f"{names}; map those as in --field NAME=user, or go on anyway with --from-start"
            )

    def _check_source(self, at: Checkpoint) -> None:
        """A Redis may move, but another stream's position would skip entries of this one."""
        if at.address != self._address and not self.source.read(at.position.entry, 1).anchored:
            raise SettingsError(
                f"a bridge of this name followed a stream in {at.address or self._log.name}; "
                "give this one its own --name, or replace that one with --from-start"
            )

    def _parsed(self, stored: bytes | None) -> Checkpoint:
        if stored is None:  # the log's store was emptied, and the position with it
            recorded.establish(self._log, self._named)
            return Checkpoint(address=self._address, position=self._reader.position)
        if checkpoint := Checkpoint.parse(stored):
            return checkpoint
        raise SettingsError("the bridge's position is damaged; run it once with --from-start")

    def stop(self) -> None:
        """Safe in a signal handler. The entries in hand are finished first."""
        self._stopping = True

    def catch_up(self) -> None:
        """Bring over all that their stream holds now."""
        end = self.source.state().last
        while not self._stopping and not self._step(0) and self._reader.position.entry < end:
            pass

    def follow(self) -> None:
        """Go on until `stop`, through outages of either side."""
        failing = False
        while not self._stopping:
            try:
                self._step(_BLOCK_SECONDS)
                if failing:
                    logger.info("both stores can be used again")
                failing = False
            except NewerFormatError:
                raise
            except LogError as error:
                if not failing:
                    logger.warning("waiting: %s", error)
                failing = True
                self._reader.inspect_next()
                time.sleep(_RETRY_SECONDS)

    def _step(self, wait: float) -> bool:
        """Bring over the next entries, and say whether that was all of them."""
        # The store has the last word: a write may have failed, or a twin may have been quicker.
        stored = self._log.record(self._record)
        at = self._parsed(stored)
        if at.position != self._reader.position:
            self._reader = Reader(self.source, at.position)
        page, drained = self._reader.peek(_BYTES_AT_ONCE, wait)
        losses, self._reader.losses = self._reader.losses, Losses()
        state = self._reader.state
        if losses.withdrawals and state.first < at.first:
            self._reader.position, page, drained = (
                Position(count=state.removed),
                page.part(0, 0),
                False,
            )
        position = self._reader.position
        if len(page):
            position = Position(position.identity, page.last, position.count + len(page))
        if position == at.position:
            return drained
        self._report(losses)
        ours, done = self._translate(page)
        moved = Checkpoint(
            address=self._address,
            position=position,
            first=state.first,
            missed=at.missed + losses.missed,
        )
        if not self._log.swap(self._record, stored, moved.change(entries=ours)):
            return False
        self._reader.position = position
        self.crossing.appended += done.appended
        self.crossing.skipped += done.skipped
        self.crossing.set_aside += done.set_aside
        self.crossing.missed += losses.missed
        return drained

    def _translate(self, page: Entries) -> tuple[list[Fields], Crossing]:
        rules, now = recorded.agreed(self._log, Rules()), time.time()
        ours: list[Fields] = []
        good: list[entries.AnyEvent] = []
        done = Crossing()
        for name, theirs in map(page.entry, range(len(page))):
            entry = EntryId.parse(name)
            if (given := self._translation.apply(entry, theirs)) is None:
                done.skipped += 1
                continue
            try:
                good.append(entries.checked(given, entry.time, rules, now))
                done.appended += 1
            except EventError as error:
                # It goes in whole, so that the fold keeps it with every other rejected event.
                ours += [*entries.encode(good), entries.as_fields(given)]
                good = []
                done.set_aside += 1
                self._mention(entry, error)
        return [*ours, *entries.encode(good)], done

    def _mention(self, entry: EntryId, error: EventError) -> None:
        if time.monotonic() >= self._quiet_until:
            self._quiet_until = time.monotonic() + 1
            logger.warning("set aside entry %s: %s; see `streamrec rejected`", entry, error)

    def _report(self, losses: Losses) -> None:
        if losses.missed:
            logger.error("%s: %s; keep more of that stream", self.source.name, losses.gap())
        if losses.withdrawals:
            logger.warning(
                "%s was recreated or lost its tail; going on after %s",
                self.source.name,
                self._reader.position.entry,
            )

    def close(self) -> None:
        self.source.close()


def _says_whose(given: dict[str, str]) -> bool:
    needs_one = given["type"] == "forget" or given["type"] in CATALOG_TYPES
    return ("user" in given) + ("item" in given) >= (1 if needs_one else 2)
