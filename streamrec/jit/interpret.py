"""Runs kernels as plain Python on tiny data, so that a first try waits for no compiler.

`compile.py` installs this on each of the core's kernels. It acts only where numba would otherwise
start compiling, so a kernel that is loaded or cached on disk costs nothing more.
"""

import __future__

import ast
import inspect
import logging
import time
from collections.abc import Callable
from functools import cache, partial
from typing import Any, cast

import numpy as np
from numba.extending import is_jitted

from streamrec.jit.intrinsics import IN_PYTHON, Box, PythonBox, is_intrinsic

MAX_ELEMENTS = 8192
"""A call with a larger array is compiled."""

_seconds_left = 2.0
"""A process that has used this up runs kernels often enough for compiling to pay."""
_has_announced = False
_SKIP_ANNOTATIONS = __future__.annotations.compiler_flag


def stop_interpreting() -> None:
    """From now on this process compiles each kernel that it calls."""
    global _seconds_left
    _seconds_left = 0.0


def interpret_tiny_calls(dispatcher: Any) -> None:
    """numba calls `_compile_for_args` when it lacks code for the arguments, and then its result."""
    compile_for = dispatcher._compile_for_args

    def choose(*args: Any) -> Any:
        # Machine code cannot open a box that Python made.
        if any(isinstance(arg, PythonBox) for arg in args):
            return partial(_run, dispatcher)
        if _is_on_disk(dispatcher):
            return compile_for(*args)
        if _seconds_left > 0 and _is_tiny(args) and _runs_in_python(dispatcher):
            return partial(_run, dispatcher)
        _announce_compiling()
        return compile_for(*args)

    dispatcher._compile_for_args = choose


@cache
def _is_on_disk(dispatcher: Any) -> bool:
    index = getattr(dispatcher._cache, "_cache_file", None)
    return bool(index and index._load_index())


def _is_tiny(value: Any) -> bool:
    if isinstance(value, tuple):
        return all(map(_is_tiny, value))
    return value.size <= MAX_ELEMENTS if isinstance(value, np.ndarray) else type(value) is not Box


def _announce_compiling() -> None:
    global _has_announced
    if not _has_announced:
        _has_announced = True
        logging.getLogger("streamrec").warning(
            "compiling numba kernels, which can take a minute; they are kept for later runs"
        )


def _run(dispatcher: Any, *args: Any) -> Any:
    global _seconds_left
    began = time.thread_time()
    with np.errstate(all="ignore"):  # as in a kernel
        result = _in_python(dispatcher)(*args)
    _seconds_left -= time.thread_time() - began
    return _as_numba_returns(result)


def _as_numba_returns(value: Any) -> Any:
    if type(value) is tuple:
        return tuple(map(_as_numba_returns, value))
    return value.item() if isinstance(value, np.generic) else value


def _globals_of(dispatcher: Any) -> dict[str, Any]:
    """The global variables that a kernel names."""
    function = dispatcher.py_func
    names = function.__globals__.keys() & set(function.__code__.co_names)
    return {name: function.__globals__[name] for name in names}


@cache
def _runs_in_python(dispatcher: Any) -> bool:
    """False for a closure, and for a kernel that reaches an intrinsic with no Python version."""
    return not dispatcher.py_func.__closure__ and all(
        _runs_in_python(used) if is_jitted(used) else not is_intrinsic(used) or used in IN_PYTHON
        for used in _globals_of(dispatcher).values()
    )


@cache
def _in_python(dispatcher: Any) -> Callable[..., Any]:
    """The kernel's own function, with Python in place of the kernels and intrinsics it calls."""
    function = dispatcher.py_func
    names = function.__globals__.copy()
    for name, used in _globals_of(dispatcher).items():
        if callable(used):
            names[name] = _in_python(used) if is_jitted(used) else IN_PYTHON.get(used, used)
    tree = ast.parse(inspect.getsource(function))
    definition = cast(ast.FunctionDef, tree.body[0])
    definition.decorator_list = []
    ast.increment_lineno(tree, function.__code__.co_firstlineno - 1)
    tree = ast.fix_missing_locations(_WidenOperands().visit(tree))
    names[_widened.__name__] = _widened
    exec(compile(tree, function.__code__.co_filename, "exec", _SKIP_ANNOTATIONS), names)
    return cast(Callable[..., Any], names[definition.name])


def _widened(value: Any) -> Any:
    if isinstance(value, np.integer):
        return value if value.itemsize == 8 else np.int64(value)
    return bool(value) if isinstance(value, np.bool_) else value


class _WidenOperands(ast.NodeTransformer):
    """numba does integer arithmetic in 64 bits, where numpy keeps the operands' type."""

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        return ast.BinOp(self._wide(node.left), node.op, self._wide(node.right))

    def visit_AugAssign(self, node: ast.AugAssign) -> list[ast.AST]:
        update = ast.AugAssign(self.visit(node.target), node.op, self._wide(node.value))
        if not isinstance(node.target, ast.Name):
            return [update]  # an array's element keeps its type in numba too
        return [ast.Assign([node.target], self._wide(ast.Name(node.target.id, ast.Load()))), update]

    def _wide(self, operand: ast.expr) -> ast.expr:
        return ast.Call(ast.Name(_widened.__name__, ast.Load()), [self.visit(operand)], [])
