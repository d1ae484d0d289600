"""Stable sorts for `engine.ratings`, which groups events by user and orders them by time."""

import numpy as np

from streamrec.jit.arrays import offsets_of
from streamrec.jit.compile import bare
from streamrec.jit.intrinsics import unsigned
from streamrec.jit.types import Floats, Ints

RANK_SORTED = 128
Groups = tuple[Ints, Ints, Ints]
"""The distinct keys in rising order, their offsets, and the rows that have each."""


def group(keys: Ints, scratch: Ints) -> Groups:
    """Group row numbers by key, with a counting sort.

    `scratch` has an element for each possible key, which is -1 before and after.
    """
    order = np.empty(len(keys), np.int32)
    distinct = np.sort(order[: _count(keys, scratch, order)])
    offsets = offsets_of(scratch[distinct] + 1)
    scratch[distinct] = offsets[:-1]
    _scatter(keys, scratch, order)
    scratch[distinct] = -1
    return distinct, offsets, order


@bare
def _count(keys: Ints, counts: Ints, distinct: Ints) -> int:
    """Add each key's count to its -1, list the distinct keys, and return how many they are."""
    found = 0
    for key in keys:
        distinct[unsigned(found)] = key
        found += counts[unsigned(key)] < 0
        counts[unsigned(key)] += 1
    return found


@bare
def _scatter(keys: Ints, cursors: Ints, order: Ints) -> None:
    """Write each row's number at its key's cursor in `order`."""
    for row in range(len(keys)):
        key = unsigned(keys[row])
        order[unsigned(cursors[key])] = row
        cursors[key] += 1


@bare
def sort_by(keys: Floats, picks: Ints, size: int) -> int:
    """Merge sort the first `size` keys, and `picks` along with them. Returns where they then begin.

    Both arrays must hold twice as many, as each pass writes into the other half.
    """
    ordered = True
    for k in range(1, size):
        ordered &= keys[unsigned(k - 1)] <= keys[unsigned(k)]
    if ordered:
        return 0
    for start in range(0, size, RANK_SORTED):
        _rank(keys, picks, start, min(start + RANK_SORTED, size), size + start)
    source, width = size, RANK_SORTED
    while width < size:
        target = size - source
        for start in range(0, size, 2 * width):
            middle, stop = min(start + width, size), min(start + 2 * width, size)
            _merge(keys, picks, source + start, source + middle, source + stop, target + start)
        source, width = target, 2 * width
    return source


@bare
def _rank(keys: Floats, picks: Ints, start: int, stop: int, to: int) -> None:
    """Sort a short range into another by comparing all with all, which is vectorised."""
    own = keys[start:stop]
    for k in range(len(own)):
        key, rank = own[k], to
        for j in range(len(own)):
            rank += (own[j] < key) | ((own[j] == key) & (j < k))
        keys[unsigned(rank)], picks[unsigned(rank)] = key, picks[unsigned(start + k)]


@bare
def _merge(keys: Floats, picks: Ints, left: int, middle: int, stop: int, to: int) -> None:
    """Merge two neighbouring sorted ranges, without branches: shuffled keys mispredict them."""
    right = middle
    for at in range(to, to + stop - left):
        rival = keys[unsigned(min(right, stop - 1))]
        from_right = (left == middle) | ((right < stop) & (rival < keys[unsigned(left)]))
        taken = unsigned(left + from_right * (right - left))
        keys[unsigned(at)], picks[unsigned(at)] = keys[taken], picks[taken]
        left, right = left + 1 - from_right, right + from_right
