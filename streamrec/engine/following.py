"""Brings the statistics that are kept up to date with a change."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import NamedTuple

from streamrec.engine.excerpts import ALONE, WHOLE, Edits
from streamrec.engine.features import Transition
from streamrec.engine.rows import Rows
from streamrec.engine.totals import Diagonals
from streamrec.errors import StreamrecError
from streamrec.plugin import Declared, Statistic


class Follower(NamedTuple):
    statistics: Sequence[Declared]
    reach: int
    """How many steps from an edit its terms can change, unless a feature looks at the rater."""
    patch: Callable[[Transition], None]
    drop: Callable[[], object]
    goes_on: Callable[[], bool] = lambda: True


def follow(
    edits: Callable[[], Edits], diagonals: Diagonals, tables: Iterable[Rows], ratings: int
) -> None:
    """Patch all that is kept. What a faulty feature spoils is dropped, and fails when read."""
    diagonals.drop_unread(ratings)
    followers = [
        Follower([statistic], ALONE, diagonal.patch, partial(diagonals.kept.pop, statistic))
        for statistic, diagonal in diagonals.kept.items()
    ]
    followers += [_follower(table) for table in tables if table.follows_changes]
    if not followers:
        return
    made, by_reach = edits(), dict[int, list[Follower]]()
    for follower in followers:
        sums = [each for each in follower.statistics if isinstance(each, Statistic)]
        is_local = all(made.raters.onlookers.isdisjoint((each.left, each.right)) for each in sums)
        by_reach.setdefault(follower.reach if is_local else WHOLE, []).append(follower)
    for reach, waiting in by_reach.items():
        for change, share in made.around(reach):
            transition = Transition(change, made.raters, share, is_whole=reach == WHOLE)
            waiting[:] = [follower for follower in waiting if _keeps_up(follower, transition)]
            if not waiting:
                break


def _follower(table: Rows) -> Follower:
    return Follower(
        table.statistics, table.reach, table.patch, table.clear, lambda: table.follows_changes
    )


def _keeps_up(follower: Follower, transition: Transition) -> bool:
    try:
        follower.patch(transition)
    except StreamrecError:
        follower.drop()
        return False
    return follower.goes_on()
