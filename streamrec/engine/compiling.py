"""How Python functions become machine code, and how a process finds that again."""

import zlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba

F = TypeVar("F", bound=Callable[..., Any])

_MARKS = b"@kernel", b"@bare", b"@inlined", b"NamedTuple", b"numba"
QUICK_LOADING = numba.version_info.short == (0, 68) and not numba.config.DISABLE_JIT
"""It reaches into numba, so it is on only for the release that it is tested with."""


def kernel(function: F) -> F:
    """Compile on first use, keep the result on disk, and run without the GIL."""
    return _cached(function)


def bare(function: F) -> F:
    """A kernel that allocates nothing, and so need not count references, which slows each call."""
    return _cached(function, _nrt=False)


def _cached(function: F, **options: bool) -> F:
    # numba names the cache after the function, and would notice only edits to that one's own file.
    folders = {Path(__file__).parent, Path(function.__code__.co_filename).parent}
    function.__qualname__ += "_" + "".join(map(_fingerprint, sorted(folders)))
    compiled = numba.njit(cache=True, nogil=True, error_model="numpy", **options)(function)
    if QUICK_LOADING:
        _load_without_the_compiler(compiled._cache)
    return cast(F, compiled)


@cache
def _fingerprint(folder: Path) -> str:
    """Changes with any module that may be compiled into another's kernels, as after an upgrade."""
    sources = (path.read_bytes() for path in sorted(folder.glob("*.py")))
    compiled = (source for source in sources if any(mark in source for mark in _MARKS))
    return f"{zlib.crc32(b''.join(compiled)):08x}"


def inlined(function: F) -> F:
    """A part of kernels that is compiled into each, and so specialised for its constants."""
    return cast(F, numba.njit(inline="always", error_model="numpy")(function))


def _load_without_the_compiler(store: Any) -> None:
    """Before reading its cache, numba imports and registers all that it can compile.

    That is a third of a second, and machine code needs only the runtime. The exception is code
    that hashes text, which no kernel does.
    """
    from numba.core.runtime import rtsys

    def load(signature: Any, context: Any) -> Any:
        rtsys.initialize(context)
        with store._guard_against_spurious_io_errors():
            return store._load_overload(signature, context)

    def reduce(compiled: Any) -> tuple[Any, ...]:
        # Each function that was linked in has an environment, whose module is imported on loading.
        # For some of numpy's functions that brings in scipy.linalg. Empty ones are never read.
        *rest, environments = compiled._reduce()
        return *rest, tuple(each for each in environments if each.consts)

    store.load_overload, store._impl.reduce = load, reduce
