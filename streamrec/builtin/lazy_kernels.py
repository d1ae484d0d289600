"""Imports the signals' kernels, and with them numba, only when one is first called."""

from functools import cache
from typing import Any


@cache
def kernels() -> Any:
    """The module `signal_kernels`. An import statement in each caller would take a microsecond."""
    from streamrec.builtin import signal_kernels

    return signal_kernels
