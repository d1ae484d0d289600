"""The kernels' disk cache, and the private parts of numba that `jit.compile` relies on."""

import subprocess
import sys
from pathlib import Path

import numpy as np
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

USUAL_WORK = """
import gc
from numba.core.registry import CPUDispatcher
from deploy import precompile
from streamrec import Recommender
from streamrec.synthetic import generate

def loaded():
    kernels = [each for each in gc.get_objects() if type(each) is CPUDispatcher]
    return {(each.__name__, str(types)) for each in kernels for types in each.signatures}

precompile.compile_kernels()
before = loaded()
precompile.ask_everything(shop := precompile.shop())
for pipeline in precompile.BUILT_IN.keys() - {"predict"}:
    shop.recommend(precompile.USERS[0], pipeline=pipeline)
shop.apply(large := generate(60_000, users=600, items=300))  # enough for every builder
for similarity in "cosine", "adjusted-cosine":
    shop.similar_many(large.items.names, similarity=similarity)
wide = Recommender()
wide.apply(sparse := generate(200_000, users=2000, items=3000))
wide.similar_many(sparse.items.names, similarity="cosine", selector="top-k:k=5")
wide.rate_many(["one", "one"], ["rare", sparse.items.names[0]], [5, 3])
wide.predict(sparse.users.names[0], "rare")
assert before and loaded() == before, loaded() - before
"""


def test_a_worker_that_is_ready_needs_no_further_kernel_for_the_built_in_pipelines():
    subprocess.run([sys.executable, "-c", USUAL_WORK], check=True, cwd=Path(__file__).parents[2])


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


def test_a_change_in_another_sub_package_reaches_through_two_calls(tmp_path):
    head = "from streamrec.jit.compile import kernel\n"
    sources = {
        "top/outer.py": "from app.middle.deep import via\n@kernel\ndef get(): return via.get()",
        "middle/deep/via.py": "from app.low.inner import value\n@kernel\ndef get(): return value()",
        "low/inner.py": "@kernel\ndef value(): return 1",
    }
    for name, source in sources.items():
        (path := tmp_path / "app" / name).parent.mkdir(parents=True)
        path.write_text(head + source)

    def result_and_cache_hits():
        script = "from app.top.outer import get; print(get(), len(get.stats.cache_hits))"
        return subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path).split()

    assert result_and_cache_hits() == [b"1", b"0"]
    assert result_and_cache_hits() == [b"1", b"1"]
    path.write_text(path.read_text().replace("return 1", "return 20"))
    assert result_and_cache_hits() == [b"20", b"0"]


def test_a_plugins_kernel_may_hash_text(tmp_path):
    """Loaded without the compiler, it would lack the hash's secret."""
    (tmp_path / "hashing.py").write_text(
        "from streamrec.jit.compile import compile_cached\n"
        "@compile_cached\ndef hashed(text): return hash(text)\n"
        "assert hashed('a') == hash('a')"
    )
    for _ in "compiled", "loaded":
        subprocess.run([sys.executable, "-c", "import hashing"], cwd=tmp_path, check=True)


def test_a_bare_kernel_is_compiled_without_reference_counting():
    def allocate(size):
        return np.empty(size)

    assert len(compile.kernel(allocate)(3)) == 3
    with pytest.raises(Exception, match="NRT"):
        compile.bare(lambda size: np.empty(size))(3)
