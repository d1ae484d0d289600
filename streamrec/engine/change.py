"""What a batch does to the ratings."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamrec.engine.arrays import Array
from streamrec.plugin import Floats, Ints, Mask


class Delta(NamedTuple):
    """The entries that came (`added`) or went. An edit is one of each.

    An owner's rows lie together, in the order of their list.
    """

    owners: Ints
    ids: Ints
    values: Floats
    times: Floats
    kinds: Array
    added: Mask
    counts: Mask
    """False for a marker or a waiting signal."""
    places: Ints
    """Where in its owner's list an entry now stands or, if it went, would stand."""

    @classmethod
    def blank(cls, size: int) -> Delta:
        dtypes = np.int32, np.int32, float, float, np.uint16, np.bool_, np.bool_, np.int32
        return cls._make([np.empty(size, dtype) for dtype in dtypes])

    @classmethod
    def join(cls, parts: Sequence[Delta]) -> Delta:
        if len(parts) <= 1:
            return parts[0] if parts else cls.blank(0)
        return cls._make(map(np.concatenate, zip(*parts, strict=True)))

    def take(self, rows: slice | Array) -> Delta:
        return Delta._make([column[rows] for column in self])


class Change(NamedTuple):
    """Stretches of changed lists, before and after the change at once.

    An entry `was` a rating before, is one `now`, or both. A user's are in time order.
    """

    offsets: Ints
    ids: Ints
    values: Floats
    times: Floats
    kinds: Array
    was: Mask
    now: Mask


def net(added: Mask) -> int:
    """How many more came than went."""
    return 2 * int(np.count_nonzero(added)) - len(added)
