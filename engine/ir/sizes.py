"""Integers that may be unknown until the call: sizes, strides, offsets and loop indices.

They are polynomials in a normal form, so `==` means equal for all inputs. Each also has an
`example`, its value for the inputs that were profiled. A question that has no one answer, such as
`size < 5` or `same(a, b)`, is answered for the example, and the answer becomes a condition that
each call must meet.
"""

from __future__ import annotations

import itertools
import operator
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING

from .refusal import Refusal, require

if TYPE_CHECKING:
    from .conditions import Conditions

_MAX_TERMS, _MAX_DEGREE = 256, 16


@dataclass(frozen=True, eq=False, repr=False)
class Symbol:
    conditions: Conditions
    example: int
    least: int | None = None  # a bound that holds without any condition
    varies: bool = False  # it was seen to change, so no code should be made for one value of it
    is_loop_index: bool = False
    was_fixed: bool = False  # by the specialisation before, and to another value
    serial: int = field(default_factory=itertools.count().__next__)

    @property
    def symbols(self) -> frozenset[Symbol]:
        return frozenset([self])

    def __repr__(self) -> str:
        return f"s{self.serial}"


@dataclass(frozen=True)
class Opaque:
    """A floor division or a minimum, which no polynomial can express."""

    function: Callable[[int, int], int]
    left: Size
    right: Size

    @cached_property
    def example(self) -> int:
        return self.function(example_of(self.left), example_of(self.right))

    @cached_property
    def symbols(self) -> frozenset[Symbol]:
        return symbols_of(self.left) | symbols_of(self.right)

    @cached_property
    def least(self) -> int | None:
        left, right = least_of(self.left), least_of(self.right)
        if left is None or right is None:
            return None
        if self.function is min or isinstance(self.right, int):
            return self.function(left, right)
        return 0 if left >= 0 else None

    def __repr__(self) -> str:
        return f"{self.function.__name__}({self.left}, {self.right})"


Factor = Symbol | Opaque
Monomial = frozenset[tuple[Factor, int]]  # each factor with its power
Summand = tuple[Monomial, int]  # with its coefficient
_CONSTANT: Monomial = frozenset()


@dataclass(frozen=True)
class Polynomial:
    """Never a constant: arithmetic returns those as ints."""

    summands: frozenset[Summand]

    @cached_property
    def example(self) -> int:
        return example_of(self._evaluated(lambda factor: factor.example))

    @cached_property
    def symbols(self) -> frozenset[Symbol]:
        factors = (factor for monomial, _ in self.summands for factor, _ in monomial)
        return frozenset().union(*(factor.symbols for factor in factors))

    @cached_property
    def least(self) -> int | None:
        """A lower bound, if it only grows with each of its factors."""
        for monomial, coefficient in self.summands:
            if any(coefficient < 0 or f.least is None or f.least < 0 for f, _ in monomial):
                return None
        return example_of(self._evaluated(lambda factor: factor.least or 0))

    @property
    def conditions(self) -> Conditions:
        return next(iter(self.symbols)).conditions

    def _evaluated(self, value_of: Callable[[Factor], Size]) -> Size:
        return sum(
            coefficient * product(value_of(f) for f, power in monomial for _ in range(power))
            for monomial, coefficient in self.summands
        )

    def __add__(self, other: Size) -> Size:
        if not isinstance(other, int | Polynomial):
            return NotImplemented
        return self if other == 0 else _sum(self, other)

    def __mul__(self, other: Size) -> Size:
        if not isinstance(other, int | Polynomial):
            return NotImplemented
        return self if other == 1 else _product(self, other)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Size:
        return self * -1

    def __sub__(self, other: Size) -> Size:
        return self + -other

    def __rsub__(self, other: Size) -> Size:
        return -self + other

    def __floordiv__(self, divisor: Size) -> Size:
        """The divisor must be positive, here and for `%`."""
        return _divide(self, divisor)

    def __rfloordiv__(self, dividend: Size) -> Size:
        return _divide(dividend, self)

    def __mod__(self, divisor: Size) -> Size:
        return self - self // divisor * divisor

    def __rmod__(self, dividend: Size) -> Size:
        return dividend - dividend // self * self

    def __ge__(self, other: Size) -> bool:
        return self.conditions.is_not_negative(self - other)

    def __le__(self, other: Size) -> bool:
        return self.conditions.is_not_negative(other - self)

    def __gt__(self, other: Size) -> bool:
        return not self <= other

    def __lt__(self, other: Size) -> bool:
        return not self >= other

    def __bool__(self) -> bool:
        return not same(self, 0)

    def __repr__(self) -> str:
        def spell(monomial: Monomial, coefficient: int) -> str:
            factors = sorted(repr(f) for f, power in monomial for _ in range(power))
            return "*".join(
                factors if factors and coefficient == 1 else [str(coefficient), *factors]
            )

        return " + ".join(sorted(itertools.starmap(spell, self.summands), reverse=True))


