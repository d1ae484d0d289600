"""What a batch does to the ratings."""

from typing import NamedTuple

import numpy as np

from streamrec.engine.arrays import Array
from streamrec.plugin import Floats, Ints, Mask


class Change(NamedTuple):
    """The whole lists of the owners that a batch changed, before and after it at once.

    An entry `was` a rating before, is one `now`, or both; an edit is two entries. A user's entries
    are in time order, followed by the markers and waiting signals, which have neither flag.
    """

    owners: Ints
    offsets: Ints
    ids: Ints
    values: Floats
    times: Floats
    kinds: Array
    was: Mask
    now: Mask


class Delta(NamedTuple):
    """Only the ratings that came (`added`) or went."""

    users: Ints
    items: Ints
    values: Floats
    times: Floats
    kinds: Array
    added: Mask


def blank(owners: int, size: int) -> Change:
    """Room for a kernel to write a change into."""
    dtypes = (np.int32, np.float64, np.float64, np.uint16, np.bool_, np.bool_)
    entries = (np.empty(size, dtype) for dtype in dtypes)
    return Change._make((np.empty(owners, np.int32), np.zeros(owners + 1, np.int64), *entries))


def trimmed(change: Change, owners: int) -> Change:
    """A change without its unused room."""
    entries = (column[: change.offsets[owners]] for column in change[2:])
    return Change._make((change.owners[:owners], change.offsets[: owners + 1], *entries))


def net(added: Mask) -> int:
    """How many more came than went."""
    return 2 * int(np.count_nonzero(added)) - len(added)
