"""Reads a log in order, and notices gaps, a lost tail and a recreated log.

`worker.replay` and `bridge` each read through a `Reader`.
"""

import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace

from streamrec.errors import LogError
from streamrec.log.page import Entries
from streamrec.log.position import START, EntryId, Position
from streamrec.log.protocol import LogState, Page, Readable
from streamrec.threads import begin

# A read is limited in entries, not bytes, so this bounds a surprise of packed ones.
_PAGE_ENTRIES = 1024
_FIRST_PAGE_ENTRIES = 64
_BACKLOG_ENTRIES, _MAX_ENTRIES = 4096, 100_000
_INSPECTION_SECONDS = 1.0

STILL_HELD = "their ratings are still held, and a worker appends them again as soon as it can"
OUT_OF_ORDER = "the log has since been trimmed unread or replaced by an older one"


@dataclass(slots=True)
class Losses:
    """Entries that the log has lost: unread (missed), or after they were read (rollbacks)."""

    missed: int = 0
    """How many entries were gone before they could be read."""
    missed_after: EntryId = START
    missed_before: EntryId | None = None
    missed_through: int = 0
    """The count of the last of them."""
    rollbacks: list[str] = field(default_factory=list)
    """Each time that the log lost entries which had been read, in words."""
    held_through: list[EntryId] = field(default_factory=list)
    """For each of those times, the last entry that had been read."""
    rolled_back_after: EntryId | None = None
    is_recreated: bool = False
    needs_a_person: bool = False
    """Whether what is held may be outdated in ways that no entry shows, as by a missed forget."""
    recoverable_at: int | None = None
    """A snapshot of at least this many entries makes up for it all. None if none can."""

    def __bool__(self) -> bool:
        return bool(self.missed or self.rollbacks)

    def describe(self) -> list[str]:
        remedy = f"{STILL_HELD}; without one, run `streamrec repair`"
        if self.needs_a_person:
            remedy = (
                f"their ratings are still held, but {OUT_OF_ORDER}: restart the worker to give "
                "them up, or run `streamrec repair` to add them, and repeat any forget since"
            )
        problems = [f"{rollback}; {remedy}" for rollback in self.rollbacks]
        if self.missed:
            problems.append(
                f"{self.gap()}, and no snapshot covers that; snapshots have stopped: "
                "send those events again if you can, then run `streamrec repair`"
            )
        return problems

    def settle(self, position: Position) -> None:
        """The log up to `position` has all that it had rolled back."""
        if self.missed:
            self.recoverable_at = min(self.missed_through, position.count)
        self.rollbacks, self.held_through, self.rolled_back_after = [], [], None
        self.is_recreated = self.needs_a_person = False

    def gap(self) -> str:
        end = f" and before {self.missed_before}" if self.missed_before else ""
        return (
            f"events are missing: {_entries(self.missed)} after {self.missed_after}{end} "
            "had been trimmed or deleted unread"
        )