Size = int | Polynomial
Shape = tuple[Size, ...]


def size_of(factor: Factor) -> Polynomial:
    return Polynomial(frozenset([(frozenset([(factor, 1)]), 1)]))


def example_of(size: Size) -> int:
    return size if isinstance(size, int) else size.example


def least_of(size: Size) -> int | None:
    return size if isinstance(size, int) else size.least


def is_never_negative(size: Size) -> bool:
    """Whether that is plain without a condition."""
    return (least := least_of(size)) is not None and least >= 0


def symbols_of(size: Size) -> frozenset[Symbol]:
    return frozenset() if isinstance(size, int) else size.symbols


def as_symbol(size: Size) -> Symbol | None:
    return next((symbol for symbol in symbols_of(size) if size == size_of(symbol)), None)


def varies_in_loop(size: Size) -> bool:
    return any(symbol.is_loop_index for symbol in symbols_of(size))


def substituted(size: Size, values: Mapping[Symbol, Size]) -> Size:
    def value_of(factor: Factor) -> Size:
        if isinstance(factor, Symbol):
            return values[factor] if factor in values else size_of(factor)
        left, right = substituted(factor.left, values), substituted(factor.right, values)
        return smaller(left, right) if factor.function is min else left // right

    if isinstance(size, int) or size.symbols.isdisjoint(values):
        return size
    return size._evaluated(value_of)


def resolved(size: Size) -> Size:
    """The simplest spelling that the conditions so far allow."""
    return size if isinstance(size, int) else size.conditions.resolved(size)


def same(left: Size, right: Size) -> bool:
    difference = left - right
    if isinstance(difference, int):
        return difference == 0
    return difference.conditions.is_zero(difference)


def require_same(left: Size, right: Size) -> None:
    if not same(left, right):
        raise Refusal(f"the sizes {example_of(left)} and {example_of(right)} differ")


def require_shape(shape: Sequence[Size], expected: Sequence[Size]) -> None:
    require(len(shape) == len(expected), "the ranks differ")
    for left, right in zip(shape, expected, strict=True):
        require_same(left, right)


def fixed(size: Size) -> int:
    """Specialise on the example's value."""
    is_steady = not any(s.varies or s.was_fixed for s in symbols_of(resolved(size)))
    require(is_steady, "it needs a constant where the value varies")
    require_same(size, example_of(size))
    return example_of(size)


def broadcast_shapes(*shapes: Shape) -> Shape:
    result: list[Size] = [1] * max(map(len, shapes), default=0)
    for shape in shapes:
        for axis, size in enumerate(shape, len(result) - len(shape)):
            if size != 1 and size != result[axis]:
                low, high = sorted((size, result[axis]), key=lambda s: (s != 1, example_of(s) != 1))
                require_same(low, high if low != 1 and example_of(low) == example_of(high) else 1)
                result[axis] = high
    return tuple(result)


