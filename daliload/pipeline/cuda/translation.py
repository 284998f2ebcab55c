"""Translates a kernel that is written as `pixels/team.py` says into C++, which `team.cuh` completes.

It takes the few forms that those kernels use, and raises on any other. C++ gives a variable the type of its first value
and the scope of its first block, so a kernel that depends on either fails to compile, or differs in its test.
"""

import ast
import inspect
import textwrap
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from daliload.pixels import team
from daliload.pixels.calls import call_kernel, call_paired_kernel

_TYPES = {
    bool: "bool",
    int: "int",
    float: "double",
    np.float32: "float",
    np.float64: "double",
    np.uint8: "unsigned char",
    np.int32: "int",
    np.uint32: "unsigned",
    np.int64: "long long",
    np.uint64: "unsigned long long",
}
# team.cuh has these under the same names, in the namespace `team`.
_GIVEN = (
    *(len, abs, min, max, np.floor, np.ceil, np.rint, np.sqrt, np.exp, np.log, np.cos),
    *(team.flat, team.channel, team.team_sum, team.team_max, team.tally, call_kernel, call_paired_kernel),
)
_SIGNS = {
    ast.Add: "+",
    ast.Sub: "-",
    ast.Mult: "*",
    ast.BitAnd: "&",
    ast.BitOr: "|",
    ast.BitXor: "^",
    ast.RShift: ">>",
    ast.Eq: "==",
    ast.NotEq: "!=",
    ast.Lt: "<",
    ast.LtE: "<=",
    ast.Gt: ">",
    ast.GtE: ">=",
    ast.And: "&&",
    ast.Or: "||",
    ast.Not: "!",
    ast.USub: "-",
}
_DIVISIONS = {ast.Div: "divide", ast.FloorDiv: "floor_divide", ast.Mod: "modulo"}  # C++ means others by them.


class Translation:
    """Collects functions, each after those that it calls."""

    def __init__(self) -> None:
        self._names: dict[Callable[..., Any], str] = {}
        self.definitions: list[str] = []

    def add(self, kernel: Any) -> str:
        """Returns its name in C++."""
        function = getattr(kernel, "py_func", kernel)
        if function not in self._names:
            self._names[function] = f"{function.__name__.lstrip('_')}{len(self._names)}"
            self.definitions.append(_Function(function, self).defined(self._names[function]))
        return self._names[function]


