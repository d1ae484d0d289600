"""The decorators that turn the engine's functions into numba kernels, and their disk cache.

Use `kernel` by default, `bare` for a hot function that allocates no array, and `inlined` for a part
that should be specialised in each caller. Import other kernels with `from module import name` at
the top of the file: that is how the cache learns what a kernel depends on.
"""

import re
import sys
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.extending import is_jitted

from streamrec.jit.interpret import interpret_tiny_calls

F = TypeVar("F", bound=Callable[..., Any])

_KERNEL_CODE = re.compile("@kernel|@bare|@inlined|NamedTuple|numba")
_IMPORT = re.compile(r"^from ([\w.]+) import (\([^)]*\)|.*)", re.MULTILINE)
_LIBRARIES = {"llvmlite", "numba", "numpy", "scipy", *sys.stdlib_module_names}
QUICK_LOADING = numba.version_info.short == (0, 68)
"""It reaches into numba, so it is on only for the release that it is tested with."""


def kernel(function: F) -> F:
    """Compile on first use, keep the result on disk, and run without the GIL."""
    return compile_cached(function)


def bare(function: F) -> F:
    """A kernel that allocates nothing, and so need not count references, which slows each call."""
    return compile_cached(function, _nrt=False)


def inlined(function: F) -> F:
    """A part of kernels that is compiled into each, and so specialised for its constants."""
    return cast(F, numba.njit(inline="always", error_model="numpy")(function))


def compile_cached(function: F, **options: Any) -> F:
    """`numba.njit` with a disk cache that also notices edits to the kernels that it calls."""
    # numba names the cache after the function, and would notice only edits to that one's own file.
    function.__qualname__ += f"_{_fingerprint(function.__module__):08x}"
    compiled = numba.njit(nogil=True, error_model="numpy", **options)(function)
    # With no folder to write to, as in a read-only install without a home, each run compiles anew.
    with suppress(RuntimeError, AttributeError):  # the latter under NUMBA_DISABLE_JIT
        compiled.enable_caching()
    # Both tricks are tested on our own kernels only, and a plugin's may do anything.
    if is_jitted(compiled) and function.__module__.startswith("streamrec."):
        interpret_tiny_calls(compiled)
        if QUICK_LOADING and compiled.stats.cache_path:
            _load_without_the_compiler(compiled._cache)
    return cast(F, compiled)


@cache
def _fingerprint(module: str) -> int:
    """Changes with any source that may be compiled into this module's kernels."""
    reached, waiting = {module}, [module]
    while waiting:
        new = _imported_kernel_modules(waiting.pop()) - reached
        reached |= new
        waiting += new
    return zlib.crc32("".join(map(_source, sorted(reached))).encode())


@cache
def _imported_kernel_modules(module: str) -> set[str]:
    """Those that hold kernels or their types, among the modules imported at this one's top."""
    names = set()
    for package, members in _IMPORT.findall(_source(module)):
        names |= {package, *(f"{package}.{member}" for member in re.findall(r"\w+", members))}
    # numba itself tells caches apart by its version.
    ours = (name for name in names if name.partition(".")[0] not in _LIBRARIES)
    return {name for name in ours if _KERNEL_CODE.search(_source(name))}


@cache
def _source(module: str) -> str:
    file = getattr(sys.modules.get(module), "__file__", None) or ""
    return Path(file).read_text(encoding="utf-8") if file.endswith(".py") else ""


def _load_without_the_compiler(store: Any) -> None:
    """Before reading its cache, numba imports and registers all that it can compile.

    That is a third of a second, and machine code needs only the runtime. The exception is code
    that hashes text, which none of the core's kernels does. A plugin's may, so those load as usual.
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
