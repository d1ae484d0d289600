"""How threads and forks take turns at a `Recommender`.

A query reads one state of the ratings, so it cannot let a write in halfway. An expensive one that
keeps others waiting is instead ended, and the server asks it again of `Recommender.detached()`.
"""

import os
import threading
import time
from weakref import WeakSet

from streamrec.threads import FairLock

TURN_SECONDS = 0.03
"""How long an expensive query may keep another thread waiting."""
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
        with _forking:
            _locks.add(self)

    def end_turn_if_due(self, thread: int, ratings: int) -> None:
        if self.holder != thread or ratings > MAX_COPIED_RATINGS:
            return
        since, turn = self.wanted_since, max(TURN_SECONDS, ratings * COPY_SECONDS_PER_RATING)
        if since and time.monotonic() - since > turn:
            raise TurnOver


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
