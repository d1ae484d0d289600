"""Patches the cached rows and diagonals after a batch. `Store.apply` calls it for each side."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import NamedTuple

from streamrec.engine.ratings.delta import ALONE, WHOLE, Edits
from streamrec.engine.statistics.features import Transition, look_at_raters
from streamrec.engine.statistics.rows import Rows
from streamrec.engine.statistics.totals import Diagonals
from streamrec.errors import StreamrecError
from streamrec.plugin import Declared


class Patchable(NamedTuple):
    """A diagonal or a set of cached rows, as `patch_caches` treats both."""

    statistics: Sequence[Declared]
    reach: int
    """How many steps from an edit its terms can change, unless a feature looks at the rater."""
    patch: Callable[[Transition], None]
    drop: Callable[[], object]
    is_still_cached: Callable[[], bool] = lambda: True


def patch_caches(
    edits: Callable[[], Edits], diagonals: Diagonals, tables: Iterable[Rows], ratings: int
) -> None:
    """Patch all that is kept. What a faulty feature spoils is dropped, and fails when read."""
    diagonals.drop_unread(ratings)
    caches = [
        Patchable([statistic], ALONE, diagonal.patch, partial(diagonals.kept.pop, statistic))
        for statistic, diagonal in diagonals.kept.items()
    ]
    caches += [_patchable(table) for table in tables if table.follows_changes]
    if not caches:
        return
    made, by_reach = edits(), dict[int, list[Patchable]]()
    for cached in caches:
        reach = WHOLE if look_at_raters(cached.statistics, made.raters) else cached.reach
        by_reach.setdefault(reach, []).append(cached)
    for reach, waiting in by_reach.items():
        for change, share in made.around(reach):
            transition = Transition(change, made.raters, share, is_whole=reach == WHOLE)
            waiting[:] = [cached for cached in waiting if _try_patch(cached, transition)]
            if not waiting:
                break


def _patchable(table: Rows) -> Patchable:
    return Patchable(
        table.statistics, table.reach, table.patch, table.clear, lambda: table.follows_changes
    )


def _try_patch(cached: Patchable, transition: Transition) -> bool:
    try:
        cached.patch(transition)
    except StreamrecError:
        cached.drop()
        return False
    return cached.is_still_cached()
