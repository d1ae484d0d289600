"""What a `Replay` remembers of the latest entries, so that a log which loses them can be restored.

`restore` appends the lost state again, as entries that say when it was held (`restored_at`).
Replicas may have read different amounts, and producers go on meanwhile. So `screen` lets a restored
entry undo nothing that is newer than that.

A record's `restored_at` is its version: the entry that last changed it, and the later one wins.
A forgotten user's restored events count only if their `restored_at` is at or after the entry that
last repeated the forget. That shows that their sender knew of it.
"""

from collections import OrderedDict, deque
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from streamrec.catalog import CatalogEvent
from streamrec.engine import Recommender
from streamrec.events import Batch, Ids, Kind
from streamrec.log import frames
from streamrec.log.append import rows_of
from streamrec.log.decode import Step
from streamrec.log.position import START, EntryId
from streamrec.log.reader import Losses
from streamrec.worker.forgets import HashedForgets, Stamp

K = TypeVar("K")
V = TypeVar("V")
Target = tuple[str, str, bool]
Hashes = NDArray[np.int64]

_REMEMBERED, _REMEMBERED_UPDATES, _STORED_VERSIONS = 100_000, 10_000, 10_000
# A step takes as much memory as this many ids.
_STEP_COST = 4


_NEVER = Stamp(START, START)


class _Span(NamedTuple):
    after: EntryId
    through: EntryId

    def has(self, entry: EntryId) -> bool:
        return self.after < entry <= self.through


class _Touch(NamedTuple):
    entry: EntryId
    users: Sequence[str]
    records: Sequence[str]

    @property
    def size(self) -> int:
        return len(self.users) + len(self.records) + _STEP_COST


