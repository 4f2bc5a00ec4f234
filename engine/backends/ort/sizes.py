"""Sizes and script numbers, which Python works out before ONNX Runtime starts.

Lowering rules do ordinary arithmetic on sizes. What is known folds at once; the rest is recorded
in a `SizeProgram`, with the conditions that it must meet. So the ONNX graph holds no shape
operators, and inputs whose shapes do not fit never reach it.
"""

from __future__ import annotations

import math
import operator
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn, TypeAlias


class RefusalError(Exception):
    """A form that has no faithful lowering, or sizes that break a condition of one."""


def _binary(function: Callable[[Any, Any], Any]) -> Callable[[Symbol, Any], Any]:
    return lambda self, other: compute(function, self, other)


def _reflected(function: Callable[[Any, Any], Any]) -> Callable[[Symbol, Any], Any]:
    return lambda self, other: compute(function, other, self)


@dataclass(frozen=True, eq=False)
class Symbol:
    """A number that is known only at call time. `==` tells whether two are provably the same."""

    program: SizeProgram
    position: int
    function: Callable[..., Any] | None  # None for an input of the program
    arguments: tuple[Any, ...]
    typical: Any  # only a hint; None if there is none

    __add__ = __radd__ = _binary(operator.add)
    __sub__, __rsub__ = _binary(operator.sub), _reflected(operator.sub)
    __floordiv__, __rfloordiv__ = _binary(operator.floordiv), _reflected(operator.floordiv)
    __truediv__, __rtruediv__ = _binary(operator.truediv), _reflected(operator.truediv)
    __mul__ = __rmul__ = _binary(operator.mul)
    __mod__, __rmod__ = _binary(operator.mod), _reflected(operator.mod)
    __lt__, __le__ = _binary(operator.lt), _binary(operator.le)
    __gt__, __ge__ = _binary(operator.gt), _binary(operator.ge)

    def __bool__(self) -> NoReturn:
        raise RefusalError("an argument or a size must be a constant")

    __index__ = __bool__


Size: TypeAlias = int | Symbol
Shape: TypeAlias = tuple[Size, ...]
Number: TypeAlias = bool | int | float | Symbol


