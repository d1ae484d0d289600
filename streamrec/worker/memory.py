"""How a worker process frees memory.

glibc would hold on to hundreds of megabytes after a large load. So the process shares one heap from
its start, and trims it after loading and after a snapshot.
"""

import ctypes
import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager

_M_ARENA_MAX = -8
_OBJECTS_PER_COLLECTION = 20_000


def share_one_heap() -> None:
    """Call it before threads start, which would each get a heap and keep freed arrays there."""
    _call("mallopt", _M_ARENA_MAX, 1)


@contextmanager
def short_collections() -> Iterator[None]:
    """Each garbage collection stops all threads, so keep them small, and spare them the imports."""
    previous = gc.get_threshold()
    gc.freeze()
    gc.set_threshold(_OBJECTS_PER_COLLECTION)
    try:
        yield
    finally:
        gc.set_threshold(*previous)
        gc.unfreeze()


def release_free_memory() -> None:
    _call("malloc_trim", ctypes.c_size_t(0))


def _call(name: str, *arguments: object) -> None:
    if sys.platform == "linux" and (function := getattr(ctypes.CDLL(None), name, None)):
        function(*arguments)
