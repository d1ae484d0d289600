"""Appends again what a log has lost and a replay still holds.

`self_repair` calls it unasked, and `maintenance` for `streamrec repair`. Dated events count once
however often they come, so a restore can be interrupted and repeated, and several may overlap.
`recent` holds the rules by which readers take these entries in.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from streamrec.catalog import CatalogEvent
from streamrec.engine import Recommender
from streamrec.errors import LogError
from streamrec.events import IMPRESSION, Batch, Event, Kind
from streamrec.log import entries, frames
from streamrec.log import settings as log_settings
from streamrec.log.append import rows_of
from streamrec.log.position import START, EntryId
from streamrec.log.protocol import Log
from streamrec.log.types import Fields
from streamrec.settings import Settings
from streamrec.worker.forgets import Stamp
from streamrec.worker.pacing import Pacer
from streamrec.worker.recent import Hashes, events_of, pair_hashes, target, with_times
from streamrec.worker.replay import Replay

T = TypeVar("T")
K = TypeVar("K", EntryId, tuple[EntryId, bool])

_ENTRIES_PER_WRITE = 25
# Each round repeats the forgets that overtook the one before.
_ROUNDS = 5


class Restore:
    """One attempt. Afterwards the log alone gives all that `replay` holds."""

    def __init__(
        self, log: Log, replay: Replay, settings: Settings | None, pacer: Pacer | None = None
    ) -> None:
        self._log, self._replay, self._settings, self._pacer = log, replay, settings, pacer
        self._recent, self._losses = replay.recent, replay.losses
        self._origin = replay.origin.position.entry if replay.origin else START
        self._written: list[EntryId] = []
        self._lost = list(self._losses.held_through)
        # Of what came later than the first loss, only part may have been read.
        self._held_at = self._lost[0] if self._lost else replay.position.entry
        self.events = 0
        """How many were appended."""
        self.undid_erasure = False
        """Whether the log names users again whom a compaction had cleared out of it."""

    def run(self, everything: bool = False) -> None:
        """Without `everything`, it leaves out what the log is known to have kept."""
        losses = self._losses
        self._replay.establish()
        needed_a_person = losses.needs_a_person
        self._catch_up()
        if losses.needs_a_person and not needed_a_person:
            raise LogError("the log was trimmed before it could be restored")
        retries = self._recent.retries
        self._append_all(everything)
        if self._recent.retries != retries:  # some readers took one that came before the keys
            self._append_all(everything)
        # A write that the store lost before it was read back would show nowhere else.
        if any(self._log.latest(entry) != entry for entry in self._written):
            raise LogError("the log lost entries again while it was being restored")
        losses.settle(self._replay.position)

    def _append_all(self, everything: bool) -> None:
        losses, recent = self._losses, self._recent
        after = losses.rolled_back_after or START
        if self._lost:
            self._record_rules()
            self._append(self._catalog(self._lost_removals(after)))
            recent.resurfaced.update(self._lost_forgets(after))
            self.undid_erasure = not losses.is_recreated and (
                after < recent.compacted <= max(self._lost)
            )
        is_known = not losses.is_recreated and self._remembers(recent.touches_after, after)
        if everything or (self._lost and not is_known):
            self._append_state(None, None)
        elif self._lost:
            self._append_state(*recent.touched(after, max(self._lost)))
        for _ in range(_ROUNDS):
            if not recent.resurfaced and not recent.overtaken:
                break
            self._append_state(set(), set())
        # Last, since from then on everyone passes over a producer's retry.
        if self._lost and (keys := bytes(self._replay.keys)):
            self._append(iter([entries.control(frames.ControlEntry(purpose="keys", keys=keys))]))
        self._catch_up()

    def _record_rules(self) -> None:
        history, held, losses = self._replay.rules_history, self._replay.rules, self._losses
        log_settings.restore(
            self._log,
            lambda recorded: history.restored(held, recorded, losses),
            history.version(losses) or START,
        )

    def _remembers(self, horizon: EntryId, after: EntryId) -> bool:
        return max(horizon, self._origin) <= after

    def _lost_forgets(self, after: EntryId) -> list[str]:
        # A new log has never named those whom a compaction erased, and must not begin to.
        since = self._recent.compacted if self._losses.is_recreated else START
        return [
            user
            for user, stamp in self._recent.forgets.items()
            if after < stamp.entry <= max(self._lost) and stamp.order > since
        ]

    def _lost_removals(self, after: EntryId) -> list[CatalogEvent]:
        is_known = self._losses.is_recreated or self._remembers(self._recent.removals_after, after)
        found = [] if is_known else self._compare_with_the_log(after)
        if removals := found + self._recent.removals(after):
            held = set(map(target, self._replay.engine.dump_catalog()))
            removals = [event for event in removals if target(event) not in held]
        return removals

    def _compare_with_the_log(self, after: EntryId) -> list[CatalogEvent]:
        """The log went back further than memory does. What only it has now was removed since.

        Note the users who were forgotten, and return a removal for all that its catalog has.
        """
        if self._settings is None:
            return []
        theirs = Replay(self._log, self._settings)
        try:
            theirs.load()
            theirs.catch_up()
            self._catch_up()
            self._recent.recall_forgets(
                gone := _users_with_more(theirs.engine, self._replay.engine)
            )
            for user in gone:
                if (known := self._recent.forgets.get(user)) is None or known.entry <= after:
                    self._recent.note_forget(user, Stamp(after, after))
                self._recent.resurfaced.add(user)
            return [
                CatalogEvent("unhide" if event.action == "hide" else "delete", *event[1:3])
                for event in theirs.engine.dump_catalog()
            ]
        finally:
            theirs.engine.close()

    def _append_state(self, users: set[str] | None, records: set[str] | None) -> None:
        """Repeat the forgets that are due, and append these users' events and these records."""
        recent, engine = self._recent, self._replay.engine
        forgotten = recent.resurfaced & recent.forgets.keys()
        recent.resurfaced &= forgotten
        if forgotten:
            self._forget_again(forgotten)
            # The forgets also hit what these users sent just now. This replay passes over them.
            self._catch_up()
        again = forgotten | recent.overtaken
        wanted = (records or set()) | again | ((users or set()) & recent.forgets.keys())
        catalog = engine.dump_catalog() if wanted or records is None else []
        self._append(self._catalog([e for e in catalog if records is None or e.id in wanted]))
        self._append(self._events(None if users is None else users | again))
        recent.overtaken -= again
        self._catch_up()

    def _forget_again(self, users: Collection[str]) -> None:
        """Each in one entry with what its user sent since, so no reader has only the forget."""
        known = self._recent.forgets
        groups = _grouped(users, lambda user: (known[user].order, known[user].replaces))
        self.undid_erasure |= min(groups)[0] < self._recent.compacted

        def packed(group: tuple[EntryId, bool], some: list[str]) -> Iterator[Fields]:
            forgets = Batch.of([Event.parse({"type": "forget", "user": user}, 0) for user in some])
            return entries.packed(
                Batch.join([forgets, events_of(self._replay.engine, some)]), *group
            )

        # Their records go in the same write, as this worker may not live to make another.
        dumped = self._replay.engine.dump_catalog()
        records = self._catalog([e for e in dumped if e.subject == "user" and e.id in users])
        self._append(chain(*map(packed, groups, groups.values()), records))

    def _events(self, users: Collection[str] | None) -> Iterator[Fields]:
        engine, forgets = self._replay.engine, self._recent.forgets

        def held_at(user: str) -> EntryId:
            return max(forgets[user].entry, self._held_at) if user in forgets else self._held_at

        groups = _grouped(forgets if users is None else users, held_at)
        rest = (b.take(~rows_of(b, forgets)) for b in (engine.dump() if users is None else ()))
        for at, batch in chain(
            ((self._held_at, batch) for batch in rest),
            ((at, events_of(engine, some)) for at, some in groups.items()),
        ):
            self.events += len(batch)
            yield from entries.packed(batch, at) if len(batch) else ()

    def _catalog(self, events: Sequence[CatalogEvent]) -> Iterator[Fields]:
        lost_through = max(self._lost, default=self._held_at)
        groups = _grouped(events, self._recent.versions(lost_through))
        self.events += len(events)
        return chain.from_iterable(entries.packed_catalog(some, at) for at, some in groups.items())

    def _append(self, waiting: Iterator[Fields]) -> None:
        while some := list(islice(waiting, _ENTRIES_PER_WRITE)):
            self._written.append(self._log.append(some))

    def _catch_up(self) -> None:
        replay = self._replay
        replay.reader.inspect_next()
        drained, end = replay.advance(0, self._pacer), replay.reader.state.added
        while not drained and replay.position.count < end:
            drained = replay.advance(0, self._pacer)
        if self._losses.held_through != self._lost:
            raise LogError("the log lost entries again while it was being restored")


