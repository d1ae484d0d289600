"""Replays a log into a `Recommender`: the newest good snapshot, then every later entry.

The worker loop drives it, as do maintenance and a `Client` that finds no worker.
"""

import logging
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Self
from weakref import WeakSet

from streamrec import expiry
from streamrec.catalog import CatalogEvent, RecordLengthError
from streamrec.engine import Recommender
from streamrec.engine.dump import Dump
from streamrec.errors import LogError
from streamrec.events import Batch, Kind
from streamrec.log import frames, rejected, snapshots
from streamrec.log import settings as log_settings
from streamrec.log.decode import Step, decode
from streamrec.log.keys import RecentKeys
from streamrec.log.page import Entries
from streamrec.log.position import START, EntryId, Position
from streamrec.log.protocol import MAX_REJECTIONS, Log, NewerFormatError
from streamrec.log.reader import Losses, Reader
from streamrec.log.records import Rules
from streamrec.log.rejected import Refusal
from streamrec.log.settings import Recorded
from streamrec.settings import Settings
from streamrec.worker.held_rules import RulesHistory
from streamrec.worker.pacing import Pacer
from streamrec.worker.recent import RecentChanges, is_erased

logger = logging.getLogger(__name__)

Progress = Callable[[str, int, int | None], None]

# How many events one turn takes on while no query can come. Packed ones take about ten bytes each.
_BULK_EVENTS = 8_000_000
_BYTES_PER_EVENT = 10
_CUTOFF_RETRY_SECONDS = 60.0


