"""The items' or the users' records, categories and hidden flags, for filters and plugins."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import chain

import numpy as np

from streamrec.catalog import CatalogEvent, Record, RecordLengthError, Subject, with_ancestors
from streamrec.engine.ratings.columns import Columns
from streamrec.engine.ratings.vocabulary import Vocabulary
from streamrec.jit.arrays import grown, offsets_of, readonly
from streamrec.plugin import Categories, Ints, Mask


class CatalogStore:
    """`Catalog`, with the indexes that filters need."""

    def __init__(self, subject: Subject, vocabulary: Vocabulary) -> None:
        self._subject, self._vocabulary = subject, vocabulary
        self.records: dict[int, Record] = {}
        self.titles: dict[int, str] = {}
        self.columns = Columns(self.records)
        self.hidden_count = self.version = 0
        self._changed_at = np.empty(0, np.int64)
        self._listed, self._hidden = np.empty(0, np.bool_), np.empty(0, np.bool_)
        self._members: dict[str, set[int]] = defaultdict(set)
        self._member_arrays: dict[str, Ints] = {}
        self._categories: Categories | None = None
        self.only_listed = False
        """The setting `catalog_only`."""
        self._was_read = self._outdates_caches = False
        self._refused: list[CatalogEvent] = []

    def apply(self, event: CatalogEvent, number: int) -> bool:
        """Make the change, and say whether it was one."""
        if event.action in ("hide", "unhide"):
            hide, was_hidden = event.action == "hide", bool(self.hidden[number])
            self._hidden[number] = hide
            self.hidden_count += hide - was_hidden
            self._outdates_caches |= hide != was_hidden
            return hide != was_hidden
        old = self.records.get(number)
        try:
            new = event.applied_to(old)
        except RecordLengthError:
            self._refused.append(event)
            return False
        if old == new:
            return False
        self._outdates_caches |= self._was_read or old is None or new is None
        if (old and old.categories) != (new and new.categories):
            self._refile(number, old, new)
        self.columns.change(number, old, new)
        if new is None:
            del self.records[number]
        else:
            self.records[number] = new
        self.titles.pop(number, None)
        if new and new.title:
            self.titles[number] = new.title
        self.listed[number] = new is not None
        self.version += 1
        self._changed_at = grown(self._changed_at, len(self._vocabulary))
        self._changed_at[number] = self.version
        return True

    def raise_refusals(self) -> None:
        """Report the updates that `apply` has passed over since the last call."""
        if refused := self._refused:
            self._refused = []
            raise RecordLengthError(refused)

    def _refile(self, number: int, old: Record | None, new: Record | None) -> None:
        for category in _filed_under(old):
            self._members[category].discard(number)
            self._member_arrays.pop(category, None)
            if not self._members[category]:
                del self._members[category]
        for category in _filed_under(new):
            self._members[category].add(number)
            self._member_arrays.pop(category, None)
        self._categories = None

    def for_components(self) -> "CatalogStore":
        """Itself, noting that a neighbour list or a fit may now rest on the records."""
        self._was_read = True
        return self

    def outdated_caches(self) -> bool:
        """Whether the changes since the last call outdate what was computed from the ratings.

        A new price or stock level does so only if a component has read the records.
        """
        if outdated := self._outdates_caches:
            self._was_read = self._outdates_caches = False
        return outdated

    def shown(self, exists: Mask) -> Mask:
        """Which of the items that exist a list may hold."""
        shown = self.listed.copy() if self.only_listed else exists
        return shown & ~self.hidden if self.hidden_count else shown

    def changed_since(self, version: int) -> Ints:
        return np.flatnonzero(self._changed_at > version)

    def dump(self) -> Iterator[CatalogEvent]:
        """Events that restore the catalog as it is at this call, however late they are read."""
        names, subject, hidden = self._vocabulary.names, self._subject, np.flatnonzero(self.hidden)
        return chain(
            (CatalogEvent("upsert", subject, names[n], r) for n, r in self.records.copy().items()),
            (CatalogEvent("hide", subject, names[number]) for number in hidden.tolist()),
        )

    @property
    def listed(self) -> Mask:
        self._listed = grown(self._listed, len(self._vocabulary))
        return self._listed[: len(self._vocabulary)]

    @property
    def hidden(self) -> Mask:
        self._hidden = grown(self._hidden, len(self._vocabulary))
        return self._hidden[: len(self._vocabulary)]

    @property
    def category_sizes(self) -> dict[str, int]:
        return {name: len(self._members[name]) for name in sorted(self._members)}

    def has_category(self, name: str) -> bool:
        return name in self._members

    def within(self, categories: Iterable[str]) -> Mask:
        """Which are in any of these categories, or in one below."""
        mask = np.zeros(len(self._vocabulary), np.bool_)
        for name in filter(self.has_category, categories):
            if name not in self._member_arrays:
                self._member_arrays[name] = np.fromiter(self._members[name], np.int64)
            mask[self._member_arrays[name]] = True
        return mask

    @property
    def categories(self) -> Categories:
        size = len(self._vocabulary)
        if self._categories is None or len(self._categories.offsets) != size + 1:
            names = sorted({name for record in self.records.values() for name in record.categories})
            code_of, sizes = {name: code for code, name in enumerate(names)}, np.zeros(size, int)
            codes: list[int] = []
            for number in sorted(self.records):
                sizes[number] = len(self.records[number].categories)
                codes += map(code_of.__getitem__, self.records[number].categories)
            arrays = offsets_of(sizes), np.array(codes, np.int32)
            self._categories = Categories(names, readonly(arrays[0]), readonly(arrays[1]))
        return self._categories


def _filed_under(record: Record | None) -> Iterator[str]:
    categories = record.categories if record else ()
    return iter({name for category in categories for name in with_ancestors(category)})
