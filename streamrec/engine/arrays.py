"""Array tools that the whole engine shares. `compiling` has the decorators of kernels."""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, Generic, TypeVar, cast

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import NDArray

from streamrec.engine.compiling import bare as bare
from streamrec.engine.compiling import inlined as inlined
from streamrec.engine.compiling import kernel as kernel
from streamrec.plugin import Floats, Ints, Mask

Array = NDArray[Any]
A = TypeVar("A", bound=Array)
T = TypeVar("T")

EPSILON = float(np.finfo(np.float64).eps)

# An unsigned index spares a hot loop numba's test for negative ones.
unsigned: Callable[[Any], int] = numba.uint64


def _prefetch(_: Any, array: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        address = builder.bitcast(builder.gep(data, [arguments[1]]), cgutils.voidptr_t)
        read, keep, as_data = (cgutils.int32_t(flag) for flag in (0, 3, 1))
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, read, keep, as_data])

    return numba.void(array, numba.int64), generate


prefetch: Callable[[Array, int], None] = intrinsic(_prefetch)
"""In a kernel: hint that this element is read soon. An index out of bounds does no harm."""


def _move(_: Any, source: Any, start: Any, target: Any, to: Any, size: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        def address(at: int) -> Any:
            array = context.make_array(signature.args[at])(context, builder, arguments[at])
            return builder.gep(array.data, [arguments[at + 1]])

        width = context.get_abi_sizeof(context.get_data_type(source.dtype))
        cgutils.raw_memmove(builder, address(2), address(0), arguments[4], width)

    return numba.void(source, numba.int64, target, numba.int64, numba.int64), generate


move: Callable[[Array, int, Array, int, int], None] = intrinsic(_move)
"""In a kernel: `move(source, start, target, to, size)` copies a range, which may overlap."""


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
    # Python 3.11's cached_property holds one lock for all instances, which threads queue on.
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
    return as_plain(values, np.int32)


def offsets_of(sizes: Array) -> Ints:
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


@kernel
def exact_sums(values: Floats, present: Mask, starts: Ints, sizes: Ints) -> tuple[Floats, Floats]:
    """The sum and the number of the values in each range. An empty `present` means all."""
    sums, counts = np.empty(len(starts)), np.empty(len(starts))
    for k in range(len(starts)):
        total, lost, count = 0.0, 0.0, 0
        for at in range(starts[k], starts[k] + sizes[k]):
            if len(present) == 0 or present[unsigned(at)]:
                total, lost = _add(total, lost, values[unsigned(at)])
                count += 1
        sums[k], counts[k] = total + lost, count
    return sums, counts
