"""Small array tools that the whole engine shares: growing, CSR offsets and exact sums."""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, Generic, TypeVar, cast

import numpy as np

from streamrec.jit.compile import bare, kernel
from streamrec.jit.intrinsics import unsigned
from streamrec.jit.types import Array, Floats, Ints, Mask

A = TypeVar("A", bound=Array)
T = TypeVar("T")

EPSILON = float(np.finfo(np.float64).eps)
LANES = 32
"""A long range is summed as this many interleaved ones, which SIMD takes at once."""


class _Lazy(Generic[T]):
    def __init__(self, compute: Callable[[Any], T]) -> None:
        self._compute = compute

    def __get__(self, instance: object, owner: type) -> T:
        value = instance.__dict__[self._compute.__name__] = self._compute(instance)
        return value


if TYPE_CHECKING:
    from functools import cached_property

    lazy = cached_property
else:
    # Python 3.11's cached_property holds one lock for all instances, so that a long query on a
    # copy of the engine would hold up the others.
    lazy = _Lazy


def grown(array: A, size: int, fill: float = 0) -> A:
    """`array` if it holds `size` elements, else a copy with room to spare, padded by `fill`."""
    if len(array) >= size:
        return array
    larger = np.full(max(size * 9 // 8, len(array) * 3 // 2), fill, array.dtype)
    larger[: len(array)] = array
    return cast(A, larger)


def readonly(array: A) -> A:
    view = array.view()
    view.setflags(write=False)
    return view


def as_plain(values: Array, dtype: type) -> Array:
    """`values` in the one layout that kernels are compiled for, copied only if need be."""
    fits = values.dtype == dtype and values.flags.carray
    return values if fits else np.array(values, dtype, order="C")


def as_numbers(values: Array) -> Ints:
    """Users' or items' numbers, as the int32 array that kernels take."""
    return as_plain(values, np.int32)


def offsets_of(sizes: Array) -> Ints:
    """CSR offsets (`indptr`) for rows of these sizes."""
    offsets = np.zeros(len(sizes) + 1, np.int64)
    np.cumsum(sizes, out=offsets[1:])
    return offsets


def chunks(weights: Array, limit: float) -> Iterator[slice]:
    """Consecutive slices that each weigh about `limit`, and hold at least one element."""
    totals = np.cumsum(weights)
    start = 0
    while start < len(totals):
        before = totals[start - 1] if start else 0
        stop = max(start + 1, int(totals.searchsorted(before + limit, side="right")))
        yield slice(start, stop)
        start = stop


@kernel
def ranges(starts: Ints, sizes: Ints) -> tuple[Ints, Ints]:
    """The offsets and the concatenation of `range(start, start + size)` for each element."""
    offsets = np.zeros(len(starts) + 1, np.int64)
    for k in range(len(starts)):
        offsets[k + 1] = offsets[k] + sizes[k]
    positions = np.empty(offsets[-1], np.int64)
    for k in range(len(starts)):
        start, at = starts[k], offsets[k]
        for step in range(sizes[k]):
            positions[unsigned(at + step)] = start + step
    return offsets, positions


@kernel
def _add(total: float, lost: float, value: float) -> tuple[float, float]:
    """One step of a compensated sum, whose result does not depend on the order of its terms."""
    after = total + value
    taken = after - total
    return after, lost + ((total - (after - taken)) + (value - taken))


@bare
def _add_in_lanes(values: Floats, totals: Floats, losses: Floats) -> tuple[float, float]:
    """The compensated sum of a multiple of `LANES` values. The other two are scratch."""
    for lane in range(len(totals)):
        totals[lane] = losses[lane] = 0
    for start in range(0, len(values), len(totals)):
        for lane in range(len(totals)):
            value = values[unsigned(start + lane)]
            totals[lane], losses[lane] = _add(totals[lane], losses[lane], value)
    total, lost = 0.0, 0.0
    for lane in range(len(totals)):
        total, lost = _add(total, lost + losses[lane], totals[lane])
    return total, lost


@kernel
def exact_sums(values: Floats, present: Mask, starts: Ints, sizes: Ints) -> tuple[Floats, Floats]:
    """The sum and the number of the values in each range. An empty `present` means all."""
    sums, counts = np.empty(len(starts)), np.empty(len(starts))
    totals, losses = np.empty(LANES), np.empty(LANES)
    for k in range(len(starts)):
        total, lost, count = 0.0, 0.0, 0
        if len(present) == 0 and sizes[k] >= 4 * LANES:
            count = sizes[k] - sizes[k] % LANES
            total, lost = _add_in_lanes(values[starts[k] : starts[k] + count], totals, losses)
        for at in range(starts[k] + count, starts[k] + sizes[k]):
            if len(present) == 0 or present[unsigned(at)]:
                total, lost = _add(total, lost, values[unsigned(at)])
                count += 1
        sums[k], counts[k] = total + lost, count
    return sums, counts