class RecentChanges:
    """A dump has no trace of forgets and removals, nor of what changed lately. This has."""

    def __init__(self) -> None:
        self._changed: OrderedDict[Target, EntryId] = OrderedDict()
        self._removals: OrderedDict[Target, tuple[EntryId, CatalogEvent]] = OrderedDict()
        self._updates: deque[tuple[EntryId, CatalogEvent]] = deque(maxlen=_REMEMBERED_UPDATES)
        self._older_updates: OrderedDict[Target, EntryId] = OrderedDict()
        """Each record's last update that `_updates` lacks, as it is too old or in the snapshot."""
        self._forgets_in_snapshot = HashedForgets()
        self._touches: deque[_Touch] = deque()
        self._touched_ids = 0
        self._sender_at: EntryId | None = None
        self._changes_after = START
        self._resumed: dict[EntryId, EntryId] = {}
        self.forgets: OrderedDict[str, Stamp] = OrderedDict()
        self.touches_after = START
        """`touched` knows nothing up to this entry, for lack of room."""
        self.removals_after = START
        """The same for forgets and for removals from the catalog."""
        self.compacted = START
        """The entry of the latest compaction."""
        self.resurfaced: set[str] = set()
        """Forgotten users of whom the log has older events behind the forget."""
        self.overtaken: set[str] = set()
        """Users whose forget was repeated without some of their later events, which are held."""
        self.retries = 0
        """How many steps have brought a retry while the log lacked entries."""

    def screen(self, step: Step, engine: Recommender, losses: Losses) -> None:
        """Note `step`. If it is a restored one, take out of it what comes too late."""
        if isinstance(step.header, frames.ControlEntry) and step.header.purpose == "compact":
            self.compacted = step.entry
        self._note_touch(step)
        self._resumed = {lost: self._resumed.get(lost, step.entry) for lost in losses.held_through}
        if not losses.held_through:
            self._sender_at = None
        if (held_at := getattr(step.header, "restored_at", None)) is None:
            for user, entry in step.forgotten.items():
                self.note_forget(user, Stamp(entry, entry))
            if losses.held_through and (step.retried_changes or step.retried_users):
                self._overrule_retries(step, max(losses.held_through))
            for entry, event in step.catalog:
                if event.action == "update":
                    self._note_update(entry, event)
                else:
                    self._note_change(event, Stamp(entry, entry))
            return
        stamp = Stamp(min(held_at, step.entry), step.entry, step.replaces)
        if not step.batch:
            step.catalog = self._screen_catalog(step, stamp, losses)
            return
        self.recall_forgets(step.batch.users.names)
        unseen = self._unseen(step, step.batch, held_at, losses)
        step.batch = self._screen_events(step, step.batch, stamp, unseen, engine)
        if step.batch and losses.held_through:
            # Of two events with one timestamp the last wins, so those that it lacked come again.
            newer = self.touched(held_at, max(losses.held_through))[0] | self.touched(*unseen)[0]
            newer = newer.intersection(step.batch.users.names) - step.forgotten.keys()
            if shared := [u for u in newer if self.forgets.get(u, _NEVER).order <= stamp.order]:
                step.batch = Batch.join([step.batch, events_of(engine, shared)])

    def _overrule_retries(self, step: Step, held_at: EntryId) -> None:
        """A replica that never read a lost original takes its retry. What is held here must win."""
        self.retries += 1
        for event in step.retried_changes:
            _remember(self._changed, target(event), step.entry)
        # A dated event counts once however often it comes, unless its user was forgotten between.
        self.recall_forgets(users := step.retried_users | _users_of(step.retried_changes))
        # Only a forget takes an event back, so the restore sends one with all that the user has.
        # It stands where the reading ended, and so gives way to a real one that came later.
        for user in step.retried_undated | (users & self.forgets.keys()):
            known, order = self.forgets.get(user, _NEVER), held_at
            if known.entry > held_at:  # the log has that one, and readers take each only once
                order = max(held_at, known.order._replace(sequence=known.order.sequence + 1))
            self.note_forget(user, Stamp(order, max(order, known.entry), replaces=True))
            self.resurfaced.add(user)

    def _unseen(self, step: Step, batch: Batch, held_at: EntryId, losses: Losses) -> _Span:
        """The lost entries from before `held_at` that the step's sender may not have read."""
        if not losses.held_through:
            return _Span(START, START)
        stamps = (self.forgets.get(user, _NEVER) for user in batch.users.names)
        if any(stamp.order != stamp.entry == held_at for stamp in stamps):
            # That names a forget. How far the sender had read stood in its entries before this.
            return _Span(self._sender_at or held_at, max(losses.held_through))
        # A replica that was behind at one loss never noticed it, and went on without those entries.
        passed = [lost for lost, resumed in self._resumed.items() if resumed <= held_at]
        if not passed and not step.forgotten:
            self._sender_at = held_at
        return _Span(losses.rolled_back_after or START, max(passed, default=START))

    def _screen_catalog(
        self, step: Step, stamp: Stamp, losses: Losses
    ) -> list[tuple[EntryId, CatalogEvent]]:
        """A record that is admitted gets the later updates on top."""
        events = [event for _, event in step.catalog]
        self.recall_forgets(_users_of(events))
        updates = [event for at, event in self._updates if at > stamp.order]
        admitted = [event for event in events if self._admits(event, stamp, losses)]
        replaced = set(map(target, admitted))
        return [
            (step.entry, e) for e in [*admitted, *(u for u in updates if target(u) in replaced)]
        ]

    def _screen_events(
        self, step: Step, batch: Batch, stamp: Stamp, unseen: _Span, engine: Recommender
    ) -> Batch:
        is_forget = batch.kinds == Kind.FORGET.value
        known = {u: self.forgets[u].order for u in batch.users.names if u in self.forgets}
        gone = [
            user
            for user, order in known.items()
            if (order > stamp.order if user in step.forgotten else self._hides(user, stamp, unseen))
        ]
        late = rows_of(batch, gone) & ~is_forget
        if stamp.order != START:  # a repartitioning brings nothing that its log has not forgotten
            codes = np.unique(batch.users.codes[late])
            self.resurfaced.update(batch.users.names[code] for code in codes)
        # All that is held of a user who was forgotten here already came afterwards, and stays.
        repeated = [user for user in step.forgotten if user in known and known[user] >= stamp.order]
        for user in step.forgotten:
            if known.get(user, START) <= stamp.order:
                self.note_forget(user, stamp)
        for user in repeated:
            del step.forgotten[user]
        if repeated:  # a replica that takes this forget is left with only what the entry has
            self.overtaken |= _users_with_other_events(events_of(engine, repeated), batch)
        dropped = late | (is_forget & rows_of(batch, repeated))
        return batch.take(~dropped) if dropped.any() else batch

    def _hides(self, user: str, stamp: Stamp, unseen: _Span) -> bool:
        """Whether the sender of a restored entry may not have known of this user's forget."""
        forget = self.forgets.get(user, _NEVER)
        return forget.entry > stamp.order or unseen.has(forget.entry)

    def _admits(self, event: CatalogEvent, stamp: Stamp, losses: Losses) -> bool:
        if self._is_forgotten(event, stamp.order):
            if event.record and stamp.order != START:
                self.resurfaced.add(event.id)
            return False
        if self._changed.get(target(event), START) > stamp.order:
            return False
        # An update that the log has lost may be unknown to the sender, and cannot be put on top.
        updated = self._older_updates.get(target(event), START)
        if losses.held_through and updated > max(stamp.order, losses.rolled_back_after or START):
            return False
        # A whole catalog must not push out the latest changes.
        if len(self._changed) < _REMEMBERED or target(event) in self._changed or is_removal(event):
            self._note_change(event, stamp)
        else:
            self._changes_after = max(self._changes_after, stamp.order)
        return True

    def recall_forgets(self, users: Iterable[str]) -> None:
        """Add those of these users' forgets to `forgets` that only the snapshot had."""
        unknown = (user for user in users if user not in self.forgets)
        for user, stamp in self._forgets_in_snapshot.find(unknown).items():
            self.note_forget(user, stamp)

    def note_forget(self, user: str, stamp: Stamp) -> None:
        self.resurfaced.discard(user)
        if not self.forgets.get(user, stamp).replaces:
            stamp = stamp._replace(replaces=False)  # it stands for the real one from now on
        if self._changed.get(key := ("user", user, False), START) <= stamp.order:
            self._removals.pop(key, None)  # repeating it would name the user again
        if dropped := _remember(self.forgets, user, stamp):
            self.removals_after = max(self.removals_after, dropped.entry)

    def _note_change(self, event: CatalogEvent, stamp: Stamp) -> None:
        if self._is_forgotten(event, stamp.order):
            return  # a forget later in the same step
        oldest = _remember(self._changed, key := target(event), stamp.order)
        self._changes_after = max(self._changes_after, oldest or START)
        if not is_removal(event):
            self._removals.pop(key, None)
        elif dropped := _remember(self._removals, key, (stamp.entry, event)):
            self.removals_after = max(self.removals_after, dropped[0])

    def _note_update(self, entry: EntryId, event: CatalogEvent) -> None:
        if len(self._updates) == _REMEMBERED_UPDATES:
            at, oldest = self._updates[0]
            _remember(self._older_updates, target(oldest), at)
        self._updates.append((entry, event))

    def _note_touch(self, step: Step) -> None:
        users = step.batch.users.names if step.batch else ()
        self._touches.append(touch := _Touch(step.entry, users, [e.id for _, e in step.catalog]))
        self._touched_ids += touch.size
        while self._touched_ids > _REMEMBERED:
            oldest = self._touches.popleft()
            self._touched_ids -= oldest.size
            self.touches_after = max(self.touches_after, oldest.entry)

    def touched(self, after: EntryId, through: EntryId) -> tuple[set[str], set[str]]:
        """The users who have events in these entries, and the ids of the records that changed."""
        within = [touch for touch in self._touches if after < touch.entry <= through]
        users = {user for touch in within for user in touch.users}
        return users, {record for touch in within for record in touch.records}

    def removals(self, after: EntryId) -> list[CatalogEvent]:
        """The deletions and unhidings that nothing but an update has reversed since."""
        return [event for entry, event in self._removals.values() if entry > after]

    def versions(self, lost_through: EntryId) -> Callable[[CatalogEvent], EntryId]:
        """Later updates are in the log, for all to apply."""
        updated = self._updated(lost_through)

        def version(event: CatalogEvent) -> EntryId:
            changed = self._changed.get(key := target(event)) or self._changes_after
            forget = self.forgets.get(event.id, _NEVER) if event.subject == "user" else _NEVER
            return max(changed, updated.get(key, START), forget.order)

        return version

    def _updated(self, through: EntryId | None = None) -> dict[Target, EntryId]:
        return self._older_updates | {
            target(event): at for at, event in self._updates if not through or at <= through
        }

    def for_snapshot(
        self, records: Sequence[CatalogEvent]
    ) -> tuple[list[CatalogEvent], frames.Versions]:
        """The catalog to store, which begins with the latest removals, and its versions.

        The snapshot's position would not do as a version: its writer may have missed a lost change.
        """
        removals = self._removals_to_store()
        catalog = [*(event for _, event in removals), *records]
        changed, updated, others = self._changed, self._updated(), self._changes_after
        known = [
            (place, changed.get(key, others), updated.get(key, START))
            for place, key in enumerate(map(target, catalog))
            if key in changed or key in updated
        ]
        known.sort(key=lambda each: max(each[1:]), reverse=True)
        if len(known) > _STORED_VERSIONS:
            others = max(others, *known[_STORED_VERSIONS][1:])
        return catalog, frames.Versions(
            recent=known[:_STORED_VERSIONS],
            others=others,
            removals=[entry for entry, _ in removals],
            forgets=self._forgets_in_snapshot.stored_with(self.forgets),
            compacted=self.compacted,
        )

    def _removals_to_store(self) -> list[tuple[EntryId, CatalogEvent]]:
        """After a compaction, none may name a forgotten user."""
        latest = list(self._removals.values())[-_STORED_VERSIONS:]
        self.recall_forgets(_users_of(event for _, event in latest))
        return [
            (entry, event)
            for entry, event in latest
            if entry > self.compacted or not self._is_forgotten(event, START)
        ]

    def load_versions(self, stored: frames.Versions, catalog: Sequence[CatalogEvent]) -> None:
        self._changes_after, self.compacted = stored.others, stored.compacted
        self._forgets_in_snapshot = HashedForgets(stored.forgets)
        for entry, event in zip(stored.removals, catalog, strict=False):
            self._removals[target(event)] = entry, event
        for place, changed, updated in reversed(stored.recent):
            self._changed[key := target(catalog[place])] = changed
            self._older_updates[key] = updated

    def _is_forgotten(self, event: CatalogEvent, after: EntryId) -> bool:
        return event.subject == "user" and self.forgets.get(event.id, _NEVER).order > after


