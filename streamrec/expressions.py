"""Parses the expressions of `filter` and `boost` into a small tree of comparisons.

Python's `ast` reads the text, and only the forms listed here are accepted. Nothing is evaluated as
code. `engine/query/conditions.py` gives the names their meaning and compiles the tree.
"""

from __future__ import annotations

import ast
import math
import re
from functools import lru_cache
from itertools import pairwise
from typing import Literal, NamedTuple, NoReturn

from streamrec.errors import QueryError

MAX_LENGTH = 2000
MAX_DEPTH = 20

_OPERATORS = {
    ast.Eq: "==",
    ast.NotEq: "!=",
    ast.Lt: "<",
    ast.LtE: "<=",
    ast.Gt: ">",
    ast.GtE: ">=",
    ast.In: "in",
    ast.NotIn: "not in",
}
_WORDS = {"true": True, "false": False, "null": None}
_QUOTED = re.compile(r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'""")
_ESCAPE = re.compile(r"""\\([\\'"]|u[0-9a-fA-F]{4})?""")
_ALLOWED = (
    "use names, numbers, quoted text, lists, == != < <= > >=, in, not in, and, or, not and brackets"
)


class Name(NamedTuple):
    """`price`, `item["unit price"]` or `user.country`. Without `of` it may also be a variable."""

    name: str
    of: Literal["item", "user"] | None
    at: int
    """Where it begins in the text, from 0."""


class Constant(NamedTuple):
    value: str | int | float | bool | None
    at: int


class ListOf(NamedTuple):
    members: tuple[Name | Constant, ...]
    at: int


Operand = Name | Constant | ListOf


class Comparison(NamedTuple):
    operator: str
    left: Operand
    right: Operand


class Truth(NamedTuple):
    """A name or a constant by itself, such as `on_sale`."""

    operand: Operand


class Logic(NamedTuple):
    operator: Literal["and", "or", "not"]
    parts: tuple[Condition, ...]


Condition = Comparison | Truth | Logic


class Expression(NamedTuple):
    text: str
    condition: Condition
    reads_user: bool


def error_at(text: str, at: int, cause: str) -> QueryError:
    """An error that points at a place in the expression."""
    place = repr(text[at : at + 30]) if text[at:].strip() else "the end"
    return QueryError(f"at character {at + 1} ({place}): {cause}")


@lru_cache(maxsize=1024)
def parse(text: str) -> Expression:
    if len(text) > MAX_LENGTH:
        raise QueryError(
            f"an expression holds at most {MAX_LENGTH} characters, not {len(text)}; "
            "give long lists as vars"
        )
    parser = _Parser(text)
    return Expression(text, parser.whole(), parser.reads_user)


class _Parser:
    def __init__(self, text: str) -> None:
        self._text, self.reads_user = text, False
        # An expression may be indented and span lines, as it does in a TOML file.
        self._line = re.sub(r"[\n\r\t\f]", " ", text).lstrip()
        self._indent = len(text) - len(self._line)

    def whole(self) -> Condition:
        self._check_characters()
        try:
            tree = ast.parse(self._line, mode="eval")
        except SyntaxError as error:
            at = error.offset - 1 if error.offset else len(self._line)
            if "too many nested" in error.msg:
                self._fail_at(at, f"it is nested more than {MAX_DEPTH} deep")
            hint = "write == to compare" if self._line[at : at + 1] == "=" else _ALLOWED
            self._fail_at(at, f"this cannot be read; {hint}")
        except (RecursionError, MemoryError):
            self._fail_at(0, f"it is nested more than {MAX_DEPTH} deep")
        return self._condition(tree.body, 0)

    def _check_characters(self) -> None:
        """Refuse what Python would skip in silence, warn of, or fail on without saying where."""
        if found := re.search("[\0\ud800-\udfff]", self._line):
            self._fail_at(found.start(), "this is not valid text")
        for escape in _ESCAPE.finditer(self._line):
            if not escape[1]:
                self._fail_at(escape.start(), "write a backslash as \\\\")
        unquoted = _QUOTED.sub(lambda quoted: " " * len(quoted[0]), self._line)
        if found := re.search(r"#|(?<![\w.])[\d.]+(?!e[\d+-]|E[\d+-])[A-Za-z]", unquoted):
            self._fail_at(found.start(), "this cannot be read; put text in quotes")

    def _condition(self, node: ast.expr, depth: int) -> Condition:
        if depth > MAX_DEPTH:
            self._fail(node, f"it is nested more than {MAX_DEPTH} deep")
        match node:
            case ast.BoolOp(op, values):
                parts = tuple(self._condition(value, depth + 1) for value in values)
                return Logic("and" if isinstance(op, ast.And) else "or", parts)
            case ast.UnaryOp(ast.Not(), operand):
                return Logic("not", (self._condition(operand, depth + 1),))
            case ast.Compare(left, operators, others):
                sides = pairwise([left, *others])
                return Logic("and", tuple(map(self._comparison, operators, sides)))
        return Truth(self._single(node))

    def _comparison(self, operator: ast.cmpop, sides: tuple[ast.expr, ast.expr]) -> Comparison:
        if type(operator) not in _OPERATORS:
            self._fail(sides[0], "write == or != in place of `is`")
        symbol, (left, right) = _OPERATORS[type(operator)], map(self._operand, sides)
        if symbol.endswith("in") and isinstance(right, Constant):
            self._fail(sides[1], f"`{symbol}` needs a list, an attribute or a variable here")
        return Comparison(symbol, left, right)

    def _operand(self, node: ast.expr) -> Operand:
        if isinstance(node, ast.List | ast.Tuple):
            return ListOf(tuple(map(self._single, node.elts)), self._start(node))
        return self._single(node)

    def _single(self, node: ast.expr) -> Name | Constant:
        at = self._start(node)
        match node:
            case ast.Name(name):
                return Constant(_WORDS[name], at) if name in _WORDS else Name(name, None, at)
            case ast.Attribute(ast.Name("item" | "user" as of), name) | ast.Subscript(
                ast.Name("item" | "user" as of), ast.Constant(str(name))
            ):
                self.reads_user |= of == "user"
                return Name(name, "user" if of == "user" else "item", at)
            case ast.Constant(str(text)):
                if not _QUOTED.fullmatch(ast.get_source_segment(self._line, node) or ""):
                    self._fail(node, "put each text in one pair of quotes, with commas between")
                return Constant(text, at)
            case ast.Constant(None):
                return Constant(None, at)
            case ast.Constant(int() | float() as number):
                return self._number(number, node)
            case ast.UnaryOp(ast.USub(), ast.Constant(int() | float() as number)):
                return self._number(-number, node)
        raise error_at(self._text, at, f"this is not allowed; {_ALLOWED}")

    def _number(self, number: float, node: ast.expr) -> Constant:
        if abs(number) == math.inf:
            self._fail(node, "this number is too large")
        return Constant(number, self._start(node))

    def _start(self, node: ast.expr) -> int:
        """`ast` counts bytes, and people count characters."""
        return self._indent + len(self._line.encode()[: node.col_offset].decode())

    def _fail(self, node: ast.expr, cause: str) -> NoReturn:
        raise error_at(self._text, self._start(node), cause)

    def _fail_at(self, at: int, cause: str) -> NoReturn:
        raise error_at(self._text, self._indent + at, cause) from None