class SizeProgram:
    """Straight-line arithmetic on the sizes and numbers that a group is called with."""

    def __init__(self) -> None:
        self._symbols: list[Symbol] = []
        self._known: dict[tuple[Any, ...], Symbol] = {}
        self.typical_refusal: str | None = None  # why a call with the typical sizes would decline

    def add_input(self, typical: int | None = None) -> Symbol:
        return self._append(None, (), typical)

    def record(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> Symbol:
        key = (function, *(a if isinstance(a, Symbol) else repr(a) for a in arguments))
        if key not in self._known:
            self._known[key] = self._append(function, arguments, self._hint(function, arguments))
        return self._known[key]

    def _hint(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        if any(isinstance(a, Symbol) and a.typical is None for a in arguments):
            return None
        try:
            return function(*map(typical_of, arguments))
        except Exception as error:
            self.typical_refusal = self.typical_refusal or str(error)
            return None

    def _append(
        self, function: Callable[..., Any] | None, arguments: tuple[Any, ...], typical: Any
    ) -> Symbol:
        self._symbols.append(Symbol(self, len(self._symbols), function, arguments, typical))
        return self._symbols[-1]

    def evaluate(self, inputs: Iterable[Any]) -> Callable[[Any], Any]:
        """A function from each symbol to its value. Raises if a condition does not hold."""
        values: list[Any] = []
        remaining = iter(inputs)

        def value_of(number: Any) -> Any:
            return values[number.position] if type(number) is Symbol else number

        for symbol in self._symbols:
            function = symbol.function
            values.append(
                function(*map(value_of, symbol.arguments)) if function else next(remaining)
            )
        return value_of


def typical_of(number: Any) -> Any:
    """For choosing between forms that are all correct. Without a hint it is 1."""
    if not isinstance(number, Symbol):
        return number
    return 1 if number.typical is None else number.typical


def compute(function: Callable[..., Any], *arguments: Any) -> Any:
    """`function(*arguments)`, now if they are all known and otherwise at call time."""
    for argument in arguments:
        if isinstance(argument, Symbol):
            return argument.program.record(function, arguments)
    return function(*arguments)


def require(condition: bool | Symbol, reason: str) -> None:
    """Refuse the node, or decline the call, unless the condition holds."""
    compute(_check, condition, reason)


def _check(condition: bool, reason: str) -> None:
    if not condition:
        raise RefusalError(reason)


def same(left: Size, right: Size) -> Size:
    """Require two sizes to be equal, and return the better known."""
    if left != right:
        require(compute(operator.eq, left, right), "sizes do not match")
    return right if isinstance(right, int) else left


def assume_same_shape(left: Shape, right: Shape) -> bool:
    """Whether two shapes are equal. Symbols that typically are will be required to be."""
    pairs = [pair for pair in zip(left, right, strict=False) if pair[0] != pair[1]]
    if len(left) != len(right) or not all(typical_of(a) == typical_of(b) > 1 for a, b in pairs):
        return False
    for pair in pairs:
        same(*pair)
    return True


def product(sizes: Iterable[Size]) -> Size:
    """Equal products come out as the same symbol, whatever the order and grouping."""
    return _from_factors(*_factors(sizes))


def quotient(dividend: Sequence[Size], divisor: Sequence[Size]) -> Size:
    """One product divided by another, which must go into it exactly. Common factors cancel."""
    (top, top_symbols), (bottom, bottom_symbols) = _factors(dividend), _factors(divisor)
    common = math.gcd(top, bottom)
    numerator = _from_factors(top // common, top_symbols - bottom_symbols)
    denominator = _from_factors(bottom // common, bottom_symbols - top_symbols)
    if denominator == 1:
        return numerator
    require(denominator > 0, "a tensor is empty")
    same(numerator % denominator, 0)
    return numerator // denominator


def _factors(sizes: Iterable[Size]) -> tuple[int, Counter[Symbol]]:
    coefficient, symbols = 1, Counter[Symbol]()
    for size in sizes:
        is_product = isinstance(size, Symbol) and size.function is _multiply
        for factor in size.arguments if isinstance(size, Symbol) and is_product else (size,):
            if isinstance(factor, Symbol):
                symbols[factor] += 1
            else:
                coefficient *= factor
    return coefficient, symbols


def _from_factors(coefficient: int, symbols: Counter[Symbol]) -> Size:
    ordered = sorted(symbols.elements(), key=lambda symbol: symbol.position)
    require(len(ordered) <= 64, "a product has too many factors")
    if coefficient == 1 and len(ordered) == 1:
        return ordered[0]
    result: Size = compute(_multiply, coefficient, *ordered)
    return result


def _multiply(*factors: int) -> int:
    result = math.prod(factors)
    _check(abs(result) < 2**63, "a product overflows")
    return result


def broadcast_shapes(*shapes: Shape) -> Shape:
    rank = max(map(len, shapes))
    padded = [(1,) * (rank - len(shape)) + shape for shape in shapes]
    return tuple(_broadcast_axis(sizes) for sizes in zip(*padded, strict=True))


def _broadcast_axis(sizes: Shape) -> Size:
    distinct = list(dict.fromkeys(size for size in sizes if size != 1))
    if len(distinct) < 2:
        return distinct[0] if distinct else 1
    result: Size = compute(_broadcast_sizes, *distinct)
    for size in distinct:
        if isinstance(size, int) or _covers(size, distinct):
            return size
    return result


def _covers(size: Symbol, others: list[Size]) -> bool:
    """Whether `size` came from broadcasting with all the others, as along a residual stream."""
    return size.function is _broadcast_sizes and {*others} <= {size, *size.arguments}


def _broadcast_sizes(*sizes: int) -> int:
    _check(len({*sizes} - {1}) <= 1, "shapes do not broadcast")
    return max(sizes)
