import subprocess
import sys

import pytest

from streamrec.engine import compile_kernels, compiling
from streamrec.stream import decoding

FRESH_PROCESS = """
import sys
from streamrec.engine import compile_kernels
from streamrec.stream import decoding

compile_kernels()
decoding.compile_kernels()
assert not {"numba.np.polynomial.polynomial_core", "scipy.linalg"} & sys.modules.keys()

import numba, numpy
assert numba.njit(lambda values: numpy.median(values))(numpy.arange(5.0)) == 2
"""


@pytest.mark.skipif(not compiling.QUICK_LOADING, reason="this numba loads kernels its own way")
def test_cached_kernels_run_without_the_compiler_which_still_works_afterwards():
    compile_kernels()
    decoding.compile_kernels()
    subprocess.run([sys.executable, "-c", FRESH_PROCESS], check=True)
