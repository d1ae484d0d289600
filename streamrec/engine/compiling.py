"""How Python functions become machine code, and how a process finds that again."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

F = TypeVar("F", bound=Callable[..., Any])

QUICK_LOADING = numba.version_info.short == (0, 68) and not numba.config.DISABLE_JIT
"""It reaches into numba, so it is on only for the release that it is tested with."""


def kernel(function: F) -> F:
    """Compile on first use, keep the result on disk, and run without the GIL.

    numba's cache notices only edits to a kernel's own file. After changing what kernels in other
    files call, delete their `__pycache__`.
    """
    return _cached(function)


def bare(function: F) -> F:
    """A kernel that allocates nothing, and so need not count references, which slows each call."""
    return _cached(function, _nrt=False)


def _cached(function: F, **options: bool) -> F:
    compiled = numba.njit(cache=True, nogil=True, error_model="numpy", **options)(function)
    if QUICK_LOADING:
        _load_without_the_compiler(compiled._cache)
    return cast(F, compiled)


def inlined(function: F) -> F:
    """A part of kernels that is compiled into each, and so specialised for its constants."""
    return cast(F, numba.njit(inline="always", error_model="numpy")(function))


def _load_without_the_compiler(cache: Any) -> None:
    """Before reading its cache, numba imports and registers all that it can compile.

    That is a third of a second, and machine code needs only the runtime. The exception is code
    that hashes text, which no kernel does.
    """
    from numba.core.runtime import rtsys

    def load(signature: Any, context: Any) -> Any:
        rtsys.initialize(context)
        with cache._guard_against_spurious_io_errors():
            return cache._load_overload(signature, context)

    def reduce(compiled: Any) -> tuple[Any, ...]:
        # Each function that was linked in has an environment, whose module is imported on loading.
        # For some of numpy's functions that brings in scipy.linalg. Empty ones are never read.
        *rest, environments = compiled._reduce()
        return *rest, tuple(each for each in environments if each.consts)

    cache.load_overload, cache._impl.reduce = load, reduce
