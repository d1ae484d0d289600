"""Kernels work where numba has no folder to cache them in."""

import tempfile

import numba
import pytest

from streamrec.jit.compile import kernel


def double(number):
    return 2 * number


@pytest.mark.skipif(numba.config.DISABLE_JIT, reason="nothing is compiled")
def test_a_kernel_works_without_a_writable_folder(monkeypatch):
    def refuse(*args, **kwargs):
        raise PermissionError("read-only file system")

    # This is how numba probes a folder. Permissions would not stop a test that runs as root.
    monkeypatch.setattr(tempfile, "TemporaryFile", refuse)
    with pytest.raises(RuntimeError, match="no locator available"):
        numba.njit(cache=True)(double)
    assert kernel(double)(21) == 42
