"""Moves a namespace to another number of partitions.

`Client.repartition` calls it.

Every step can be done twice. An old log's state is appended to the new logs as restored events,
which yield to whatever producers have sent there already. Its later entries follow as they are.
Only then is it emptied, and it stays a sound log, so that a late entry shows and can follow too.
"""

import logging
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, replace

import numpy as np

from streamrec.errors import LogError, SettingsError
from streamrec.events import Kind
from streamrec.log import append, entries, frames, partitions, rejected, snapshots
from streamrec.log import settings as log_settings
from streamrec.log.append import partitions_of
from streamrec.log.decode import Step, decode
from streamrec.log.keys import RecentKeys
from streamrec.log.page import Entries
from streamrec.log.partitions import Layout, open_log
from streamrec.log.position import START, EntryId, Position
from streamrec.log.protocol import Change, Log
from streamrec.log.records import Rules, heartbeats
from streamrec.settings import Settings
from streamrec.worker.maintenance import caught_up
from streamrec.worker.recent import is_erased
from streamrec.worker.replay import Progress

logger = logging.getLogger(__name__)

_PAGE_ENTRIES = 256


@dataclass(slots=True)
class Move:
    before: int
    partitions: int
    ratings: int = 0
    """How many this run copied."""
    late: int = 0
    """How many events it brought over that were sent to streams out of use."""


def repartition(settings: Settings, count: int, progress: Progress | None = None) -> Move:
    """Move to `count` partitions, or finish doing so, and bring over late events."""
    with closing(open_log(settings)) as base_log:
        return _Mover(base_log, settings, count, progress).run()


