"""Calls into plugins' code, so that a fault there fails one query and names its cause."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from streamrec.deadlines import check_deadline
from streamrec.errors import PluginError, StreamrecError
from streamrec.jit.arrays import as_plain
from streamrec.jit.types import Array
from streamrec.plugin import Floats, Mask
from streamrec.plugin.components import Component
from streamrec.plugin.registry import one_line

T = TypeVar("T")


def guarded(owner: object, function: Callable[..., T], *arguments: Any) -> T:
    """Call a component's method or a feature. NaN means no evidence, so numpy stays quiet.

    Components are called a block at a time, so this is also where most work keeps its deadline.
    """
    check_deadline()
    try:
        with np.errstate(all="ignore"):
            return function(*arguments)
    except StreamrecError:
        raise
    except (Exception, SystemExit) as error:
        raise PluginError(f"{describe(owner)} failed: {one_line(error)}") from error


def describe(owner: object) -> str:
    if isinstance(owner, Component):
        return f"{owner.kind} {owner.name!r}"
    return f"feature {getattr(owner, '__name__', type(owner).__name__)!r}"


def checked_values(owner: object, result: object, size: int) -> Floats:
    """`result` as `size` floats, none of them infinite."""
    values = as_plain(_checked(owner, result, size, "fiub", "numbers"), np.float64)
    if np.isinf(values).any():
        raise PluginError(f"{describe(owner)} returned an infinite value; NaN means no evidence")
    return values


def checked_mask(owner: object, result: object, size: int) -> Mask:
    return _checked(owner, result, size, "b", "booleans")


def _checked(owner: object, result: object, size: int, kinds: str, wanted: str) -> Array:
    if isinstance(result, np.ndarray):
        if result.shape == (size,) and result.dtype.kind in kinds:
            return result
        got = f"an array of {result.dtype} with shape {result.shape}"
    else:
        got = f"a {type(result).__name__}"
    raise PluginError(f"{describe(owner)} returned {got}, not an array of {size} {wanted}")
