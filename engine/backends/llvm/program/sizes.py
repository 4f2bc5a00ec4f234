"""Integers that may be unknown until the call: sizes, strides, offsets and loop indices.

They are polynomials in a normal form, so `==` means equal for all inputs. Each also has an
`example`, its value for the inputs that the program was traced on.
"""

from __future__ import annotations

import itertools
import operator
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property, lru_cache, reduce

from .errors import NotLowerableError

_MAX_TERMS, _MAX_DEGREE = 256, 16


@dataclass(frozen=True, eq=False)
class Variable:
    example: int
    is_loop_index: bool = False

    @property
    def variables(self) -> frozenset[Variable]:
        return frozenset([self])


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
    def variables(self) -> frozenset[Variable]:
        return variables_of(self.left) | variables_of(self.right)


Factor = Variable | Opaque
Monomial = frozenset[tuple[Factor, int]]  # each factor with its power
Term = tuple[Monomial, int]  # with its coefficient
_CONSTANT: Monomial = frozenset()


@dataclass(frozen=True)
class Polynomial:
    """Never a constant: arithmetic returns those as ints."""

    terms: frozenset[Term]

    @cached_property
    def example(self) -> int:
        return sum(
            reduce(operator.mul, (factor.example**power for factor, power in monomial), coefficient)
            for monomial, coefficient in self.terms
        )

    @cached_property
    def variables(self) -> frozenset[Variable]:
        factors = (factor for monomial, _ in self.terms for factor, _ in monomial)
        return frozenset().union(*(factor.variables for factor in factors))

    def __add__(self, other: Size) -> Size:
        return self if other == 0 else _sum(self, other)

    def __mul__(self, other: Size) -> Size:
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


Size = int | Polynomial
Shape = tuple[Size, ...]


def size_of(factor: Factor) -> Polynomial:
    return Polynomial(frozenset([(frozenset([(factor, 1)]), 1)]))


def example_of(size: Size) -> int:
    return size if isinstance(size, int) else size.example


def variables_of(size: Size) -> frozenset[Variable]:
    return frozenset() if isinstance(size, int) else size.variables


def as_variable(size: Size) -> Variable | None:
    return next((variable for variable in variables_of(size) if size == size_of(variable)), None)


def varies_in_loop(size: Size) -> bool:
    return any(variable.is_loop_index for variable in variables_of(size))


def product(sizes: Iterable[Size]) -> Size:
    result: Size = 1
    for size in sizes:
        result = result * size
    return result


def smaller(left: Size, right: Size) -> Size:
    if isinstance(difference := left - right, int):
        return left if difference <= 0 else right
    return size_of(Opaque(min, left, right))


def divide_up(size: Size, divisor: Size) -> Size:
    return (size + divisor - 1) // divisor


def round_up(size: Size, multiple: int) -> Size:
    return divide_up(size, multiple) * multiple


def slope(size: Size, variable: Variable) -> Size | None:
    """What one more of `variable` adds to `size`, or None if that is not always the same."""
    linear = (variable, 1)
    found = _collect((m - {linear}, c) for m, c in _terms_of(size) if linear in m)
    rest = size - found * size_of(variable)
    return None if variable in variables_of(found) | variables_of(rest) else found


def _terms_of(size: Size) -> Iterable[Term]:
    return [(_CONSTANT, size)] if isinstance(size, int) else size.terms


# A program meets the same few sizes again and again.
@lru_cache(maxsize=1024)
def _sum(left: Polynomial, right: Size) -> Size:
    return _collect([*left.terms, *_terms_of(right)])


@lru_cache(maxsize=1024)
def _product(left: Polynomial, right: Size) -> Size:
    pairs = itertools.product(left.terms, _terms_of(right))
    return _collect((_multiply(first, second), a * b) for (first, a), (second, b) in pairs)


def _collect(terms: Iterable[Term]) -> Size:
    sums: dict[Monomial, int] = {}
    for monomial, coefficient in terms:
        sums[monomial] = sums.get(monomial, 0) + coefficient
    kept = frozenset(term for term in sums.items() if term[1])
    if len(kept) > _MAX_TERMS:
        raise NotLowerableError("the size arithmetic has too many terms")
    return Polynomial(kept) if any(monomial for monomial, _ in kept) else sums.get(_CONSTANT, 0)


def _multiply(left: Monomial, right: Monomial) -> Monomial:
    if not left or not right:
        return left or right
    powers = Counter(dict(left)) + Counter(dict(right))
    if powers.total() > _MAX_DEGREE:
        raise NotLowerableError("the size arithmetic has too high a degree")
    return frozenset(powers.items())


def _divide(dividend: Size, divisor: Size) -> Size:
    """Cancels a divisor that is a factor of every term, but perhaps of a constant one."""
    (unit, scale), *more = _terms_of(divisor)
    quotient: list[Term] = []
    for monomial, coefficient in _terms_of(dividend):
        powers = Counter(dict(monomial))
        powers.subtract(dict(unit))
        has_remainder = coefficient % scale != 0 and bool(monomial)
        if more or has_remainder or min(powers.values(), default=0) < 0:
            return size_of(Opaque(operator.floordiv, dividend, divisor))
        quotient.append((frozenset((+powers).items()), coefficient // scale))
    return _collect(quotient)
