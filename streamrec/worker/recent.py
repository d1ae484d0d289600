"""The latest forgets and catalog changes that a `Replay` has applied, for use in a repair."""

from collections import OrderedDict
from collections.abc import Iterable, Mapping
from typing import TypeVar

from streamrec.catalog import CatalogEvent
from streamrec.log.position import START, EntryId

K = TypeVar("K")
V = TypeVar("V")
_Target = tuple[str, str, bool]

_REMEMBERED = 100_000


class RecentChanges:
    """A repair must repeat lost removals, of which a dump has no trace, and undo nothing newer."""

    def __init__(self) -> None:
        self.forgotten: OrderedDict[str, EntryId] = OrderedDict()
        self._changed: OrderedDict[_Target, EntryId] = OrderedDict()
        self._removals: OrderedDict[_Target, tuple[EntryId, CatalogEvent]] = OrderedDict()

    def note_forgets(self, forgotten: Mapping[str, EntryId]) -> None:
        for user, entry in forgotten.items():
            _remember(self.forgotten, user, entry)

    def note_changes(self, changes: Iterable[tuple[EntryId, CatalogEvent]]) -> None:
        for entry, event in changes:
            _remember(self._changed, target := _target(event), entry)
            if event.action in ("delete", "unhide"):
                _remember(self._removals, target, (entry, event))
            else:
                self._removals.pop(target, None)

    def forgotten_after(self, entry: EntryId) -> list[str]:
        return [user for user, at in self.forgotten.items() if at > entry]

    def removals_after(self, entry: EntryId) -> list[CatalogEvent]:
        """The deletions and unhidings that nothing has reversed since."""
        return [event for at, event in self._removals.values() if at > entry]

    def is_outdated(self, event: CatalogEvent, held_at: EntryId) -> bool:
        latest = self._changed.get(_target(event), START)
        return latest > held_at or is_erased(event, held_at, self.forgotten)


def is_erased(event: CatalogEvent, entry: EntryId, forgotten: Mapping[str, EntryId]) -> bool:
    """Whether `event` is of the record of a user who was forgotten after `entry`."""
    return event.subject == "user" and forgotten.get(event.id, START) > entry


def _target(event: CatalogEvent) -> _Target:
    """An item's record, and whether it is hidden, change apart from each other."""
    return event.subject, event.id, event.action in ("hide", "unhide")


def _remember(latest: OrderedDict[K, V], key: K, value: V) -> None:
    latest[key] = value
    latest.move_to_end(key)
    if len(latest) > _REMEMBERED:
        latest.popitem(last=False)
