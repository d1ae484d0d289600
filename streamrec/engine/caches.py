"""Shares the memory budget among all cached rows and neighbour lists, for `Store` and its views.

A table is the `Rows` of one set of statistics, on one `Side` of one matrix.
"""

from collections.abc import Collection, Hashable

from streamrec.engine.neighbors.cache import ListCache
from streamrec.engine.statistics.cache import CachedStatistics
from streamrec.engine.statistics.rows import Rows
from streamrec.engine.statistics.side import Side

LISTS_SHARE = 0.2
MAX_TABLES = 6
MAX_LIST_CACHES = 32
IDLE_READS = 20_000
"""A set of statistics gives up its share of the budget after this many reads of others."""

TableKey = tuple[Side, CachedStatistics]


class Caches:
    def __init__(self, memory: float) -> None:
        self.lists_budget = int(memory * LISTS_SHARE)
        self._rows_budget = int(memory) - self.lists_budget
        self.sides: list[Side] = []
        """All whose feature columns count against the budget."""
        # Both are in order of last use.
        self.tables: dict[TableKey, Rows] = {}
        self.lists: dict[tuple[Side, Hashable], ListCache] = {}
        self._last_read: dict[Rows, int] = {}
        self._reads = self._shared = 0
        self._needs: dict[Rows, int] = {}

    @property
    def bytes(self) -> int:
        tables = sum(table.bytes for table in self.tables.values())
        return tables + sum(lists.bytes for lists in self.lists.values())

    def table(self, side: Side, statistics: CachedStatistics) -> Rows:
        """Rows of these statistics: a set that is kept already, if one covers them."""
        key = (side, statistics)
        if key not in self.tables:
            key = next((known for known in self.tables if _covers(known, key)), key)
        table = self.tables.pop(key, None) or Rows(*key)
        self.tables[key] = table
        self._last_read[table] = self._reads = self._reads + 1
        oldest = next(iter(self.tables))
        idle = self._reads - self._last_read[self.tables[oldest]]
        if len(self.tables) > MAX_TABLES or (idle > IDLE_READS and self._is_crowded()):
            del self._last_read[self.tables.pop(oldest)]
            oldest[0].release_columns()
        self._share_budget()
        return table

    def tables_of(self, side: Side) -> list[Rows]:
        return [table for (own, _), table in self.tables.items() if own is side]

    def list_cache(self, side: Side, identity: Hashable) -> ListCache:
        """Call `trim_lists` once it has been filled and read."""
        key = side, identity
        lists = self.lists.pop(key, None) or ListCache()
        self.lists[key] = lists
        return lists

    def trim_lists(self) -> None:
        used = sum(lists.bytes for lists in self.lists.values())
        while used > self.lists_budget or len(self.lists) > MAX_LIST_CACHES:
            oldest = self.lists.pop(next(iter(self.lists)))
            used -= oldest.bytes
            oldest.release()

    def drop(self, sides: Collection[Side]) -> None:
        """Let go of all that belongs to these sides."""
        self.sides = [side for side in self.sides if side not in sides]
        for table_key in [key for key in self.tables if key[0] in sides]:
            del self._last_read[self.tables.pop(table_key)]
        for lists_key in [key for key in self.lists if key[0] in sides]:
            self.lists.pop(lists_key).release()

    def _is_crowded(self) -> bool:
        return sum(self._needs.values()) > self._rows_budget

    def _share_budget(self) -> None:
        """Equal shares, with what a small table cannot use going to the larger ones."""
        needs = {table: table.full_bytes for table in self._last_read}
        columns = sum(side.column_bytes for side in self.sides)
        left = max(self._rows_budget - columns, self._rows_budget // 2)
        if sum(needs.values()) > left:
            needs = {table: table.useful_bytes for table in needs}
        if (needs, left) == (self._needs, self._shared):
            return
        self._needs, self._shared = needs, left
        for place, table in enumerate(sorted(needs, key=needs.__getitem__)):
            share = min(needs[table], left // (len(needs) - place))
            table.limit(share)
            left -= share


def _covers(known: TableKey, wanted: TableKey) -> bool:
    return known[0] is wanted[0] and known[1][0] == wanted[1][0] and {*known[1]} >= {*wanted[1]}
