"""Decides when a worker restores the log unasked, and lets replicas share that work.

The loop calls it on each turn, and once more when it stops.
"""

import logging
import time
from contextlib import suppress

from streamrec.errors import LogError
from streamrec.log.position import START, EntryId
from streamrec.log.protocol import Change, Log
from streamrec.log.reader import STILL_HELD
from streamrec.log.records import HEARTBEAT_INTERVAL, Record, heartbeats
from streamrec.settings import Settings
from streamrec.worker.pacing import Pacer
from streamrec.worker.replay import Replay
from streamrec.worker.restore import Restore

logger = logging.getLogger(__name__)

_RETRY_SECONDS = 0.05, 2.0
_REMEMBERED = 100


class Restores(Record):
    """Replicas take turns, so that the log does not get a copy from each. Safety needs neither."""

    name = "restores"

    worker: str | None = None
    """Whose turn it is, for as long as its heartbeat says that it holds lost entries."""
    held_through: list[EntryId] = []  # noqa: RUF012
    """How far those who have finished had read before each loss."""
    identity: str | None = None
    end: EntryId = START
    """The latest restore ended with this entry, in the log of that identity."""


class SelfRepair:
    def __init__(self, log: Log, settings: Settings, worker: str, pacer: Pacer) -> None:
        self._log, self._settings, self._worker, self._pacer = log, settings, worker, pacer
        self._retry_at = self._pause = 0.0
        self._compact_at: float | None = None
        self._is_unfinished = False
        """Whether a restore of its own has begun, and not come to its end."""
        self.failure: str | None = None
        """Why the latest attempt failed, if it did."""

    def run_if_due(self, replay: Replay) -> bool:
        """Say whether the log is whole again."""
        if not is_needed(replay) or time.monotonic() < self._retry_at:
            return False
        try:
            return self.run(replay, take_turns=True)
        except LogError as error:
            if not self.failure:
                logger.error("cannot restore the log yet: %s", error)
            self.failure = f"the worker cannot restore the log yet: {error}"
            self._pause = min(max(2 * self._pause, _RETRY_SECONDS[0]), _RETRY_SECONDS[1])
            self._retry_at = time.monotonic() + self._pause
            return False

    def run(self, replay: Replay, take_turns: bool) -> bool:
        losses, lost = replay.losses, list(replay.losses.held_through)
        found = Restores.read(self._log) or Restores()
        # A forget that it has repeated may have hit newer events, which the other has then lost.
        must_finish = self._is_unfinished and not losses.needs_a_person
        is_covered = lost and set(lost) <= set(found.held_through) and not must_finish
        if is_covered and self._has_survived(found, replay):
            if replay.position.entry < found.end:
                return False
            logger.warning("another worker has restored what the log had lost")
            losses.settle(replay.position)
        elif losses.needs_a_person or (lost and take_turns and not self._take_turn(found)):
            return False
        else:
            restore = Restore(self._log, replay, self._settings, self._pacer)
            self._is_unfinished = True
            restore.run(everything=bool(lost and losses.missed))
            logger.warning("restored the log, by appending %d events again", restore.events)
            self.note(restore)
            with suppress(LogError):  # the others then append theirs too
                self._finish(replay, [] if losses.missed else lost)
        self.failure, self._pause, self._is_unfinished = None, 0.0, False
        return True

    def note(self, restore: Restore) -> None:
        if restore.undid_erasure:
            # By then every replica that can reach the store has shown whether it holds more.
            self._compact_at = time.monotonic() + 2 * HEARTBEAT_INTERVAL

    def take_compaction(self, at_once: bool = False) -> bool:
        """Whether to repeat now a compaction that the store has undone."""
        if self._compact_at is None:
            return False
        if not at_once and (time.monotonic() < self._compact_at or self._holders()):
            return False
        self._compact_at = None
        return True

    def _has_survived(self, found: Restores, replay: Replay) -> bool:
        state = self._log.state()
        is_there = state.first > found.end or self._log.latest(found.end) == found.end
        return is_there and found.identity == state.identity == replay.position.identity

    def _holders(self) -> set[str]:
        beats = heartbeats(self._log)
        return {beat.worker for beat in beats if any(STILL_HELD in each for each in beat.problems)}

    def _take_turn(self, found: Restores) -> bool:
        holders = self._holders()

        def decide(now: Restores | None) -> Change | None:
            if (now or Restores()) != found or found.worker in holders - {self._worker}:
                return None
            return found.model_copy(update={"worker": self._worker}).change()

        if self._worker not in holders:
            for problem in self._log.problems():
                raise LogError(problem)
            return False  # its own heartbeat has yet to say so
        return Restores.update(self._log, decide)

    def _finish(self, replay: Replay, lost: list[EntryId]) -> None:
        here = replay.position

        def decide(found: Restores | None) -> Change:
            found = found or Restores()
            earlier = found.held_through if self._has_survived(found, replay) else []
            return Restores(
                worker=None if found.worker == self._worker else found.worker,
                held_through=(earlier + lost)[-_REMEMBERED:],
                identity=here.identity,
                end=here.entry,
            ).change()

        Restores.update(self._log, decide)


def is_needed(replay: Replay) -> bool:
    return bool(replay.losses.rollbacks or replay.recent.resurfaced or replay.recent.overtaken)
