"""Hands a kernel many arrays for the price of one argument.

numba checks and converts each array of each call, which would take as long as a short query's work.
"""

from typing import Generic, TypeVar

from numba import types
from numba.experimental import structref

from streamrec.engine.arrays import kernel

T = TypeVar("T")


class Box(structref.StructRefProxy, Generic[T]):  # type: ignore[misc]
    """A tuple that is converted once. It keeps its arrays alive."""

    content: T
    """Only a kernel can read it."""


class _BoxType(types.StructRef):  # type: ignore[misc]
    """A box as the compiler sees it."""


# Teach numba to pass boxes in and out of kernels, and to make them inside one.
structref.register(_BoxType)
structref.define_proxy(Box, _BoxType, ["content"])


@kernel
def boxed(content: T) -> Box[T]:
    return Box(content)
