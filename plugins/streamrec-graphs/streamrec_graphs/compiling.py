"""How the loops are compiled. This module loads numba, so it is imported on first use."""

from collections.abc import Callable
from typing import Any, TypeVar

import numba
from numba.extending import intrinsic

F = TypeVar("F", bound=Callable[..., Any])
kernel: Callable[[F], F] = numba.njit(cache=True, nogil=True, error_model="numpy")
unsigned: Callable[[Any], int] = numba.uint64
"""As an index, this spares a hot loop the test for negative ones."""


def _popcount(typing: Any, word: Any) -> Any:
    return numba.int64(word), lambda context, builder, types, given: builder.ctpop(given[0])


popcount: Callable[[Any], int] = intrinsic(_popcount)
