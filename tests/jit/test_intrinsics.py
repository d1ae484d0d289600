"""The intrinsics, which generate LLVM code through `numba.core.cgutils`."""

import numba
import numpy as np
import pytest

from streamrec.jit.intrinsics import Box, move, prefetch


@numba.njit
def shift(values, start, to, size):
    prefetch(values, 1 << 40)
    move(values, start, values, to, size)


@pytest.mark.parametrize("dtype", [np.uint16, np.float64])
@pytest.mark.parametrize(("start", "to"), [(0, 3), (3, 0)])
def test_overlapping_ranges_move_and_a_prefetch_out_of_bounds_is_harmless(dtype, start, to):
    values, expected = np.arange(100, dtype=dtype), np.arange(100, dtype=dtype)
    expected[to : to + 90] = values[start : start + 90]
    shift(values, start, to, 90)
    assert values.tolist() == expected.tolist()


def test_a_box_shares_its_arrays_with_the_kernel():
    box = numba.njit(lambda content: Box(content))((values := np.zeros(3), 2.0))
    values[1] = 4
    assert numba.njit(lambda box: box.content[0].sum() * box.content[1])(box) == 8
