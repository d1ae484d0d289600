"""Every interaction of every user. `Ratings` has one store of these, and one of impressions.

Each user's rows are one `bytes` object, which has no spare room and is replaced by every change.
The rules are in `interaction_rules`, and `entries` derives from the rows what statistics read.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from streamrec.engine.ratings.details import Details
from streamrec.engine.ratings.interaction_rules import (
    ROW,
    Arrivals,
    Merged,
    MergeScratch,
    UserRows,
    judge_all,
    merge,
)
from streamrec.engine.ratings.pool import Pool
from streamrec.events import Ids
from streamrec.jit.arrays import as_numbers, chunks, grown, offsets_of
from streamrec.jit.sort import Groups
from streamrec.jit.types import Array
from streamrec.plugin import Ints
from streamrec.threads import run_all

MAX_REPEATS = 1000
"""Of one user, item and type, only so many of the latest interactions are kept."""
ROWS_AT_ONCE = 1 << 16
FEW_ROWS = 1000
NO_ROWS = UserRows(np.empty(0, np.int32), np.empty(0, ROW))


class RowChange(NamedTuple):
    """The groups that a write has changed."""

    before: UserRows
    after: UserRows


def joined(parts: Sequence[UserRows]) -> UserRows:
    if len(parts) <= 1:
        return parts[0] if parts else NO_ROWS
    # numpy joins bytes several times as fast as records.
    rows = np.concatenate([part.rows.view(np.uint8) for part in parts]).view(ROW)
    return UserRows(np.concatenate([part.users for part in parts]), rows)


class InteractionStore:
    def __init__(self) -> None:
        self.details = Details()
        self.size = 0
        self.sizes = np.empty(0, np.int32)
        """By user. Longer than needed, with zeros."""
        self._oldest = np.empty(0)
        """By user, a time that none of their rows is older than."""
        self._rows: dict[int, bytes] = {}
        self._window_start = 0.0
        self._dropped = 0
        """Rows gone since the details were last cleared of those that no row uses."""

    def admit(self, users: int) -> None:
        self.sizes, self._oldest = grown(self.sizes, users), grown(self._oldest, users, np.inf)

    def of(self, users: Ints) -> UserRows:
        """All rows of these users, in this order."""
        users = users[self.sizes[users] > 0]
        packed = bytearray().join(map(self._rows.__getitem__, users.tolist()))
        return UserRows(as_numbers(users.repeat(self.sizes[users])), np.frombuffer(packed, ROW))

    def in_parts(self, users: Ints | None = None) -> Iterator[UserRows]:
        """The rows of these users or of all, some users at a time."""
        users = np.flatnonzero(self.sizes) if users is None else users
        return (self.of(users[part]) for part in chunks(self.sizes[users], 4 * ROWS_AT_ONCE))

    def states(self, stored: UserRows) -> Array:
        states = np.empty(len(stored.rows), np.uint8)
        judge_all(stored, self.details.tables.types, states)
        return states

    def add(self, by_user: Groups, arrivals: Arrivals, pool: Pool, scratch: Ints) -> RowChange:
        """Store events. `pool` is the users' ratings, and `scratch` has a -1 for each item."""
        users, offsets, order = by_user
        events, context = np.diff(offsets), (self.details.tables, pool, MAX_REPEATS)
        totals = events + self.sizes[users]
        parts = list(chunks(totals, ROWS_AT_ONCE))

        def merge_part(part: slice) -> Merged:
            own, most, longest = users[part], int(totals[part].sum()), int(totals[part].max())
            stored = self.of(own).rows
            before, after = (
                UserRows(np.empty(size, np.int32), np.empty(size, ROW))
                for size in (len(stored), most)
            )
            merged = Merged(np.empty(most, ROW), np.zeros(len(own) + 1, np.int64), before, after)
            sorting = (np.empty(2 * longest + 1, dtype) for dtype in (np.float64, np.int32) * 2)
            counts = np.zeros(len(self.details.types), np.int64)
            marks = scratch.copy() if len(parts) > 1 else scratch
            room = MergeScratch._make((np.empty(longest, ROW), *sorting, counts, marks))
            grouped = own, offsets[part.start : part.stop + 1], order
            bounds = offsets_of(self.sizes[own])
            was, now = merge(stored, bounds, grouped, arrivals, context, room, merged)
            before = UserRows(before.users[:was], before.rows[:was])
            return merged._replace(
                before=before, after=UserRows(after.users[:now], after.rows[:now])
            )

        results, expected = run_all(merge_part, parts), self.size + len(order)
        for part, merged in zip(parts, results, strict=True):
            self._replace(users[part], merged.rows, merged.offsets)
        self._dropped += expected - self.size
        self._oldest[users] = np.minimum(self._oldest[users], arrivals.times.min())
        before, after = [m.before for m in results], [m.after for m in results]
        return RowChange(joined(before), joined(after))

    def forget(self, users: Ints) -> RowChange:
        """Remove all rows of these users, who are distinct and in rising order."""
        gone = self.of(users)
        self._replace(users, NO_ROWS.rows, np.zeros(len(users) + 1, np.int64))
        self._dropped += len(gone.rows)
        return RowChange(gone, NO_ROWS)

    def expire(self, before: float) -> Iterator[RowChange]:
        """Remove the rows that are older than this, some users at a time."""
        for old in self.in_parts(np.flatnonzero((self._oldest < before) & (self.sizes > 0))):
            new, users = old.take(old.rows["time"] >= before), np.unique(old.users)
            offsets = np.append(new.users.searchsorted(users), len(new.users))
            self._replace(users, new.rows, offsets)
            self._dropped += len(old.rows) - len(new.rows)
            self._oldest[users] = np.inf
            np.minimum.at(self._oldest, new.users, np.ascontiguousarray(new.rows["time"]))
            if len(new.rows) < len(old.rows):
                yield RowChange(old, new)

    def drop_before(self, time: float) -> None:
        """Remove the rows that are older than this, or than any time that was given earlier."""
        self._window_start = max(self._window_start, time)
        for _ in self.expire(self._window_start):
            pass

    def collect_garbage(self) -> None:
        """Free the labels and details that no row uses, once enough rows have gone."""
        if self._dropped <= self.size // 2 + FEW_ROWS:
            return
        old, new, self._dropped = self.details, Details(self.details.types.names), 0
        for users, rows in self.in_parts():
            types, strengths, values, labels = (c[rows["detail"]] for c in old.tables[:4])
            rows["order"], labels = (
                new.number_labels(Ids(old.labels.names, column).take(slice(None)))
                for column in (rows["order"], labels)
            )
            rows["detail"] = new.number(types, strengths, values, labels)
            owners, starts = np.unique(users, return_index=True)
            self._replace(owners, rows, np.append(starts, len(rows)))
        self.details = new

    def _replace(self, users: Ints, rows: Array, offsets: Ints) -> None:
        sizes = np.diff(offsets)
        self.size += int(offsets[-1] - self.sizes[users].sum())
        self.sizes[users] = sizes
        packed, bounds = rows[: offsets[-1]].tobytes(), (offsets * ROW.itemsize).tolist()
        pieces = map(packed.__getitem__, map(slice, bounds, bounds[1:]))
        self._rows.update(zip(users.tolist(), pieces, strict=True))
        for user in users[sizes == 0].tolist():
            del self._rows[user]
