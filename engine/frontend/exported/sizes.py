"""Turns a program's symbolic sizes, ranges and guards into specs and conditions on a call."""

import ast
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import NamedTuple

from ...ir.size_expressions import Expression, Operation, substituted, variables_in
from ...ir.specs import (
    ContainerSpec,
    DynamicSize,
    FixedSpec,
    NumberSpec,
    Spec,
    TensorSpec,
    item_path,
    leaves_of,
    size_path,
)
from . import document
from .expressions import UnknownExpressionError, parse_expression, parse_size

_UNBOUNDED = 2**62
# Torch records this lower bound for every size that it made dynamic, yet runs at 0 and 1 too.
_ASSUMED_MINIMUM = 2
_ABOUT_LAYOUT = re.compile(r"\.(stride\(\)|storage_offset\(\)|_base\b)")


class _Linear(NamedTuple):
    """`scale * symbol + offset`: the only sizes that an author can declare."""

    symbol: str | None
    scale: int
    offset: int


class Sizes:
    def __init__(self, ranges: Mapping[str, document.Range]) -> None:
        self._expressions: dict[str, Expression] = {}
        self._ranges: dict[_Linear | None, document.Range] = {}
        for text, bounds in ranges.items():
            with suppress(UnknownExpressionError):  # then it bounds no input
                self._ranges[_linear(parse_size(text))] = bounds
        self._ranges.pop(None, None)

    def size_of(self, size: document.SymInt, is_input: bool) -> int | DynamicSize:
        if size.as_expr is None:
            return size.as_int or 0
        try:
            expression = parse_size(size.as_expr.expr_str)
        except UnknownExpressionError:
            if is_input:
                raise
            return DynamicSize("?")
        if isinstance(expression, int):
            return expression
        self._expressions[name := str(expression)] = expression
        bounds = self._ranges.get(_linear(expression), document.Range(None, None))
        low, high = bounds.min_val, bounds.max_val
        return DynamicSize(
            name,
            None if low in (0, _ASSUMED_MINIMUM) else low,
            None if high is None or high >= _UNBOUNDED else high,
        )

    def relations(self, arguments: Mapping[str, Spec]) -> Iterator[Expression]:
        """What sizes that share a symbol demand of each other."""
        places = [(path, self._expressions[size.name]) for path, size in _places(arguments)]
        places.sort(key=lambda place: not isinstance(place[1], str))
        symbols: dict[str, Expression] = {}
        others = []
        for path, expression in places:
            match _linear(expression):
                case _Linear(str(symbol), scale, offset) if scale and symbol not in symbols:
                    multiple = Operation("-", (path, offset)) if offset else path
                    symbols[symbol] = multiple if scale == 1 else Operation("//", (multiple, scale))
                    if scale != 1:
                        yield Operation("==", (Operation("%", (multiple, scale)), 0))
                    if offset > 0:
                        yield Operation(">=", (path, offset))
                case _:
                    others.append((path, expression))
        for path, expression in others:
            if not symbols.keys() >= set(variables_in(expression)):
                raise UnknownExpressionError(f"{path} == {expression}")
            yield Operation("==", (path, substituted(expression, symbols)))


def parse_guards(guards: list[str], arguments: Mapping[str, Spec]) -> Iterator[Expression]:
    """Guards on strides are left out: no answer here depends on the layout of an argument."""
    for text in guards:
        if not _ABOUT_LAYOUT.search(text):
            guard = parse_expression(text, lambda node: _variable(node, arguments))
            if any(variables_in(guard)):
                yield guard


def _places(arguments: Mapping[str, Spec]) -> Iterator[tuple[str, DynamicSize]]:
    for name, spec in arguments.items():
        for path, leaf in leaves_of(spec, name):
            if isinstance(leaf, NumberSpec) and leaf.size:
                yield path, leaf.size
            for axis, size in enumerate(leaf.sizes if isinstance(leaf, TensorSpec) else ()):
                if isinstance(size, DynamicSize):
                    yield size_path(path, axis), size


def _linear(expression: Expression) -> _Linear | None:
    if isinstance(expression, str):
        return _Linear(expression, 1, 0)
    if not isinstance(expression, Operation):
        return _Linear(None, 0, expression) if isinstance(expression, int) else None
    match expression.operator, [_linear(operand) for operand in expression.operands]:
        case "+", [_Linear(None, _, n), _Linear() as term] | [_Linear() as term, (None, _, n)]:
            return term._replace(offset=term.offset + n)
        case "-", [_Linear() as term, _Linear(None, _, n)]:
            return term._replace(offset=term.offset - n)
        case "*", [_Linear(None, _, n), _Linear() as term] | [_Linear() as term, (None, _, n)]:
            return _Linear(term.symbol, term.scale * n, term.offset * n)
    return None


def _variable(node: ast.expr, arguments: Mapping[str, Spec]) -> Expression | None:
    """What `L['x'].size()[0]`, or `L['n']`, stands for."""
    match node:
        case ast.Subscript(ast.Call(ast.Attribute(owner, "size"), []), ast.Constant(int(axis))):
            path, spec = _find(owner, arguments)
            has_axis = isinstance(spec, TensorSpec) and axis < len(spec.sizes)
            return size_path(path, int(axis)) if has_axis else None
    path, spec = _find(node, arguments)
    if isinstance(spec, FixedSpec) and isinstance(spec.value, int | float):
        return spec.value
    return path if isinstance(spec, NumberSpec) else None


def _find(node: ast.expr, arguments: Mapping[str, Spec]) -> tuple[str, Spec | None]:
    key: object
    match node:
        case ast.Subscript(ast.Name("L"), ast.Constant(str(name))):
            return name, arguments.get(name)
        case ast.Subscript(ast.Subscript(ast.Name("L"), ast.Constant(rest)), ast.Constant(key)) if (
            rest not in arguments
        ):
            name = f"{rest!s}_{key}" if isinstance(key, int) else str(key)  # *args or **kwargs
            return name, arguments.get(name)
        case ast.Subscript(owner, ast.Constant(key)) | ast.Attribute(owner, key):
            path, spec = _find(owner, arguments)
            if isinstance(spec, ContainerSpec):
                for index, (subscript, item) in enumerate(spec.by_subscript.items()):
                    if key == subscript or (spec.keys and key == spec.keys[index]):
                        return item_path(path, subscript), item
    return "", None