class Reader:
    """`peek` gives the next entries, and `move` advances past those that were applied."""

    def __init__(self, log: Readable, position: Position) -> None:
        self._log = log
        self._limit = _FIRST_PAGE_ENTRIES
        self._inspect_at = 0.0
        self._ahead: tuple[EntryId, Entries] | None = None
        # Where it was in earlier logs, by their identities and by the entries that they began with.
        self._former: dict[str | EntryId | None, Position] = {}
        self._began: EntryId | None = None
        self.position = position
        self.losses = Losses()
        self.state = LogState()
        """As of the latest inspection."""

    def inspect_next(self) -> None:
        """Compare the log's identity and counts with the position on the next read."""
        self._inspect_at = 0.0

    def peek(self, max_bytes: int, wait: float) -> tuple[Entries, bool]:
        """About `max_bytes` of the next entries, and whether they are all that there are."""
        ahead, self._ahead = self._ahead, None
        if ahead and ahead[0] == self.position.entry and time.monotonic() < self._inspect_at:
            return ahead[1], False  # more may have come since
        return self._pages_from(self._first_page(wait), max_bytes)

    @contextmanager
    def reading_ahead(self, entries: Entries, max_bytes: int) -> Iterator[None]:
        """After a long run of `entries`, have the store fetch the next while this block runs."""
        if len(entries) < _BACKLOG_ENTRIES:
            yield
            return

        def read() -> None:
            with suppress(LogError):  # `peek` will come across it too
                page, anchored = self._log.scan(entries.last, self._limit)
                if anchored and len(page):
                    self._ahead = entries.last, self._pages_from(page, max_bytes)[0]

        with ThreadPoolExecutor(1, "streamrec-reading") as thread:
            finish = begin(thread, read)
            yield
            finish()

    def _pages_from(self, page: Entries, max_bytes: int) -> tuple[Entries, bool]:
        pages, count, size = [page], len(page), int(page.sizes().sum())
        while len(page) == self._limit and size < max_bytes and count < _MAX_ENTRIES:
            page, anchored = self._log.scan(page.last, self._limit)
            if not anchored:
                return Entries.join(pages), False
            pages.append(page)
            count, size = count + len(page), size + int(page.sizes().sum())
        drained = len(page) < self._limit
        if count:
            self._limit = max(2, min(_PAGE_ENTRIES, max_bytes * count // max(size, 1)))
        return Entries.join(pages), drained

    def move(self, entry: EntryId, entries: int) -> None:
        self.position = Position(self.position.identity, entry, self.position.count + entries)

    def _first_page(self, wait: float) -> Entries:
        if time.monotonic() < self._inspect_at:
            entries, anchored = self._log.scan(self.position.entry, self._limit, wait)
            if anchored:
                return entries
        while True:
            page, self.state = self._log.inspect(self.position.entry, self._limit)
            if self._reconcile(page, self.state):
                self._inspect_at = time.monotonic() + _INSPECTION_SECONDS
                return Entries.of(page.entries)

    def _reconcile(self, page: Page, state: LogState) -> bool:
        """Account for what the log has lost. False if that moved the position back."""
        if self._change_logs(state):
            return False
        here = self.position
        if not page.anchored:
            trimmed = state.first > here.entry or not state.length
            if trimmed and state.removed >= here.count:
                self._miss(state.removed - here.count, state.first if state.length else None)
            elif here.count and state.last_deleted < here.entry:
                self._step_back()
                return False
        if len(page.entries) < self._limit:
            # At the end of the log the counts must agree, unless entries were deleted singly.
            shortfall = state.added - self.position.count - len(page.entries)
            self._miss(shortfall, None)
            if shortfall > 0:
                self._needs_snapshot_at(state.added)
        return True

    def _miss(self, entries: int, before: EntryId | None) -> None:
        self.position = replace(self.position, count=self.position.count + entries)
        if entries > 0:
            if not self.losses.missed:
                self.losses.missed_after = self.position.entry
            self.losses.missed += entries
            self.losses.missed_before, self.losses.missed_through = before, self.position.count
            self.losses.needs_a_person |= bool(self.losses.rollbacks)
            self._needs_snapshot_at(self.position.count)

    def _needs_snapshot_at(self, count: int) -> None:
        if self.losses.recoverable_at is not None or not self.losses.rollbacks:
            self.losses.recoverable_at = count

    def _change_logs(self, state: LogState) -> bool:
        """Take the log's identity. True if it is another log, and that moved the position."""
        here, known = self.position, self._began
        began = state.first if state.length and not state.removed else None
        if here.identity == state.identity:
            self._began = began or known
            return False
        self.position, self._began = replace(here, identity=state.identity), began
        if began and began == known:
            return False  # the same, before or after it was given its identity
        former = self._former.get(state.identity) or self._former.get(began)
        self._former |= dict.fromkeys(filter(None, [here.identity, known]), here)
        if not former and not (here.identity and here.count):
            return False
        self._start_over(state, former)
        return True

    def _start_over(self, state: LogState, former: Position | None) -> None:
        lost = f"{_entries(self.position.count)} up to {self.position.entry}"
        self.losses.is_recreated = former is None
        if former:  # an earlier log is back, as from a replica that missed its deletion
            was_trimmed = state.first > former.entry and state.removed
            back = (
                replace(former, identity=state.identity)
                if was_trimmed
                else self._position_of(self._log.latest(former.entry))
            )
        else:
            back = Position(state.identity)
            is_older = START < state.first < EntryId(self.position.entry.milliseconds, 0)
            self.losses.needs_a_person |= is_older
        self._roll_back(f"the log was deleted or recreated, losing {lost}", back)

    def _step_back(self) -> None:
        """Go to the last entry that survives."""
        here = self.position
        back = self._position_of(self._log.latest(here.entry))
        lost = f"{_entries(max(here.count - back.count, 1))} after {back.entry}, up to {here.entry}"
        self._roll_back(f"the log lost its tail: {lost}", back)

    def _position_of(self, entry: EntryId) -> Position:
        """Count back from the end to learn its number."""
        after, later = entry, 0
        while True:
            page, state = self._log.inspect(after, self._limit)
            later += len(page.entries)
            if len(page.entries) < self._limit:
                break
            after = EntryId.parse(page.entries[-1][0])
        return Position(self.position.identity, entry, state.added - later)

    def _roll_back(self, what: str, back: Position) -> None:
        losses = self.losses
        losses.rollbacks = [*losses.rollbacks[-9:], what]
        losses.held_through.append(self.position.entry)
        losses.rolled_back_after = min(back.entry, losses.rolled_back_after or back.entry)
        losses.recoverable_at = None
        self.position = back


def _entries(count: int) -> str:
    return "1 entry" if count == 1 else f"{count:,} entries"