class Replay:
    """One thread drives it, and any may query its `engine`. Call `load` first."""

    def __init__(self, log: Log, settings: Settings, progress: Progress | None = None) -> None:
        self._log, self._settings, self._progress = log, settings, progress
        self._unstored_refusals: list[Refusal] = []
        self._unstored_forgets: dict[str, EntryId] = {}
        self._tried: str | None = None
        self._dumps = WeakSet[Dump]()
        self.keys, self._upgraded_at = RecentKeys(), START
        self._cutoff_retry = 0.0
        self._must_expire = False
        self.engine = self._new_engine()
        self.reader = Reader(log, Position())
        self.rules = Rules.of(settings)
        self.rules_history = RulesHistory(START, self.rules)
        self.origin: snapshots.Snapshot | None = None
        """The snapshot that was loaded."""
        self.damaged: dict[str, str] = {}
        """Why each snapshot that could not be loaded could not."""
        self.events = 0
        """How many were applied, the snapshot's too."""
        self.loaded_events = 0
        self.recent = RecentChanges()
        self.repair_request = START
        self.on_refusals: Callable[[list[Refusal]], None] = lambda refusals: None

    @property
    def position(self) -> Position:
        return self.reader.position

    @property
    def losses(self) -> Losses:
        return self.reader.losses

    def load(self) -> None:
        """Start from the newest good snapshot, or else from the log's beginning."""
        self._upgraded_at = log_settings.upgraded_at(self._log)
        # Listed afresh each time, since another process may replace them meanwhile.
        while usable := [s for s in snapshots.kept(self._log) if s.name not in self.damaged]:
            try:
                self._load(usable[0])
                return
            except frames.DamageError as error:
                if usable[0] in snapshots.kept(self._log):
                    self.damaged[usable[0].name] = f"snapshot {usable[0].name} is damaged: {error}"
                    logger.warning("%s; falling back", self.damaged[usable[0].name])
        recorded = Recorded.read(self._log)
        self._reset(recorded.initial if recorded else Rules.of(self._settings), START)

    def _load(self, snapshot: snapshots.Snapshot) -> None:
        manifest = snapshots.manifest(self._log, snapshot)
        self._reset(Rules.of(manifest), manifest.position.entry)
        waiting: list[Batch] = []
        catalog: list[CatalogEvent] = []
        for done, frame in enumerate(snapshots.chunks(self._log, snapshot, manifest)):
            self._report("Loading a snapshot", done, len(manifest.checksums))
            self._apply_catalog(frame.catalog, None)
            catalog += frame.catalog
            waiting += [frame.batch] if frame.batch else []
            if sum(map(len, waiting)) >= _BULK_EVENTS:
                self._apply(waiting, None)
        self._apply(waiting, None)
        self.reader, self.origin = Reader(self._log, manifest.position), snapshot
        self.keys, self.loaded_events = RecentKeys(manifest.keys), self.events
        unknown = frames.Versions(recent=[], others=manifest.position.entry)
        self.recent.load_versions(manifest.versions or unknown, catalog)

    def _reset(self, rules: Rules, entry: EntryId) -> None:
        self.rules_history = RulesHistory(entry, rules)
        if self.events:
            self.engine, self.events = self._new_engine(), 0
        self._set_rules(rules)
        self._expire()

    def _new_engine(self) -> Recommender:
        """It expires events as the log says, and never by its own clock."""
        settings = self._settings.model_copy(update={"expire_after": None})
        return Recommender.from_settings(settings, self._progress)

    def _set_rules(self, rules: Rules) -> None:
        self._must_expire |= rules.expired_before != self.rules.expired_before
        if rules.expire_after != self.rules.expire_after:
            self._cutoff_retry = 0.0
        self.rules = rules
        self.engine.set_scale(rules.scale)
        self.engine.set_event_types(rules.event_types)
        self.engine.set_weights(rules.weights)

    def establish(self) -> None:
        """Give a log that has lost its identity another, and the rules that are held."""
        log_settings.establish(self._log, self.rules, self.rules_history.version(self.losses))

    def catch_up(self) -> None:
        """Apply all that was appended before this call, in batches as large as the backlog."""
        self.reader.inspect_next()
        drained = self.advance()
        end = self.reader.state.added
        while not drained and self.position.count < end:
            self._report("Reading the log", self.position.count, end)
            drained = self.advance()

    def advance(self, wait: float = 0, pacer: Pacer | None = None) -> bool:
        """Apply the next entries, and say whether that was all of them.

        After any error but a `LogError`, the engine and the position may no longer agree.
        """
        budget = pacer.events_a_turn() if pacer else _BULK_EVENTS
        entries, drained = self.reader.peek(budget * _BYTES_PER_EVENT, wait)
        with self.reader.reading_ahead(entries, budget * _BYTES_PER_EVENT):
            drained &= self._apply_entries(entries, budget, pacer) == len(entries)
        return self.advance(0, pacer) if drained and self._moved_cutoff() else drained

    def _moved_cutoff(self) -> bool:
        """Record a new cutoff if one is due. It takes effect only once it is read from the log."""
        period, cutoff = self.rules.expire_after, self.rules.expired_before
        if not period or expiry.cutoff(period, time.time()) <= cutoff:
            return False
        if time.monotonic() < self._cutoff_retry:
            return False
        # The store's clock may disagree, and a reader may have no right to write.
        self._cutoff_retry = time.monotonic() + min(expiry.step(period), _CUTOFF_RETRY_SECONDS)
        with suppress(LogError):
            log_settings.move_cutoff(self._log)
            return True
        return False

    def _apply_entries(self, entries: Entries, budget: int, pacer: Pacer | None) -> int:
        """Apply entries until they have brought `budget` events, and say how many that took."""
        waiting: list[Batch] = []
        changes: list[tuple[EntryId, CatalogEvent]] = []
        forgotten: dict[str, EntryId] = {}
        last, taken, events = self.position.entry, 0, 0
        newer = None
        try:
            for step in decode(entries, self.rules, self._log.place, self.keys, self._upgraded_at):
                if lowers_cutoff := self._lowers_cutoff(step):
                    self._apply(waiting, pacer)
                    self._expire()
                is_restored = getattr(step.header, "restored_at", None)
                if is_restored and (self.losses.held_through or step.forgotten):
                    self._apply(waiting, pacer)  # `recent` compares it with what the engine holds
                self._note(step)
                if lowers_cutoff:
                    self._expire()  # at once, or the engine would refuse the old events that follow
                waiting += [step.batch] if step.batch else []
                changes += step.catalog
                forgotten |= step.forgotten
                events += len(step.batch or ()) + len(step.catalog)
                last, taken = step.entry, taken + step.entries
                if events >= budget:
                    break
        except NewerFormatError as error:
            newer = error
        self._apply(waiting, pacer)
        self._expire()
        # Only `forget` touches both, so the catalog can come last and leave the batch in one piece.
        kept = [event for at, event in changes if not is_erased(event, at, forgotten)]
        # Every partition gets an item's update, and one rejection is enough.
        if (too_long := self._apply_catalog(kept, pacer)) and not self._log.place.partition:
            self._refuse(rejected.of_updates(too_long, changes))
        self.reader.move(last, taken)
        try:
            self.keep_rejections()
        except LogError as error:
            # A store that is full or read-only must not stop the replay. The next turn tries again.
            logger.debug("cannot store rejected events yet: %s", error)
            del self._unstored_refusals[:-MAX_REJECTIONS]
        if newer:
            raise newer
        return taken

    def _lowers_cutoff(self, step: Step) -> bool:
        """Of cutoffs that only rise, the last does the work of all."""
        header, cutoff = step.header, self.rules.expired_before
        return isinstance(header, frames.Configuration) and header.expired_before < cutoff

    def _expire(self) -> None:
        if self._must_expire:
            # A snapshot under way may then lack old events, but this cutoff follows it in the log.
            with self._shielding_dumps(Batch.of([])):
                self.engine.expire(self.rules.expired_before)
            self._must_expire = False

    def _note(self, step: Step) -> None:
        """Note all that `step` brings besides events, and drop those that come too late."""
        match step.header:
            case frames.Configuration():
                history = self.rules_history
                self._set_rules(history.follow(step.entry, step.header, self.rules, self.losses))
            case frames.ControlEntry(purpose="keys"):
                self.keys.add_stored(step.header.keys)
            case frames.ControlEntry(purpose="repair"):
                self.repair_request = step.entry
        if not step.replaces:
            self._unstored_forgets |= step.forgotten
        self.recent.screen(step, self.engine, self.losses)
        # The engine learns the cutoff only at the end of the turn.
        if step.batch and (cutoff := self.rules.expired_before) > step.batch.times.min():
            is_forget = step.batch.kinds == Kind.FORGET.value
            step.batch = step.batch.take((step.batch.times >= cutoff) | is_forget)
        if step.refusals:
            self._refuse(step.refusals)

    def _refuse(self, refusals: list[Refusal]) -> None:
        self._unstored_refusals += refusals
        self.on_refusals(refusals)

    def _apply_catalog(
        self, events: Sequence[CatalogEvent], pacer: Pacer | None
    ) -> list[CatalogEvent]:
        """Return the updates that would have made a record too long."""
        too_long: list[CatalogEvent] = []

        def apply(some: Sequence[CatalogEvent]) -> None:
            try:
                self.engine.apply_catalog(some)
            except RecordLengthError as error:
                too_long.extend(error.updates)

        if pacer:
            pacer.apply_catalog(apply, events)
        elif events:
            apply(events)
        self.events += len(events) - len(too_long)
        return too_long

    def _apply(self, waiting: list[Batch], pacer: Pacer | None) -> None:
        if not waiting:
            return
        batch = Batch.join(waiting)
        waiting.clear()
        self.events += len(batch)
        with self._shielding_dumps(batch):
            if pacer:
                pacer.apply(self.engine, batch)
            else:
                self.engine.apply(batch)

    @contextmanager
    def _shielding_dumps(self, batch: Batch) -> Iterator[None]:
        """Keep the snapshots that are under way from seeing `batch`, or a change half made."""
        with ExitStack() as shields:
            for dump in self._dumps:
                shields.enter_context(dump.copy_before(batch))
            yield

    def keep_rejections(self) -> None:
        if self._unstored_refusals or self._unstored_forgets:
            rejected.store(
                self._log, self.position.identity, self._unstored_refusals, self._unstored_forgets
            )
            self._unstored_refusals, self._unstored_forgets = [], {}

    def capture(self) -> snapshots.Capture:
        """The state for one snapshot, which another thread may save while the replay goes on.

        Whoever starts from that will not see earlier rejections.
        """
        self.keep_rejections()
        self._dumps.add(dump := Dump(self.engine))
        catalog, versions = self.recent.for_snapshot(self.engine.dump_catalog())
        keys = bytes(self.keys)
        return snapshots.Capture(self.position, self.rules, dump, catalog, keys, versions)

    def recovered(self) -> Self | None:
        """A replay without this one's losses, if a snapshot now makes up for them."""
        if self.losses.recoverable_at is None:
            return None
        for snapshot in snapshots.kept(self._log)[:1]:
            covers = snapshot.position.count >= self.losses.recoverable_at
            ours = snapshot.position.identity == self.position.identity
            if covers and ours and snapshot.name not in (self._tried, *self.damaged):
                fresh = type(self)(self._log, self._settings, self._progress)
                fresh.load()
                fresh.catch_up()
                self._tried = snapshot.name
                return None if fresh.losses else fresh
        return None

    def _report(self, description: str, done: int, total: int) -> None:
        if self._progress:
            self._progress(description, done, total)
