"""The engine's exact sums, against Python's."""

import math

import numpy as np

from streamrec.jit.arrays import LANES, exact_sums, offsets_of


def test_short_and_long_ranges_sum_as_fsum_does():
    sizes = np.array([0, 1, 4 * LANES - 1, 4 * LANES, 4 * LANES + 1, 9000])
    offsets, rng = offsets_of(sizes), np.random.default_rng(0)
    values = rng.choice([0.1, 2.3, 4.7, 1e9, -1e9], offsets[-1])
    sums, counts = exact_sums(values, np.empty(0, np.bool_), offsets[:-1], sizes)
    assert sums.tolist() == [math.fsum(part) for part in np.split(values, offsets[1:-1])]
    assert counts.tolist() == sizes.tolist()
