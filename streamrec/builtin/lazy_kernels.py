"""`kernels` stands for the module `signal_kernels`, which imports numba, until one is called.

An import statement in each caller would do the same, but takes a microsecond every time.
"""

from typing import TYPE_CHECKING, Any

__all__ = ["kernels"]


class _Kernels:
    def __getattr__(self, name: str) -> Any:
        from streamrec.builtin import signal_kernels

        setattr(self, name, found := getattr(signal_kernels, name))
        return found


if TYPE_CHECKING:
    from streamrec.builtin import signal_kernels as kernels
else:
    kernels = _Kernels()
