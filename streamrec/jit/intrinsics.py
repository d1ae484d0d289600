"""What kernels need and numba lacks: boxed arguments, unsigned indexes, prefetch and memmove.

`Box` serves the fused top-n kernel; the rest is used by kernels throughout the engine.
"""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.experimental import structref
from numba.extending import intrinsic

from streamrec.jit.types import Array

T = TypeVar("T")


class Box(structref.StructRefProxy, Generic[T]):  # type: ignore[misc]
    """A tuple of arrays that is converted for numba once, and that keeps its arrays alive.

    numba checks and converts each array of each call, which takes as long as a short query's work.
    """

    content: T
    """Only a kernel can read it."""


class _BoxType(types.StructRef):  # type: ignore[misc]
    """A box as the compiler sees it."""


# Teach numba to pass boxes in and out of kernels, and to make them inside one.
structref.register(_BoxType)
structref.define_proxy(Box, _BoxType, ["content"])


# An unsigned index spares a hot loop numba's test for negative ones.
unsigned: Callable[[Any], int] = numba.uint64


def emit_prefetch(builder: Any, address: Any) -> None:
    """`prefetch`, for code that is written in LLVM's own terms."""
    read, keep, as_data = (cgutils.int32_t(flag) for flag in (0, 3, 1))
    kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
    function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
    builder.call(function, [builder.bitcast(address, cgutils.voidptr_t), read, keep, as_data])


def _prefetch(_: Any, array: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        emit_prefetch(builder, builder.gep(data, [arguments[1]]))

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


class PythonBox:
    """What a kernel that runs as Python makes in place of a `Box`."""

    def __init__(self, content: Any) -> None:
        self.content = content


def _move_in_python(source: Array, start: int, target: Array, to: int, size: int) -> None:
    target[to : to + size] = source[start : start + size]


IN_PYTHON: dict[Any, Callable[..., Any]] = {
    Box: PythonBox,
    unsigned: int,
    np.uint64: int,
    prefetch: lambda array, index: None,
    move: _move_in_python,
}
"""What `interpret` puts in the place of each of the above."""


def is_intrinsic(value: object) -> bool:
    return isinstance(value, type(prefetch))
