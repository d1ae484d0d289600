"""The users who were active last. `ScaleTracker` reads `Data.shared_now` from their times."""

from collections.abc import Sequence

import numpy as np

from streamrec.engine.ratings.pool import Profiles
from streamrec.plugin import Floats, Ints

KEPT_USERS = 20
"""With fewer users than this, none of them counts as an exception."""
MAX_NOTED = 10_000
"""After more changed entries than this, their users are found by their stamps."""


class LatestUsers:
    """A write only notes its users. A read looks at those, and at the ones that were latest."""

    def __init__(self, users: Profiles) -> None:
        self._users = users
        self._latest: tuple[Ints, Floats] = np.empty(0, np.int64), np.empty(0)
        """The users, and their times, newest first."""
        self._noted: list[Ints] = []
        self._changes = 0
        self._scanned_at = 0
        """The users' revision when their stamps were last read."""

    def note(self, owners: Ints) -> None:
        self._changes += len(owners)
        if self._changes <= MAX_NOTED:
            self._noted.append(owners.copy())

    def assume(self, parts: Sequence[Floats]) -> None:
        """Take on the `times` of shards."""
        self._latest = self._latest[0], -np.sort(-np.concatenate(parts))[:KEPT_USERS]

    @property
    def times(self) -> Floats:
        """The time of each one's newest entry, newest first."""
        noted, changes = self._noted, self._changes  # first, as another reader may reset them
        if changes:
            scanned_at, (users, times) = self._scanned_at, self._latest
            if (self._newest_of(users) < times).any():
                users = self._users.numbers  # anyone may take the place of one who fell back
            elif changes > MAX_NOTED:
                may_lead = self._users.stamps > scanned_at
                may_lead[users] = True
                users, scanned_at = np.flatnonzero(may_lead), self._users.revision
            else:
                users = np.unique(np.concatenate((users, *noted)))
            times = self._newest_of(users)
            best = np.argsort(-times)[: min(KEPT_USERS, np.count_nonzero(times > -np.inf))]
            self._latest = users[best], times[best]
            self._noted, self._changes, self._scanned_at = [], 0, scanned_at
        return self._latest[1]

    def _newest_of(self, users: Ints) -> Floats:
        pool, times = self._users.pool, np.full(len(users), -np.inf)
        lengths = pool.length[users]
        # A row is in time order.
        times[lengths > 0] = pool.times[(pool.start[users] + lengths - 1)[lengths > 0]]
        return times