class _Function:
    def __init__(self, function: Any, translation: Translation) -> None:
        self._function, self._translation = function, translation
        self._locals = set(function.__code__.co_varnames)

    def defined(self, name: str) -> str:
        tree: Any = ast.parse(textwrap.dedent(inspect.getsource(self._function))).body[0]
        arguments = [argument.arg for argument in tree.args.args]
        kinds = ", ".join(f"class T{number}" for number in range(len(arguments)))
        declared = ", ".join(f"T{number} {argument}_" for number, argument in enumerate(arguments))
        body = tree.body[1:] if ast.get_docstring(tree) else tree.body
        return f"template <{kinds}> auto {name}({declared}) {self._block(body, set(arguments))}"

    def _block(self, statements: Sequence[ast.stmt], outer: set[str]) -> str:
        declared = set(outer)
        lines = "\n".join(self._statement(statement, declared) for statement in statements)
        return f"{{\n{textwrap.indent(lines, '    ')}\n}}"

    def _statement(self, node: ast.stmt, declared: set[str]) -> str:
        match node:
            case ast.Assign([ast.Tuple(targets)], ast.Tuple(values)) if not _reads_own_target(targets, values):
                return " ".join(self._assignment(*pair, declared) for pair in zip(targets, values, strict=True))
            case ast.Assign([ast.Name() | ast.Subscript() as target], value):
                return self._assignment(target, value, declared)
            case ast.AugAssign(target, operator, value):
                return self._assignment(target, ast.BinOp(target, operator, value), declared)
            case ast.For(ast.Name(name), ast.Call(ast.Name("range" | "each" | "rows" | "columns" as loop), ends), body):
                return f"for (int {name}_ : team::{loop}({self._values(ends)})) {self._block(body, declared | {name})}"
            case ast.While(test, body):
                return f"while ({self._value(test)}) {self._block(body, declared)}"
            case ast.If(test, body, otherwise):
                rest = f" else {self._block(otherwise, declared)}" if otherwise else ""
                return f"if ({self._value(test)}) {self._block(body, declared)}{rest}"
            case ast.Return(ast.expr() as value):
                return f"return {self._value(value)};"
            case ast.Continue():
                return "continue;"
            case ast.Expr(value):
                return f"{self._value(value)};"
        raise self._untranslatable(node)

    def _assignment(self, target: ast.expr, value: ast.expr, declared: set[str]) -> str:
        assignment = f"{self._value(target)} = {self._value(value)};"
        if not isinstance(target, ast.Name) or target.id in declared:
            return assignment
        declared.add(target.id)
        return f"auto {assignment}"

    def _values(self, nodes: Sequence[ast.expr]) -> str:
        return ", ".join(map(self._value, nodes))

    def _value(self, node: ast.expr) -> str:
        match node:
            case ast.Name(name) if name in self._locals:
                return f"{name}_"
            case ast.Call(callee, arguments, []):
                return self._call(self._evaluated(callee), arguments)
            case _ if not _names(node) & self._locals:
                return _literal(self._evaluated(node))
            case ast.Attribute(owner, "shape" | "size" as name):
                return f"{self._value(owner)}.{name}"
            case ast.Subscript(owner, ast.Slice(ast.expr() as start, end, None)):
                return f"{self._value(owner)}.slice({self._values([start, end] if end else [start])})"
            case ast.Subscript(owner, ast.Tuple(places)):
                return f"{self._value(owner)}.at({self._values(places)})"
            case ast.Subscript(owner, place):
                return f"{self._value(owner)}[{self._value(place)}]"
            case ast.BinOp(left, operator, right) if type(operator) in _DIVISIONS:
                return f"team::{_DIVISIONS[type(operator)]}({self._values([left, right])})"
            case ast.BinOp(left, operator, right):
                return f"({self._value(left)} {_SIGNS[type(operator)]} {self._value(right)})"
            case ast.UnaryOp(operator, operand):
                return f"({_SIGNS[type(operator)]}{self._value(operand)})"
            case ast.BoolOp(operator, operands):
                return f"({f' {_SIGNS[type(operator)]} '.join(map(self._value, operands))})"
            case ast.Compare(first, operators, others):
                sides = [self._value(side) for side in (first, *others)]
                tests = [f"{sides[n]} {_SIGNS[type(operator)]} {sides[n + 1]}" for n, operator in enumerate(operators)]
                return f"({' && '.join(tests)})"
            case ast.IfExp(test, value, otherwise):
                return f"({self._value(test)} ? {self._value(value)} : {self._value(otherwise)})"
        raise self._untranslatable(node)

    def _call(self, callee: Any, arguments: Sequence[ast.expr]) -> str:
        if callee in _TYPES:
            return f"(({_TYPES[callee]}){self._values(arguments)})"
        if callee is np.empty:
            return f"team::empty<{_TYPES[self._evaluated(arguments[1])]}>({self._value(arguments[0])})"
        name = f"team::{callee.__name__}" if callee in _GIVEN else self._translation.add(callee)
        return f"{name}({self._values(arguments)})"

    def _evaluated(self, node: ast.expr) -> Any:
        """What depends only on the module's constants."""
        return eval(ast.unparse(node), self._function.__globals__)

    def _untranslatable(self, node: ast.AST) -> TypeError:
        return TypeError(f"{self._function.__qualname__} cannot be translated for a GPU: {ast.unparse(node)}")


def _names(node: ast.AST) -> set[str]:
    return {own.id for own in ast.walk(node) if isinstance(own, ast.Name)}


def _reads_own_target(targets: Sequence[ast.expr], values: Sequence[ast.expr]) -> bool:
    """As `a, b = b, a` does, which cannot be done in turn."""
    written = {ast.unparse(target).partition("[")[0] for target in targets}
    return any(written & _names(value) for value in values)


def _literal(value: Any) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, int):
        return f"{value}ull" if value >= 2**63 else str(value)
    return f"(({_TYPES[type(value)]}){float(value)!r})"
