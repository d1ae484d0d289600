"""Keeps the cost of calling kernels below that of a short query's work.

numba checks and converts each array of each call from Python, and counts references to each array
of each call between kernels. A box is converted once, and a lean kernel counts nothing.
"""

from collections.abc import Callable
from typing import Any, Generic, TypeVar, cast

import numba
from numba import types
from numba.experimental import structref

from streamrec.engine.arrays import kernel

F = TypeVar("F", bound=Callable[..., Any])
T = TypeVar("T")


def lean(function: F) -> F:
    """A kernel that neither makes nor returns an array."""
    return cast(F, numba.njit(cache=True, nogil=True, error_model="numpy", _nrt=False)(function))


class Box(structref.StructRefProxy, Generic[T]):  # type: ignore[misc]
    """Any number of arrays as one argument. It keeps them alive."""

    content: T
    """Only a kernel can read it."""


class _BoxType(types.StructRef):  # type: ignore[misc]
    pass


structref.register(_BoxType)
structref.define_proxy(Box, _BoxType, ["content"])


@kernel
def boxed(content: Any) -> Box[Any]:
    return Box(content)
