"""The records that the horting model and its kernels pass to each other."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamrec.plugin import Floats, Ints

EDGE = np.dtype([("user", "i4"), ("error", "f4"), ("sign", "i2"), ("shift", "i2")], align=True)
"""A predictor, whose rating x stands for sign · x + shift, with this mean error."""
Edges = NDArray[np.void]
FADING = 0.1
"""Against the damping, a path weighs this much less for each further step, as errors add up."""


class Criteria(NamedTuple):
    """The options, with ratings counted in the grid's steps."""

    common: int
    share: float
    min_overlap: int
    tolerance: float
    steps: int


class Reached(NamedTuple):
    """By user: the shortest path there of the least summed error, and its transforms composed."""

    depth: Ints
    via: Ints
    sign: Ints
    shift: Ints
    error: Floats