class _Mover:
    def __init__(
        self, base_log: Log, settings: Settings, count: int, progress: Progress | None
    ) -> None:
        self._base_log, self._settings, self._progress = base_log, settings, progress
        self._done = Move(self._layout().partitions, count)

    def run(self) -> Move:
        before, count = self._done.before, self._done.partitions
        if (moving_to := self._layout().moving_to) not in (None, count):
            raise SettingsError(
                f"a move to {partitions.describe(moving_to or 0)} is not finished; "
                f"run `streamrec repartition {moving_to}` first"
            )
        with partitions.opened(self._settings, before) as old:
            if not moving_to:
                self._prepare(old)
            if before != count:
                with partitions.opened(self._settings, count) as new:
                    self._move(old, new)
        return self._done

    def _prepare(self, old: Sequence[Log]) -> None:
        """Refuse what cannot be moved, while that still leaves the namespace in use."""
        count, named = self._done.partitions, Rules.of(self._settings)
        log_settings.agreed(old[0], named)
        partitions.establish(old, self._settings.model_copy(update={"partitions": None}), named)
        for retired in self._layout().retired:
            with partitions.opened(self._settings, retired) as logs:
                for log in reversed(logs):
                    self._drain(log, old)
        if len(old) == count:
            return
        _refuse_workers(old)
        for log in old:
            for loss in caught_up(log, self._settings, self._progress).losses.describe():
                raise LogError(f"cannot repartition: {loss}")
        _refuse_workers(old)
        ends = [Position(s.identity, s.last, s.added) for s in (log.state() for log in old)]

        def begin(found: Layout | None) -> Change:
            found = found or Layout()
            if found.moving_to or found.partitions != len(old):
                raise LogError("another process is repartitioning; let it finish")
            others = {each: marks for each, marks in found.retired.items() if each != count}
            return found.but(moving_to=count, retired=others | {len(old): ends}).change()

        Layout.update(self._base_log, begin)

    def _move(self, old: Sequence[Log], new: Sequence[Log]) -> None:
        for log in old:
            log_settings.retire(log)
        rules = _rules(old[0])
        for log in new:
            log_settings.configure(log, **rules._asdict())
        # The first comes last, since its item catalog is the one that counts.
        for log in reversed(old):
            self._copy(log, new)
            self._drain(log, new)
        for log in new:
            log_settings.retire(log, False)

        def finish(found: Layout | None) -> Change | None:
            if not found or found.moving_to != len(new):
                return None
            return found.but(partitions=len(new), moving_to=None, moves=found.moves + 1).change()

        Layout.update(self._base_log, finish)

    def _copy(self, log: Log, new: Sequence[Log]) -> None:
        replay = caught_up(log, self._settings, self._progress)
        if replay.losses.missed:
            logger.warning("%s: %s", log.name, replay.losses.gap())
        replay.keep_rejections()
        catalog = replay.engine.dump_catalog()
        own = [event for event in catalog if event.subject == "user" or not log.partition]
        append.append_catalog(new, own, START)
        for batch in replay.engine.dump():
            append.append_batch(new, batch, START)
        self._done.ratings += replay.engine.summary().ratings

    def _drain(self, log: Log, new: Sequence[Log]) -> None:
        """Bring over the entries that are past the log's mark, move the mark, and empty the log."""
        log_settings.retire(log)
        rules, after = _rules(new[0]), self._layout().retired[log.partitions][log.partition].entry
        rejected.hand_over(log, new)
        # The last entry has to stay, so let it be one that says nothing of anyone.
        log.append_boundary(entries.control(frames.ControlEntry(purpose="compact")))
        keys, upgraded_at = RecentKeys(), log_settings.upgraded_at(log)
        while True:
            page, state = log.inspect(after, _PAGE_ENTRIES)
            for step in decode(Entries.of(page.entries), rules, log.place, keys, upgraded_at):
                self._forward(step, log, new)
            if len(page.entries) < _PAGE_ENTRIES:
                break
            after = EntryId.parse(page.entries[-1][0])
        end = Position(state.identity, state.last, state.added)
        self._mark(log, end)
        # Were the log to come into use again, it would start from here with nothing.
        nothing = snapshots.Capture(end, rules, [], [])
        stale = [snapshot.name for snapshot in snapshots.kept(log)]
        if not all(snapshots.save(log, nothing, stale, end.entry) for _ in range(snapshots.KEPT)):
            raise LogError(f"another process is changing {log.name}; stop it, and try again")
        log.trim(min([end.entry, *log.groups().values()]))
        log.scrub()

    def _forward(self, step: Step, log: Log, new: Sequence[Log]) -> None:
        rejected.adopt(new, step.refusals)
        if batch := step.batch:
            # A forget is in every partition, but in order with its user's events only in one.
            own = partitions_of(batch.users, log.partitions) == log.partition
            batch = batch.take(own | (batch.kinds != Kind.FORGET))
            # Dated by their arrival, so that they do not beat what was sent since.
            append.append_batch(new, replace(batch, dated=np.ones_like(batch.dated)))
            self._done.late += len(batch)
        changes = [event for at, event in step.catalog if not is_erased(event, at, step.forgotten)]
        append.append_catalog(new, changes)
        self._done.late += sum(event.subject == "user" or not log.partition for event in changes)

    def _mark(self, log: Log, end: Position) -> None:
        def decide(found: Layout | None) -> Change | None:
            if not found or log.partitions not in found.retired:
                raise LogError("another process is repartitioning; let it finish")
            marks = list(found.retired[log.partitions])
            marks[log.partition] = end
            return found.but(retired=found.retired | {log.partitions: marks}).change()

        Layout.update(self._base_log, decide)

    def _layout(self) -> Layout:
        return partitions.stored_layout(self._base_log) or Layout()


def _rules(log: Log) -> Rules:
    """Also of a log that is out of use."""
    found = log_settings.Recorded.read(log)
    return Rules.of(found) if found else Rules()


def _refuse_workers(logs: Sequence[Log]) -> None:
    if any(map(heartbeats, logs)):
        raise LogError(
            "cannot repartition while a worker runs; stop every one, and try again "
            "(a killed one counts for a few seconds more)"
        )
