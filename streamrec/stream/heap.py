"""Handing freed memory back to the system."""

import ctypes
import sys


def release_free_memory() -> None:
    """glibc keeps what each thread has freed: hundreds of megabytes after a load or a snapshot."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(ctypes.c_size_t(0))
