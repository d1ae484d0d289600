"""Compiles a query's `filter` and `boost`, with its `vars` and its user, to a `program`.

Every operand is a set of values, as an attribute may be a list. A comparison holds if it holds for
some value on each side; `!=` and `not in` hold if both sides are there and share no value.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np

from streamrec import expressions
from streamrec.catalog import LEVEL_SEPARATOR, Record
from streamrec.engine.query.program import (
    AMONG,
    AT_MOST,
    BETWEEN,
    EQUAL,
    FAIL,
    HEADER,
    LESS,
    PASS,
    Conditions,
)
from streamrec.engine.ratings.columns import (
    CODE,
    MAX_COLUMNS,
    WITHIN,
    Columns,
    Value,
    typed,
    typed_values,
)
from streamrec.errors import QueryError, unknown
from streamrec.expressions import Comparison, Condition, Constant, ListOf, Name, Operand, Truth

MAX_COMPARISONS = 200
MAX_VALUES = 10_000
_REMEMBERED = 256
_LARGEST = math.nextafter(CODE, 0)
_MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<="}


class _Column(NamedTuple):
    """An attribute of the items."""

    slot: int
    name: str
    at: int


class _Known(NamedTuple):
    """An operand that is the same for all items."""

    values: Sequence[Value] | None
    """None for null, and for an attribute that the user lacks."""
    source: str
    """`constant`, `variable` or `user`."""
    is_list: bool
    at: int

    @property
    def is_null(self) -> bool:
        return self.values is None and self.source != "user"


_Side = _Column | _Known


def compiled(
    columns: Columns,
    filter: str | None,
    boost: Mapping[str, float],
    variables: Mapping[str, Any],
    user: Record | None,
) -> Conditions:
    """`user` is the record that `user.NAME` reads."""
    of_user = user and (user.categories, *user.attributes.items())
    key = filter, tuple(boost.items()), tuple(variables.items()), of_user
    conditions: Conditions | None = columns.compiled.get(key)
    if conditions is None:
        columns.trim()
        program = _Compiler(columns, variables, user).program(filter, boost)
        conditions = Conditions(np.array(program, np.float64), columns.cells, columns.lists)
        if len(columns.compiled) >= _REMEMBERED:
            del columns.compiled[next(iter(columns.compiled))]
        columns.compiled[key] = conditions
    return conditions


def unknown_attribute(name: str, columns: Columns, *more: str) -> str:
    names = [*more, *(name for name, _ in columns.names.most_common(1000))]
    return unknown("attribute", name[:100], names)[:300]


class _Compiler:
    """Each method is told where to go on if its condition holds and if not, and returns its start.

    So a condition is written from its end, and one that is settled for all items takes no room.
    """

    def __init__(self, columns: Columns, variables: Mapping[str, Any], user: Record | None) -> None:
        self._columns, self._variables, self._user = columns, variables, user
        self._code: list[float] = []
        self._slots: set[int] = set()
        self._text, self._comparisons, self._values = "", 0, 0

    def program(self, filter: str | None, boost: Mapping[str, float]) -> list[float]:
        self._code += [0.0] * (HEADER + 2 * len(boost))
        greatest = math.prod([factor for factor in boost.values() if factor > 1])
        header = [self._expression("filter", filter) if filter else PASS, greatest, len(boost)]
        for text in sorted(boost):  # a product's last digit depends on the order
            header += self._expression("boost", text), boost[text]
        self._code[: len(header)] = header
        return self._code

    def _expression(self, option: str, text: str) -> int:
        self._text = text
        try:
            return self._condition(expressions.parse(text).condition, PASS, FAIL)
        except QueryError as error:
            raise QueryError(f"invalid {option}: {error}") from None

    def _condition(self, node: Condition, yes: int, no: int) -> int:
        if isinstance(node, Comparison):
            return self._comparison(node, yes, no)
        if isinstance(node, Truth):
            side, zero = self._side(node.operand), _Known([0.0], "constant", False, node.operand.at)
            return self._order(">", side, zero, yes, no, "a name by itself")
        if node.operator == "not":
            return self._condition(node.parts[0], no, yes)
        for part in reversed(node.parts):
            start = self._condition(part, yes, no)
            yes, no = (start, no) if node.operator == "and" else (yes, start)
        return start

    def _comparison(self, node: Comparison, yes: int, no: int) -> int:
        operator, left, right = node.operator, self._side(node.left), self._side(node.right)
        self._comparisons += 1
        if self._comparisons > MAX_COMPARISONS:
            self._fail(left, f"a query may hold at most {MAX_COMPARISONS} comparisons")
        for side in (left, right) if not operator.endswith("in") else ():
            if isinstance(side, _Known) and side.is_list:
                self._fail(side, f"`{operator}` takes one value; write `in` before a list")
        if isinstance(left, _Known) and (isinstance(right, _Column) or left.is_null):
            operator, left, right = _MIRRORED.get(operator, operator), right, left
        if operator in _MIRRORED:
            return self._order(operator, left, right, yes, no, f"`{node.operator}`")
        is_negated = operator in ("!=", "not in")
        if isinstance(right, _Known) and right.is_null:
            return self._present(left, *((yes, no) if is_negated else (no, yes)))
        if not is_negated:
            return self._shares(left, right, yes, no)
        start = self._shares(left, right, no, yes)
        for side in left, right:
            # An item without categories is in none, which is not the same as lacking them.
            if not (isinstance(side, _Column) and side.name == "categories"):
                start = self._present(side, start, no)
        return start

    def _present(self, side: _Side, yes: int, no: int) -> int:
        if isinstance(side, _Known):
            return no if side.values is None else yes
        return self._test(BETWEEN, side, -math.inf, math.inf, yes, no)

    def _shares(self, left: _Side, right: _Side, yes: int, no: int) -> int:
        if isinstance(right, _Column):
            return self._test(EQUAL, left, right.slot, 0, yes, no)
        values = right.values or ()
        if isinstance(left, _Known):
            return no if set(values).isdisjoint(left.values or ()) else yes
        if left.name == "categories":
            values = list(map(_as_category, values))
        elif right.source == "constant" and values:
            # What a visitor typed may be of any type, and then simply matches nothing.
            kinds = set(map(type, values))
            if not any(self._columns.holds(left.slot, kind) for kind in kinds):
                holds, given = ("numbers", "text") if str in kinds else ("text", "a number")
                self._fail(right, f"{left.name!r} holds {holds}, and this is {given}")
        codes = sorted({code for code in map(self._columns.code, values) if code is not None})
        if len(codes) <= 1:
            return self._test(BETWEEN, left, codes[0], codes[0], yes, no) if codes else no
        self._code += codes
        return self._test(AMONG, left, len(self._code) - len(codes), len(self._code), yes, no)

    def _order(self, operator: str, left: _Side, right: _Side, yes: int, no: int, what: str) -> int:
        mine, theirs = self._numbers(left, what), self._numbers(right, what)
        if isinstance(right, _Column):
            assert isinstance(left, _Column)
            low, high = (left, right) if operator[0] == "<" else (right, left)
            return self._test(AT_MOST if "=" in operator else LESS, low, high.slot, 0, yes, no)
        if not theirs:
            return no
        bound, inwards = (max(theirs), -CODE) if operator[0] == "<" else (min(theirs), CODE)
        bound = bound if "=" in operator else math.nextafter(bound, inwards)
        least, most = (-_LARGEST, bound) if operator[0] == "<" else (bound, _LARGEST)
        if isinstance(left, _Known):
            return yes if any(least <= number <= most for number in mine) else no
        return self._test(BETWEEN, left, least, most, yes, no)

    def _numbers(self, side: _Side, what: str) -> list[float]:
        """A known side's numbers. It is an error if the side cannot be a number."""
        needs = f"{what} needs a number, a date, true or false"
        if isinstance(side, _Column):
            if not self._columns.holds(side.slot, float):
                self._fail(side, f"{needs}, and {side.name!r} holds text")
            return []
        numbers = [value for value in side.values or () if not isinstance(value, str)]
        if side.values and not numbers and side.source != "user":
            self._fail(side, f"{needs}, not {str(side.values[0])[:40]!r}")
        if side.is_null and side.source == "constant":
            self._fail(side, f"{needs}, not null")
        return numbers

    def _test(self, kind: int, side: _Side, first: float, second: float, yes: int, no: int) -> int:
        assert isinstance(side, _Column)
        self._code += kind, side.slot, first, second, yes, no
        return len(self._code) - 6

    def _side(self, operand: Operand) -> _Side:
        if isinstance(operand, Constant):
            values = None if operand.value is None else [typed(operand.value)]
            # A quoted number suits a column of numbers and one of text, as a variable does.
            is_either = isinstance(operand.value, str) and values != [operand.value.strip()]
            return _Known(values, "variable" if is_either else "constant", False, operand.at)
        if isinstance(operand, ListOf):
            return self._list(operand)
        name, of, at = operand
        if of == "user":
            return _Known(self._of_user(name), "user", False, at)
        if of is None and name in self._variables:
            return self._variable(operand)
        if name != "categories" and name not in self._columns.names:
            cause = unknown_attribute(name, self._columns, "categories", *self._variables)
            self._fail(operand, cause if of else f"{cause} (text needs quotes, a variable vars)")
        self._slots.add(slot := self._columns.slot(WITHIN if name == "categories" else name))
        if len(self._slots) > MAX_COLUMNS:
            self._fail(operand, f"a query may name at most {MAX_COLUMNS} attributes")
        return _Column(slot, name, at)

    def _variable(self, operand: Name) -> _Known:
        name, given = operand.name, self._variables[operand.name]
        # Or whoever sends `vars` could switch off a pipeline's `stock > 0`.
        if name in self._columns.names or name == "categories":
            self._fail(operand, f"{name!r} is an attribute; give the variable another name")
        if not isinstance(given, tuple):
            return _Known(None if given is None else [typed(given)], "variable", False, operand.at)
        self._values += len(given)
        if self._values > MAX_VALUES:
            self._fail(operand, f"a query's lists may hold at most {MAX_VALUES} values in all")
        return _Known(list(map(typed, given)), "variable", True, operand.at)

    def _list(self, operand: ListOf) -> _Known:
        values, source = list[Value](), "constant"
        for member in map(self._side, operand.members):
            if isinstance(member, _Column):
                self._fail(member, "a list cannot hold an attribute; join comparisons with `or`")
            if member.is_null and member.source == "constant":
                self._fail(member, "a list cannot hold null; add `or NAME == null`")
            values += member.values or ()
            source = source if member.source == "constant" else "variable"
        return _Known(values, source, True, operand.at)

    def _of_user(self, name: str) -> list[Value] | None:
        user = self._user or Record()
        if name == "categories":
            return list(map(typed, user.categories)) or None
        return typed_values(user.attributes[name]) if name in user.attributes else None

    def _fail(self, place: _Side | Name, cause: str) -> NoReturn:
        raise expressions.error_at(self._text, place.at, cause)


def _as_category(value: Value) -> Value:
    """A path in the spelling that records have."""
    if not isinstance(value, str):
        return value
    return f" {LEVEL_SEPARATOR} ".join(map(str.strip, value.split(LEVEL_SEPARATOR)))
