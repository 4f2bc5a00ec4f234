"""Pointwise operators on small tensors. The lowerings supply promotion and the formulas."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ....ir import Node
from ....ir.conditions import Conditions
from ....ir.dtypes import BOOL, FLOAT64, INT64, DType
from ....ir.operators import Operator
from ....ir.refusal import Refusal, require
from ....ir.sizes import Shape
from ....prims.composites import Composite
from ....prims.elementwise import Check, Convert
from ....prims.lower import Lowering, Number
from ....prims.sources import Parameter
from ....prims.term import Term
from ....prims.views import Broadcast
from ....prims.weights import evaluated
from ..machine.values import F64, I1, I64, Value, select
from ..program.statements import ELEMENT_TYPES
from ..translation.formulas import conversion, formula_of
from .code import Code, Object
from .rules import NO_RULE, Known, known
from .strided import Indices, Strided, each_index

NUMBER_DTYPES = {I64: INT64, F64: FLOAT64, I1: BOOL}


def check_types(node: Node, operands: Sequence[Any]) -> None:
    """Rules leave it to the kernel to refuse dtypes and options, so it gets a trial run."""

    def stand_in(operand: Any) -> Any:
        if isinstance(operand, Strided):
            return np.ones((1,) * operand.rank, operand.dtype)
        return known(operand) if _is_option(operand) else NUMBER_DTYPES[operand.type].type(1).item()

    require(not node.operator.takes_context, f"{node.kind} {NO_RULE}")
    arguments = list(map(stand_in, operands))
    try:
        with np.errstate(all="ignore"):
            node.kernel(*arguments)
    except Exception as error:
        raise Refusal(f"{node.kind} fails on operands of these types: {error}") from None


def compile_pointwise(code: Code, node: Node, operands: Sequence[Any]) -> Strided:
    operator = node.operator
    is_in_place = operator.pure_form is not None and node.kind.endswith("_")
    require(is_in_place or not operator.aliased_inputs, f"{node.kind} {NO_RULE}")
    check_types(node, operands)
    if not is_in_place or operator.pure_form is None:
        return _computed(code, operator, operands)
    return assign(operands[0], _computed(code, operator.pure_form, operands))


def assign(target: Strided, source: Strided) -> Strided:
    """The two must not overlap."""
    code, convert = target.code, conversion(source.dtype, target.dtype)
    require(source.rank <= target.rank, "its source has more axes than its target")
    for size, wanted in zip(source.sizes[::-1], target.sizes[::-1], strict=False):
        code.require(size.equals(1) | size.equals(wanted))
    with each_index(code, target.writable().sizes) as indices:
        target.element(indices).store(convert(source.at(indices)))
    return target


def _broadcast_sizes(code: Code, tensors: Sequence[Strided]) -> list[Value]:
    result: list[Value] = []  # from the last axis on
    for x in tensors:
        for axis, (size, other) in enumerate(zip(result, x.sizes[::-1], strict=False)):
            code.require(size.equals(other) | size.equals(1) | other.equals(1))
            result[axis] = select(size.equals(1), other, size)
        result += x.sizes[::-1][len(result) :]
    return result[::-1]


def _is_option(operand: Any) -> bool:
    return isinstance(operand, Known | Object) or not isinstance(operand, Value | Strided)


def _computed(code: Code, operator: Operator, operands: Sequence[Any]) -> Strided:
    """An operator is pointwise if its lowering is, and asks nothing about sizes."""
    sizes = _broadcast_sizes(code, [x for x in operands if isinstance(x, Strided)])
    conditions = Conditions()
    shape = tuple(conditions.new_size(5 + axis) for axis in range(len(sizes)))
    readers: dict[Term, Callable[[Indices], Value]] = {}

    def parameter(dtype: DType, own_shape: Shape, read: Callable[[Indices], Value]) -> Term:
        term = Parameter(len(readers), dtype, own_shape)()
        readers[term] = read
        return term

    def argument(x: Any) -> Any:
        if isinstance(x, Strided):
            return parameter(x.dtype, shape[len(shape) - x.rank :], x.at)
        return (
            known(x) if _is_option(x) else Number(parameter(NUMBER_DTYPES[x.type], (), lambda _: x))
        )

    with conditions.in_force():
        result = Lowering().call(operator, list(map(argument, operands)))
    is_pointwise = isinstance(result, Term) and result.shape == shape
    require(is_pointwise and conditions.mark() == (0, 0), f"{operator.schema.name} {NO_RULE}")
    by_op = {term.op: read for term, read in readers.items()}
    return Strided.computed(
        code, result.dtype, sizes, lambda index: _Element(code, by_op, index).of(result)
    )


class _Element:
    """Evaluates terms at one index."""

    def __init__(self, code: Code, readers: dict[Any, Callable[[Indices], Value]], index: Indices):
        self._code, self._readers, self._index = code, readers, index
        self._values: dict[Term, Value] = {}

    def of(self, term: Term) -> Value:
        if term not in self._values:
            self._values[term] = self._evaluate(term)
        return self._values[term]

    def _evaluate(self, term: Term) -> Value:
        op = term.op
        if isinstance(op, Parameter):
            return self._readers[op](self._index)
        if term.is_known and term.numel == 1:
            number = evaluated(term)
            bits = number.view(np.int16) if number.itemsize == 2 else number
            return self._code.constant(ELEMENT_TYPES[term.dtype], bits.item())
        if formula := formula_of(op):
            return formula(*map(self.of, term.operands))
        match op:
            case Convert():
                return conversion(term.operands[0].dtype, op.dtype)(self.of(term.operands[0]))
            case Broadcast():
                return self.of(term.operands[0])
            case Check():
                self._code.require(self.of(term.operands[1]), op.reason)
                return self.of(term.operands[0])
            case Composite():
                return self.of(op.expand(*term.operands))
        raise Refusal(f"{type(op).__name__} {NO_RULE}")
