"""The one rule for telling a sum from its rounding error, and division by such sums."""

import numpy as np

from streamrec.jit.types import Floats

RELATIVE_TOLERANCE = 1e-10


def denoised(difference: Floats, magnitude: Floats) -> Floats:
    """`difference`, or 0 where it is only the rounding error of terms as large as `magnitude`.

    Five ratings of 2.3 have a one-pass variance just beside zero. Pass any variance through
    this before dividing by it.
    """
    return np.where(np.abs(difference) > RELATIVE_TOLERANCE * np.abs(magnitude), difference, 0.0)


def ratio(numerator: Floats, denominator: Floats) -> Floats:
    """The quotient, and NaN (no evidence) wherever the denominator is not above 0."""
    is_sound = np.min(denominator, initial=1.0) > 0  # as it mostly is, which saves two passes
    return numerator / (denominator if is_sound else np.where(denominator > 0, denominator, np.nan))
