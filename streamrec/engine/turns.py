"""How threads and forks take turns at a `Recommender`.

A query reads one state of the ratings, so it cannot let a write in halfway. An expensive one that
keeps others waiting is instead ended, and the server asks it again: of `Recommender.detached()` or,
if it may reuse the neighbour lists that it has made so far, of the same engine.
"""

import os
import threading
import time
from collections.abc import Callable
from weakref import WeakSet

from streamrec.threads import FairLock

TURN_SECONDS = 0.03
"""How long an expensive query may keep other threads waiting, in all."""
COPY_SECONDS_PER_RATING = 3e-8
"""A turn lasts at least as long as copying the ratings would hold the engine."""
MAX_COPIED_RATINGS = 5_000_000
"""A larger copy would take most of a query's time, and much memory."""
_RETRY_SECONDS = 0.05


class TurnOver(BaseException):
    """Ends a query that must give way. Like a cancellation, it passes any `except Exception`."""


class EngineLock(FairLock):
    """A fork waits for it, so that no child gets an engine in the middle of a change."""

    holder = 0
    """The thread that last used the engine. It cannot wait for itself, as when a plugin forks."""

    def __init__(self) -> None:
        super().__init__()
        self._delays: dict[int, float] = {}
        """By thread, how long its query has kept others waiting. A batch does so bit by bit."""
        with _forking:
            _locks.add(self)

    def _note_wait(self, seconds: float) -> None:
        if self.holder in self._delays:
            self._delays[self.holder] += seconds

    def begin_turn(self, ratings: int) -> Callable[[], None]:
        """A check for this thread's next query. It raises `TurnOver` once the turn is used up."""
        thread, turn = threading.get_ident(), max(TURN_SECONDS, ratings * COPY_SECONDS_PER_RATING)
        self._delays[thread] = 0.0

        def check() -> None:
            since = self.wanted_since if self.holder == thread else None
            delay = self._delays[thread] + (time.monotonic() - since if since else 0.0)
            if delay > turn and ratings <= MAX_COPIED_RATINGS:
                raise TurnOver

        return check


_locks: WeakSet[EngineLock] = WeakSet()
_held_for_fork: list[EngineLock] = []
_forking = threading.Lock()


def _hold_all() -> None:
    """All or none at a time, since a thread that holds one engine may need another."""
    while True:
        _forking.acquire()
        for lock in list(_locks):
            if lock.is_held() and lock.holder == threading.get_ident():
                continue
            if not lock.acquire(_RETRY_SECONDS):
                break
            _held_for_fork.append(lock)
        else:
            return
        _release_all()
        time.sleep(_RETRY_SECONDS / 10)


def _release_all() -> None:
    while _held_for_fork:
        _held_for_fork.pop().release()
    _forking.release()


def _in_child() -> None:
    _held_for_fork.clear()  # each lock has renewed itself
    _forking.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_hold_all, after_in_parent=_release_all, after_in_child=_in_child)
