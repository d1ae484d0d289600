"""Top-k selection and rounding for neighbour lists and answers, with ties broken by id.

Scores are rounded first, so that the order in which sums were added cannot change a ranking. Groups
are CSR rows: group g is `values[offsets[g]:offsets[g + 1]]`. `ids` lies beside `values`, and
`ranks[id]` is an id's place in text order.
"""

import math

import numpy as np

from streamrec.jit.compile import bare, kernel
from streamrec.jit.intrinsics import unsigned
from streamrec.jit.types import Floats, Ints, Mask

PRECISION = 1e9
"""Ordinary values keep nine decimals."""
SMALL, TINY, RESIDUE = 1e-3, 1e-6, 1e-12
"""Below each of the first two, a value keeps three decimals more. Below the last it is 0."""
# Just off one half: values such as 1/1024 lie exactly halfway, where noise would pick the side.
ROUND_UP_FROM = 0.4863
COUNTED_SORT = 512
"""Up to this many values sort fastest by counting, for each, those that come before it."""


@kernel
def round_one(value: float) -> float:
    size = abs(value)
    precision = PRECISION * (1.0 if size >= SMALL else 1e3 if size >= TINY else 1e6)
    value = 0.0 if size < RESIDUE else value
    return float(np.floor(value * precision + (1 - ROUND_UP_FROM)) / precision)


@kernel
def rounded(values: Floats) -> Floats:
    result = np.empty(len(values))
    for k in range(len(values)):
        result[k] = round_one(values[k])
    return result


@kernel
def eligible(
    scores: Floats,
    support: Floats,
    offsets: Ints,
    ids: Ints,
    shrink: float,
    min_support: float,
    above: float,
) -> tuple[Ints, Ints, Ints, Floats]:
    """Shrink and round similarities. Return the offsets, positions, ids and values to keep."""
    values = np.empty(len(scores) + 1)
    for p in range(len(scores)):
        shrunk = scores[p] * support[p] / (support[p] + shrink) if shrink else scores[p]
        values[p] = round_one(shrunk) if support[p] >= min_support else np.nan
    kept_offsets, at = np.zeros(len(offsets), np.int64), 0
    positions, kept_ids = np.empty(len(values), np.int64), np.empty(len(values), np.int32)
    for r in range(len(offsets) - 1):
        for p in range(unsigned(offsets[r]), unsigned(offsets[r + 1])):
            to, value = unsigned(at), values[p]
            positions[to], kept_ids[to], values[to] = p, ids[p], value
            at += value > above
        kept_offsets[r + 1] = at
    return kept_offsets, positions[:at], kept_ids[:at], values[:at]


@bare
def _count_from(values: Floats, pivot: float) -> tuple[int, int]:
    """How many values are above the pivot, and how many are at least as high."""
    above, reaching = 0, 0
    for k in range(len(values)):
        above += values[k] > pivot
        reaching += values[k] >= pivot
    return above, reaching


@bare
def _keep_beyond(values: Floats, pivot: float, sign: float, buffer: Floats) -> int:
    """Copy the values above the pivot (below it, if `sign` is -1), and return how many."""
    size = 0
    for k in range(len(values)):
        value = buffer[unsigned(size)] = values[k]
        size += sign * value > sign * pivot
    return size


@bare
def _pivot(values: Floats, k: int, seed: int) -> float:
    """The highest of a few samples: likely to have a small multiple of k values above it."""
    pivot = -math.inf
    for sample in range(max(1, min(len(values) // (3 * k), 64))):
        scattered = ((seed + sample) * 2654435761) & 0xFFFFFFFF
        value = values[unsigned((scattered * len(values)) >> 32)]
        pivot = value if value > pivot else pivot
    return pivot


@bare
def kth_highest(values: Floats, k: int, buffer: Floats) -> float:
    """Quickselect whose passes have no branch to miss. -inf if fewer than k values are not NaN."""
    rest, seed = values, 1
    while len(rest):
        pivot = _pivot(rest, k, seed)
        above, reaching = _count_from(rest, pivot)
        if above < k <= reaching:
            return pivot
        if above < k:
            k -= reaching
            size = _keep_beyond(rest, pivot, -1.0, buffer)
        else:
            size = _keep_beyond(rest, pivot, 1.0, buffer)
        rest, seed = buffer[:size], seed + 64
    return -math.inf


@kernel
def top(values: Floats, offsets: Ints, ks: Ints, ids: Ints, ranks: Ints) -> Mask:
    """Each group's `ks` highest values that are not NaN, ties going to the lowest rank."""
    mask, longest = np.zeros(len(values), np.bool_), 0
    for g in range(len(ks)):
        longest = max(longest, offsets[g + 1] - offsets[g])
    buffer = np.empty(longest + 1)
    for g in range(len(ks)):
        start, stop, k = offsets[g], offsets[g + 1], ks[g]
        if k <= 0:
            continue
        group, kept = values[start:stop], mask[start:stop]
        cut = kth_highest(group, k, buffer) if len(group) > k else -math.inf
        for p in range(len(group)):
            kept[p] = group[p] >= cut
        above, reaching = _count_from(group, cut)
        if reaching > k:
            ties = np.flatnonzero(group == cut)
            order = np.empty(len(ties))
            for t in range(len(ties)):
                order[t] = -ranks[ids[start + ties[t]]]
            last = kth_highest(order, k - above, buffer) if k > above else math.inf
            for t in range(len(ties)):
                kept[ties[t]] = order[t] >= last
    return mask


@kernel
def _order(values: Floats, ranks: Floats, order: Ints) -> None:
    """Fill `order` with the places of the values from the highest down, ties by rising rank."""
    if len(values) > COUNTED_SORT:
        by_rank = np.argsort(ranks, kind="mergesort")
        order[: len(values)] = by_rank[np.argsort(-values[by_rank], kind="mergesort")]
        return
    for p in range(len(values)):
        value, rank, ahead = values[p], ranks[p], 0
        for q in range(len(values)):
            ahead += (values[q] > value) | ((values[q] == value) & (ranks[q] < rank))
        order[unsigned(ahead)] = p


@kernel
def best(values: Floats, offsets: Ints, n: int, ids: Ints, ranks: Ints) -> tuple[Ints, Ints]:
    """The offsets and positions of each group's n highest values, in order.

    No id occurs twice in a group.
    """
    groups, room = len(offsets) - 1, min(n, len(values))
    kept = np.flatnonzero(top(values, offsets, np.full(groups, n), ids, ranks))
    kept_offsets, positions, stop = np.zeros(groups + 1, np.int64), np.empty_like(kept), 0
    own_values, own_ranks, order = np.empty(room), np.empty(room), np.empty(room, np.int64)
    for g in range(groups):
        start = stop
        while stop < len(kept) and kept[stop] < offsets[g + 1]:
            p, to = unsigned(kept[stop]), unsigned(stop - start)
            own_values[to], own_ranks[to], stop = values[p], ranks[unsigned(ids[p])], stop + 1
        _order(own_values[: stop - start], own_ranks[: stop - start], order)
        for k in range(stop - start):
            positions[unsigned(start + k)] = kept[unsigned(start + order[k])]
        kept_offsets[g + 1] = stop
    return kept_offsets, positions
