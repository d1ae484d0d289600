"""A consistent copy of an engine's ratings, which a worker snapshots while writes go on."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from streamrec.engine import Recommender
from streamrec.engine.ratings.batches import joined
from streamrec.events import Batch
from streamrec.jit.arrays import chunks
from streamrec.plugin import Ints

# Few enough that no step of writing them holds the GIL for more than some milliseconds.
_EVENTS_PER_BATCH = 100_000


class Dump:
    """Each user is copied once: in their turn, or else just before the first event of theirs.

    A user's ratings depend on their own events alone, so every copy is of the same moment. Queries
    change no rating, and are neither held up nor waited for. Iterate once, on any thread.
    """

    def __init__(self, engine: Recommender) -> None:
        with engine.paused() as store:
            self._ratings = store.ratings
            self._sizes = self._ratings.stored
        self._is_pending = self._sizes > 0
        self._plan = list(self._groups(np.flatnonzero(self._is_pending)))
        self._early: list[Batch] = []
        self._was_read = False
        self._lock = threading.Lock()

    @contextmanager
    def copy_before(self, batch: Batch) -> Iterator[None]:
        """Apply `batch` within this block."""
        with self._lock:
            users = np.unique(self._ratings.users.vocabulary.find(batch.users))
            users = users[(users >= 0) & (users < len(self._is_pending))]
            self._early += map(self._copy, self._groups(users[self._is_pending[users]]))
            yield

    def __iter__(self) -> Iterator[Batch]:
        if self._was_read:
            raise RuntimeError("a dump is read once; a second snapshot of it would be empty")
        self._was_read = True
        while parts := self._next_parts():
            yield joined(parts).take(slice(None))

    def _next_parts(self) -> list[Batch]:
        """Early copies go first, since they take up memory."""
        parts: list[Batch] = []
        size = 0
        with self._lock:
            while size < _EVENTS_PER_BATCH // 2 and (self._early or self._plan):
                parts.append(self._early.pop(0) if self._early else self._copy(self._plan.pop(0)))
                size += len(parts[-1])
        return parts if size else []

    def _groups(self, users: Ints) -> Iterator[Ints]:
        sizes = self._sizes[users]
        return (users[part] for part in chunks(sizes, _EVENTS_PER_BATCH))

    def _copy(self, users: Ints) -> Batch:
        users = users[self._is_pending[users]]
        self._is_pending[users] = False
        return self._ratings.dump(users)