def _grouped(things: Iterable[T], key_of: Callable[[T], K]) -> dict[K, list[T]]:
    """The earliest entry comes first."""
    groups = defaultdict(list)
    for thing in things:
        groups[key_of(thing)].append(thing)
    return {key: groups[key] for key in sorted(groups)}


def _users_with_more(engine: Recommender, than: Recommender) -> set[str]:
    """Those who have an item or an interaction in `engine` that they lack in `than`.

    Only a forget does that, but for two cases: impressions age out, and an `unrate` drops the
    item's interactions, which leaves a tombstone or a later rating.
    """
    items, interactions, statements = ([np.zeros(1, np.int64)] for _ in range(3))
    for batch in than.dump():
        pairs, is_behavior = pair_hashes(batch), batch.kinds == Kind.BEHAVIOR.value
        items.append(pairs)
        interactions.append(with_times(pairs, batch)[is_behavior])
        statements.append(pairs[~is_behavior])
    lacks_item, lacks_interaction, lacks_statement = map(
        _lacking, (items, interactions, statements)
    )
    users: set[str] = set()
    for batch in engine.dump():
        pairs, lasts = pair_hashes(batch), batch.kinds == Kind.BEHAVIOR.value
        if batch.types:
            lasts &= (np.array(batch.types.names, object) != IMPRESSION)[batch.types.codes]
        is_new = lasts & lacks_interaction(with_times(pairs, batch)) & lacks_statement(pairs)
        is_new |= lacks_item(pairs)
        users.update(batch.users.names[code] for code in np.unique(batch.users.codes[is_new]))
    return users


def _lacking(parts: list[Hashes]) -> Callable[[Hashes], NDArray[np.bool_]]:
    """A test for the hashes that are in none of `parts`."""
    known = np.sort(np.concatenate(parts))
    return lambda hashes: known.take(known.searchsorted(hashes), mode="clip") != hashes
