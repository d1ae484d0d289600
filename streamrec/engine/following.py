"""Brings the statistics that are kept up to date with a change."""

from collections.abc import Callable, Iterable

from streamrec.engine.change import Change
from streamrec.engine.features import Transition
from streamrec.engine.rows import Rows
from streamrec.engine.totals import Diagonals
from streamrec.errors import StreamrecError


def follow(
    change: Callable[[], Change], diagonals: Diagonals, tables: Iterable[Rows], ratings: int
) -> None:
    """Patch all that is kept. What a faulty feature spoils is dropped, and fails when read."""
    diagonals.drop_unread(ratings)
    tables = [table for table in tables if table.follows_changes]
    if not tables and not diagonals.kept:
        return
    transition = Transition(change())
    for statistic, diagonal in list(diagonals.kept.items()):
        try:
            diagonal.patch(transition)
        except StreamrecError:
            del diagonals.kept[statistic]
    for table in tables:
        try:
            table.patch(transition)
        except StreamrecError:
            table.clear()
