"""Runs a query's compiled `filter` and `boost` on items. `conditions.py` writes the programs.

A program tests one item at a time, so the fused kernel tests only the few that might enter a list.
It is an array of floats. It begins with a header:

    the filter's first test, the greatest boost, the number of boosts,
    and for each boost its first test and its factor.

A test is six numbers: its kind, a column, two arguments, and the place of the next test if it holds
and if it does not. `PASS` and `FAIL` in place of a next test end the run.
"""

from typing import NamedTuple

import numpy as np

from streamrec.engine.ratings.columns import CODE
from streamrec.jit.compile import bare, inlined, kernel
from streamrec.jit.intrinsics import unsigned
from streamrec.jit.topk import round_one
from streamrec.plugin import Floats, Ints, Mask

FILTER, GREATEST_BOOST, BOOSTS, HEADER = range(4)
PASS, FAIL = -1, -2

BETWEEN = 0
"""Some value of the cell lies between the arguments, or at one of them."""
AMONG = 1
"""Some value is among the sorted ones that the program holds between these two places."""
EQUAL, LESS, AT_MOST = 2, 3, 4
"""Some value compares so with one of another column, which is the first argument."""


class Conditions(NamedTuple):
    """A program, and the arrays of `Columns` that it reads."""

    program: Floats
    """Empty if there is neither a filter nor a boost."""
    cells: Floats
    lists: Floats


NO_CONDITIONS = Conditions(np.empty(0), np.empty((0, 0)), np.empty(0))


@inlined
def _cell(cells: Floats, column: float, item: int) -> float:
    return cells[unsigned(column), unsigned(item)] if item < cells.shape[1] else np.nan


@inlined
def _span(lists: Floats, cell: float) -> tuple[int, int]:
    """Where the values of a cell that holds several are."""
    at = int(-cell / CODE)
    return at + 1, at + 1 + int(lists[at])


@inlined
def _compares(kind: float, value: float, other: float) -> bool:
    if kind == EQUAL:
        return value == other
    return other < CODE and (value < other if kind == LESS else value <= other)


@bare
def _value_holds(conditions: Conditions, at: int, item: int, value: float) -> bool:
    program, cells, lists = conditions
    kind, first, second = program[at], program[at + 2], program[at + 3]
    if kind == BETWEEN:
        return bool(first <= value <= second)
    if kind == AMONG:
        low, high = int(first), int(second)
        while low < high:
            middle = (low + high) // 2
            if program[middle] == value:
                return True
            low, high = (middle + 1, high) if program[middle] < value else (low, middle)
        return False
    other = _cell(cells, first, item)
    if not other <= -CODE:
        return _compares(kind, value, other)
    start, stop = _span(lists, other)
    found = False
    for p in range(start, stop):
        found = found or _compares(kind, value, lists[p])
    return found


@inlined
def _run(conditions: Conditions, at: int, item: int) -> bool:
    program, cells, lists = conditions
    while at >= 0:
        cell = _cell(cells, program[unsigned(at + 1)], item)
        if cell <= -CODE:
            (start, stop), holds = _span(lists, cell), False
            for p in range(start, stop):
                holds = holds or _value_holds(conditions, at, item, lists[p])
        elif program[unsigned(at)] == BETWEEN:  # the usual test, without a call
            holds = (program[unsigned(at + 2)] <= cell) & (cell <= program[unsigned(at + 3)])
        else:
            holds = _value_holds(conditions, at, item, cell)
        at = int(program[unsigned(at + 4 if holds else at + 5)])
    return at == PASS


@inlined
def passes(conditions: Conditions, item: int) -> bool:
    return _run(conditions, int(conditions.program[FILTER]), item)


@bare
def boost_of(conditions: Conditions, item: int) -> float:
    """The product of the boosts that the item passes."""
    program, factor = conditions.program, 1.0
    for at in range(HEADER, HEADER + 2 * int(program[BOOSTS]), 2):
        if _run(conditions, int(program[at]), item):
            factor *= program[at + 1]
    return factor


@bare
def scaled(score: float, factor: float) -> float:
    """A score below 0 is divided, so that a factor above 1 always raises."""
    return score * factor if score > 0 else score / factor


@inlined
def listed_score(conditions: Conditions, item: int, score: float) -> float:
    """The item's boosted score, or NaN if it fails the filter.

    It is inlined because under a narrow filter most items fail, sooner than a call would return.
    """
    if not passes(conditions, item):
        return np.nan
    return round_one(scaled(score, boost_of(conditions, item)))


@kernel
def passing(conditions: Conditions, items: Ints) -> Mask:
    mask = np.empty(len(items), np.bool_)
    for k in range(len(items)):
        mask[k] = passes(conditions, items[k])
    return mask


@kernel
def boosts_of(conditions: Conditions, items: Ints) -> Floats:
    factors = np.empty(len(items))
    for k in range(len(items)):
        factors[k] = boost_of(conditions, items[k])
    return factors


@kernel
def boosted(scores: Floats, factors: Floats) -> Floats:
    result = scores.copy()
    for k in range(len(scores)):
        if factors[k] != 1:
            result[k] = round_one(scaled(scores[k], factors[k]))
    return result
