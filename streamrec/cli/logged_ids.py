"""Whether a catalog's ids occur in the log, found without building an engine."""

from collections.abc import Iterator, Sequence, Set
from contextlib import suppress
from itertools import chain

from streamrec.catalog import CATALOG_TYPES, Subject
from streamrec.errors import EventError
from streamrec.log import entries, frames, snapshots
from streamrec.log.position import START, EntryId
from streamrec.log.protocol import Log

# A long backlog of plain entries is judged by its first 100,000.
_PAGE = 50
_MAX_PAGES = 2000


def unmatched(logs: Sequence[Log], subject: Subject, ids: Set[str]) -> list[str]:
    """A few of the ids that events use, if none of them is among `ids`. Otherwise nothing."""
    examples: dict[str, None] = {}
    # Damage is for a replay to report.
    with suppress(EventError):
        for names in chain.from_iterable(_logged(log, subject) for log in logs if log.exists()):
            if not ids.isdisjoint(names):
                return []
            examples |= dict.fromkeys(filter(None, names[: 3 - len(examples)]))
    return list(examples)


def _logged(log: Log, subject: Subject) -> Iterator[Sequence[str]]:
    """The ids in the newest snapshot and in the entries after it, some at a time."""
    after = START
    for snapshot in snapshots.kept(log)[:1]:
        after = snapshot.position.entry
        for frame in snapshots.chunks(log, snapshot, snapshots.manifest(log, snapshot)):
            yield _of_frame(frame, subject)
    for _ in range(_MAX_PAGES):
        if not (page := log.read(after, _PAGE).entries):
            return
        after = EntryId.parse(page[-1][0])
        for entry, fields in page:
            if fields and fields[0] == entries.PACKED:
                yield _of_frame(entries.unwrap(EntryId.parse(entry), fields), subject)
            elif (given := entries.as_mapping(fields)).get("type") not in CATALOG_TYPES:
                yield [given.get(subject, "")]


def _of_frame(frame: frames.Frame, subject: Subject) -> Sequence[str]:
    if not frame.batch:
        return []
    return (frame.batch.items if subject == "item" else frame.batch.users).names
