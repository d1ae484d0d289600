"""What most fits need: a numbering of their own, the limit on memory, and one BLAS thread."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from threading import Lock
from typing import Any

import numpy as np

from streamrec.jit.types import Ints
from streamrec.plugin.components import FitRefused, Model
from streamrec.plugin.views import Data, Totals


def rated_by_id(totals: Totals) -> Ints:
    """The numbers that have ratings, in the order of their ids rather than of their arrival."""
    by_id = np.argsort(totals.rank)
    return by_id[totals.count[by_id] > 0]


def slots_of(numbers: Ints, size: int, dtype: type[np.signedinteger[Any]] = np.int64) -> Ints:
    """For each number below `size`, where it stands in `numbers`, or -1."""
    slots = np.full(size, -1, dtype)
    slots[numbers] = np.arange(len(numbers))
    return slots


def require_memory(data: Data, model: Model, least: int, more: int = 0, remedy: str = "") -> None:
    """Refuse a fit of `least + more` bytes if that is too much. `remedy` would shrink `more`."""
    if (needed := least + more) > data.memory:
        other_way = f"{remedy}, or " if remedy and least < data.memory else ""
        raise FitRefused(
            f"{model.name} needs at least {_size(needed)} and may use {_size(data.memory)};"
            f" {other_way}raise the setting `fit_memory`"
        )


def _size(size: int) -> str:
    return f"{size / 1e6:,.1f} MB" if size >= 1e6 else f"{size:,} bytes"


_lock, _limits, _holders = Lock(), ExitStack(), 0


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """For many small matrix products, whose threads would spin waiting for a busy core.

    The limit holds for the whole process, so the last one to leave lifts it.
    """
    global _holders
    with _lock:
        if not _holders:
            _limits.enter_context(_blas("scipy.linalg" in sys.modules).limit(limits=1))
        _holders += 1
    try:
        yield
    finally:
        with _lock:
            _holders -= 1
            if not _holders:
                _limits.close()


@cache
def _blas(with_scipy: bool) -> Any:
    """The loaded libraries, which take milliseconds to find. scipy brings one of its own."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")
