"""Keeps glibc from holding on to freed memory: hundreds of megabytes after a large load.

A worker process shares one heap from its start, and trims it after loading and after a snapshot.
"""

import ctypes
import sys

_M_ARENA_MAX = -8


def share_one_heap() -> None:
    """Call it before threads start, which would each get a heap and keep freed arrays there."""
    _call("mallopt", _M_ARENA_MAX, 1)


def release_free_memory() -> None:
    _call("malloc_trim", ctypes.c_size_t(0))


def _call(name: str, *arguments: object) -> None:
    if sys.platform == "linux" and (function := getattr(ctypes.CDLL(None), name, None)):
        function(*arguments)
