"""Kernels run as plain Python on tiny data until they are compiled, with the same results."""

import os
import subprocess
import sys

import numpy as np
import pytest

from streamrec.jit import interpret
from streamrec.jit.compile import kernel

FIRST_TRY = """
import random
from streamrec import Recommender

rng, r = random.Random(0), Recommender()
for step in range(60):
    user, item, time = f"u{rng.randrange(6)}", f"i{rng.randrange(9)}", rng.randrange(1000)
    if step % 7 == 0:
        r.unrate(user, item, time)
    elif step % 3 == 0:
        r.track(user, item, rng.choice(["view", "purchase"]), time)
    else:
        r.rate(user, item, rng.randint(1, 5), time)
    if step >= 54:
        print(r.recommend(user, explain=True), r.recommend(user, diversity=0.5), r.trending())
        print(r.predict(user, item), r.similar(item), r.history(user))
"""
COMPILED = "from streamrec.jit.interpret import stop_interpreting; stop_interpreting()"
WITH_TIME_TO_SPARE = "from streamrec.jit import interpret; interpret._seconds_left = 1e9"
MORE_THAN_TINY = """
import numpy as np
from streamrec.jit.arrays import ranges
print(ranges(np.arange(100_000), np.ones(100_000, np.int64))[1].sum())
"""


def run(script, **variables):
    environment = os.environ | {name: str(value) for name, value in variables.items()}
    command = [sys.executable, "-c", script]
    return subprocess.run(command, env=environment, capture_output=True, text=True, check=True)


def test_a_first_try_compiles_nothing_and_gives_the_compiled_answers(tmp_path):
    first = run(WITH_TIME_TO_SPARE + FIRST_TRY, NUMBA_CACHE_DIR=tmp_path)
    assert (first.stderr, list(tmp_path.rglob("*.nbi"))) == ("", [])
    assert first.stdout == run(COMPILED + FIRST_TRY).stdout


def test_larger_data_is_compiled_which_is_announced_only_the_first_time(tmp_path):
    first, second = (run(MORE_THAN_TINY, NUMBA_CACHE_DIR=tmp_path) for _ in range(2))
    assert first.stdout == second.stdout == f"{sum(range(100_000))}\n"
    assert "compiling" in first.stderr
    assert second.stderr == ""


def test_kernels_run_with_nowhere_to_cache_them():
    # Of numba's ways to find a cache folder, this leaves one that never applies to a source file.
    done = run(MORE_THAN_TINY, NUMBA_CACHE_LOCATOR_CLASSES="IPythonCacheLocator")
    assert done.stdout == f"{sum(range(100_000))}\n"


@kernel
def small_integers(values):
    total = values[0]
    total += values[1]
    return total, values[0] * values[1], (values[0] > 0) + (values[1] > 0)


@pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.int32])
def test_arithmetic_is_as_wide_as_in_machine_code(dtype):
    top = int(np.iinfo(dtype).max)
    values = np.array([top, top], dtype)
    assert interpret._run(small_integers, values) == (2 * top, top * top, 2)
    assert small_integers(values) == (2 * top, top * top, 2)
