"""Hands a kernel many arrays for the price of one argument.

numba checks and converts each array of each call, which would take as long as a short query's work.
"""

from typing import Any, Generic, TypeVar

from numba import types
from numba.experimental import structref

from streamrec.engine.arrays import kernel

T = TypeVar("T")


class Box(structref.StructRefProxy, Generic[T]):  # type: ignore[misc]
    """A tuple that is converted once. It keeps its arrays alive."""

    content: T
    """Only a kernel can read it."""


class _BoxType(types.StructRef):  # type: ignore[misc]
    pass


structref.register(_BoxType)
structref.define_proxy(Box, _BoxType, ["content"])


@kernel
def boxed(content: Any) -> Box[Any]:
    return Box(content)
