"""Evaluates symbolic sizes in generated code, noticing overflow."""

from collections.abc import Callable, Iterable

from ....ir.refusal import Refusal
from ....ir.sizes import Factor, Opaque, Polynomial, Size, Symbol
from ..machine.functions import Function
from ..machine.values import I1, I64, I64_AND_FLAG, Value, select


class SizeEvaluator:
    """Values are reused, so all that one evaluator emits must lie on one straight path."""

    def __init__(self, code: Function, read: Callable[[Symbol], Value]) -> None:
        self._code = code
        self._read = read
        self._known: dict[Size | Factor, Value] = {}
        self._required: set[Size] = set()
        self._faults: list[Value] = []

    def __call__(self, size: Size) -> Value:
        if isinstance(size, int):
            if not -(2**63) <= size < 2**63:
                raise Refusal("a size overflows")
            return self._code.integer(size)
        if size not in self._known:
            total = self(0)
            for monomial, coefficient in sorted(size.summands, key=_age):
                term = self(coefficient)
                for factor in (f for f, power in sorted(monomial, key=_age) for _ in range(power)):
                    term = self._checked("smul", term, self._factor(factor))
                total = self._checked("sadd", total, term)
            self._known[size] = total
        return self._known[size]

    def require(self, conditions: Iterable[Size]) -> None:
        """It is a fault if one of these is negative."""
        for condition in conditions:
            if condition in self._required:
                continue
            self._required.add(condition)
            if not isinstance(condition, int):
                self._faults.append(self(condition) < 0)
            elif condition < 0:
                raise Refusal("an access would be out of bounds")

    def leave_on_fault(self, label: str) -> None:
        """Jump if a condition has failed or a size has overflowed since the last time."""
        if self._faults:
            any_fault = self._faults.pop()
            while self._faults:
                any_fault |= self._faults.pop()
            self._code.jump_if(any_fault, label)

    def _factor(self, factor: Factor) -> Value:
        if factor not in self._known:
            if isinstance(factor, Symbol):
                self._known[factor] = self._read(factor)
            elif factor.function is min:
                self._known[factor] = self(factor.left).intrinsic("smin", self(factor.right))
            else:
                self._known[factor] = self._floor_divide(self(factor.left), self(factor.right))
        return self._known[factor]

    def _floor_divide(self, dividend: Value, divisor: Value) -> Value:
        self._faults.append(divisor < 1)
        is_negative = dividend < 0
        quotient = select(is_negative, ~dividend, dividend) // divisor.intrinsic("smax", 1)
        return select(is_negative, ~quotient, quotient)

    def _checked(self, operation: str, left: Value, right: Value) -> Value:
        if left.text == {"sadd": "0", "smul": "1"}[operation]:
            return right
        pair = self._code.call(I64_AND_FLAG, f"llvm.{operation}.with.overflow.i64", left, right)
        self._faults.append(self._code.emit(I1, f"extractvalue {pair}, 1"))
        return self._code.emit(I64, f"extractvalue {pair}, 0")


def _age(held: object) -> tuple[object, ...]:
    """An order that is the same in every process, so that the same program has the same text."""
    if isinstance(held, Symbol):
        return 1, held.serial
    if isinstance(held, Opaque):
        return 2, held.function.__name__, _age(held.left), _age(held.right)
    if isinstance(held, Polynomial):
        return 3, *sorted(map(_age, held.summands))
    if isinstance(held, frozenset):
        return 4, *sorted(map(_age, held))
    return (5, *map(_age, held)) if isinstance(held, tuple) else (0, held)