def _users_of(events: Iterable[CatalogEvent]) -> set[str]:
    return {event.id for event in events if event.subject == "user"}


def events_of(engine: Recommender, users: Collection[str]) -> Batch:
    """The part of the engine's dump that is of these users."""
    with engine.paused() as store:
        found = store.ratings.users.vocabulary.find(Ids.of(sorted(users)))
        return store.ratings.dump(found[found >= 0]).take(slice(None))


def pair_hashes(batch: Batch) -> Hashes:
    """A hash of each event's user and item."""
    users, items = (
        np.array([hash(name) for name in ids.names], np.int64)[ids.codes]
        for ids in (batch.users, batch.items)
    )
    return np.asarray(users * 1_000_003 + items)


def with_times(pairs: Hashes, batch: Batch) -> Hashes:
    return pairs ^ batch.times.view(np.int64)


def _users_with_other_events(batch: Batch, than: Batch) -> set[str]:
    ours, theirs = (with_times(pair_hashes(each), each) for each in (batch, than))
    return set(batch.users.take(~np.isin(ours, theirs)).names)


def is_erased(event: CatalogEvent, entry: EntryId, forgotten: Mapping[str, EntryId]) -> bool:
    """Whether `event` is of the record of a user who was forgotten after `entry`."""
    return event.subject == "user" and forgotten.get(event.id, START) > entry


def is_removal(event: CatalogEvent) -> bool:
    return event.action in ("delete", "unhide")


def target(event: CatalogEvent) -> Target:
    """An item's record, and whether it is hidden, change apart from each other."""
    return event.subject, event.id, event.action in ("hide", "unhide")


def _remember(latest: OrderedDict[K, V], key: K, value: V) -> V | None:
    """Return the oldest value, if it had to make room."""
    latest[key] = value
    latest.move_to_end(key)
    return latest.popitem(last=False)[1] if len(latest) > _REMEMBERED else None
