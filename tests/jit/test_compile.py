import subprocess
import sys

import pytest

from streamrec.engine import compile_kernels
from streamrec.jit import compile
from streamrec.log import decode

FRESH_PROCESS = """
import sys
from streamrec.engine import compile_kernels
from streamrec.log import decode as decoding

compile_kernels()
decoding.compile_kernels()
assert not {"numba.np.polynomial.polynomial_core", "scipy.linalg"} & sys.modules.keys()

import numba, numpy
assert numba.njit(lambda values: numpy.median(values))(numpy.arange(5.0)) == 2
"""


@pytest.mark.skipif(not compile.QUICK_LOADING, reason="this numba loads kernels its own way")
def test_cached_kernels_run_without_the_compiler_which_still_works_afterwards():
    compile_kernels()
    decode.compile_kernels()
    subprocess.run([sys.executable, "-c", FRESH_PROCESS], check=True)


def test_a_kernel_is_compiled_again_when_what_it_calls_has_changed(tmp_path):
    head = "from streamrec.jit.compile import kernel\n"
    outer = "from inner import value\n@kernel\ndef twice(): return 2 * value()\nprint(twice())"
    (tmp_path / "outer.py").write_text(head + outer)
    for value in 1, 20:
        (tmp_path / "inner.py").write_text(f"{head}@kernel\ndef value(): return {value}")
        command = [sys.executable, "-c", "import outer"]
        assert int(subprocess.check_output(command, cwd=tmp_path)) == 2 * value
