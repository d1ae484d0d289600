"""The cutoff that the setting `expire_after` implies. Events from before it are dropped."""

import math

_MIN_STEP_SECONDS, _MAX_STEP_SECONDS = 1.0, 3600.0


def step(expire_after: float) -> float:
    """How far the cutoff moves at a time: a hundredth of the period, from a second to an hour."""
    return min(max(math.floor(expire_after / 100), _MIN_STEP_SECONDS), _MAX_STEP_SECONDS)


def cutoff(expire_after: float, now: float) -> float:
    """It moves in steps, so that each partition and each process arrives at the same one."""
    return max(now - expire_after, 0.0) // step(expire_after) * step(expire_after)