def product(sizes: Iterable[Size]) -> Size:
    result: Size = 1
    for size in sizes:
        result = result * size
    return result


def smaller(left: Size, right: Size) -> Size:
    """Unlike `min`, it adds no condition."""
    if is_never_negative(right - left):
        return left
    return right if is_never_negative(left - right) else size_of(Opaque(min, left, right))


def larger(left: Size, right: Size) -> Size:
    return left + right - smaller(left, right)


def divide_up(size: Size, divisor: Size) -> Size:
    return (size + divisor - 1) // divisor


def round_up(size: Size, multiple: int) -> Size:
    return divide_up(size, multiple) * multiple


def slope(size: Size, symbol: Symbol) -> Size | None:
    """What one more of `symbol` adds to `size`, or None if that is not always the same."""
    linear = (symbol, 1)
    found = _collect((m - {linear}, c) for m, c in _summands_of(size) if linear in m)
    rest = size - found * size_of(symbol)
    return None if symbol in symbols_of(found) | symbols_of(rest) else found


def _summands_of(size: Size) -> Iterable[Summand]:
    return [(_CONSTANT, size)] if isinstance(size, int) else size.summands


# A program meets the same few sizes again and again.
@lru_cache(maxsize=4096)
def _sum(left: Polynomial, right: Size) -> Size:
    return _collect([*left.summands, *_summands_of(right)])


@lru_cache(maxsize=4096)
def _product(left: Polynomial, right: Size) -> Size:
    pairs = itertools.product(left.summands, _summands_of(right))
    return _collect((_multiply(first, second), a * b) for (first, a), (second, b) in pairs)


def _collect(summands: Iterable[Summand]) -> Size:
    sums: dict[Monomial, int] = {}
    for monomial, coefficient in summands:
        sums[monomial] = sums.get(monomial, 0) + coefficient
    kept = frozenset(summand for summand in sums.items() if summand[1])
    require(len(kept) <= _MAX_TERMS, "the size arithmetic has too many terms")
    return Polynomial(kept) if any(monomial for monomial, _ in kept) else sums.get(_CONSTANT, 0)


def _multiply(left: Monomial, right: Monomial) -> Monomial:
    if not left or not right:
        return left or right
    powers = Counter(dict(left)) + Counter(dict(right))
    require(powers.total() <= _MAX_DEGREE, "the size arithmetic has too high a degree")
    return frozenset(powers.items())


@lru_cache(maxsize=4096)
def _divide(dividend: Size, divisor: Size) -> Size:
    quotient, rest = _long_division(dividend, divisor)
    if rest == 0 or (isinstance(rest, int) and isinstance(divisor, int)):
        return quotient
    if isinstance(divisor, int):
        return quotient + size_of(Opaque(operator.floordiv, rest, divisor))
    return size_of(Opaque(operator.floordiv, dividend, divisor))


def _long_division(dividend: Size, divisor: Size) -> tuple[Size, Size]:
    """Takes out multiples of the divisor, from the highest summand down."""
    unit, scale = max(_summands_of(divisor), key=_rank)
    quotient: Size = 0
    for monomial in sorted((m for m, _ in _summands_of(dividend)), key=lambda m: _rank((m, 0)))[
        ::-1
    ]:
        coefficient = dict(_summands_of(dividend)).get(monomial, 0)
        powers = Counter(dict(monomial))
        powers.subtract(dict(unit))
        if min(powers.values(), default=0) >= 0 and not (monomial and coefficient % scale):
            part = _collect([(frozenset((+powers).items()), coefficient // scale)])
            quotient, dividend = quotient + part, dividend - part * divisor
    return quotient, dividend


def _rank(summand: Summand) -> tuple[int, list[int]]:
    """Orders monomials so that multiplying keeps the order."""
    factors = sorted((hash(f) for f, power in summand[0] for _ in range(power)), reverse=True)
    return len(factors), factors
