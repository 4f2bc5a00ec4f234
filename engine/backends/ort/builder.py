"""An ONNX graph under construction, as plain Python values that need neither ONNX library."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from ...ir import Node
from ...ir.dtypes import BOOL, FLOAT32, FLOAT64, INT8, INT32, INT64, UINT8, DType, Tensor
from ...ir.types import TensorType
from ...limits import check_limit
from ..recipe import Recipe
from .sizes import (
    Number,
    RefusalError,
    Shape,
    Size,
    SizeProgram,
    Symbol,
    broadcast_shapes,
    compute,
    product,
    require,
)

# ONNX's code for each dtype that a group may hold. Half precision would skip roundings.
ELEMENT_TYPES = {FLOAT32: 1, UINT8: 2, INT8: 3, INT32: 6, INT64: 7, BOOL: 9, FLOAT64: 11}

# Operands that no ONNX node computes: a group's input, a weight, and numbers of the size program.
INPUT, CONSTANT, NUMBERS = "input", "constant", "numbers"

# What rewrites may move: each element of the result comes from the same place in the inputs.
POINTWISE = {"Add", "Sub", "Mul", "Div", "Max", "Min", "Neg", "Abs", "Exp", "Sqrt", "Tanh", "Erf"}
POINTWISE |= {"Relu", "LeakyRelu", "Clip", "HardSigmoid"}
POINTWISE |= {"com.microsoft:Gelu", "com.microsoft:FastGelu"}

_COMPARISONS = {"Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual", "IsNaN"}


def _binary(op: str) -> Callable[[Operand, Any], Operand]:
    return lambda self, other: self.apply(op, other)


def _reflected(op: str) -> Callable[[Operand, Any], Operand]:
    return lambda self, other: self.builder.tensor(other, self.dtype).apply(op, self)


@dataclass(frozen=True, eq=False, repr=False)
class Operand:
    """A tensor, with the operator that computes it. `op` may have a domain: `com.microsoft:X`."""

    builder: OnnxBuilder
    op: str
    inputs: tuple[Operand | None, ...]
    dtype: DType
    shape: Shape
    attributes: dict[str, Any] = field(default_factory=dict)
    output: int = 0  # which of the operator's results this is
    recipe: Recipe | None = None  # of a constant

    __add__ = __radd__ = _binary("Add")
    __mul__ = __rmul__ = _binary("Mul")
    __sub__, __rsub__ = _binary("Sub"), _reflected("Sub")
    __truediv__, __rtruediv__ = _binary("Div"), _reflected("Div")
    __lt__, __le__ = _binary("Less"), _binary("LessOrEqual")
    __gt__, __ge__ = _binary("Greater"), _binary("GreaterOrEqual")

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def is_constant(self) -> bool:
        return self.recipe is not None

    @property
    def source(self) -> Operand:
        """The operator's first input."""
        return self.input(0)

    def input(self, position: int) -> Operand:
        operand = self.inputs[position]
        assert operand is not None
        return operand

    def value(self) -> Tensor:
        if self.recipe is None:
            raise RefusalError("a tensor argument must be a constant")
        return self.recipe.make()

    def axis(self, dim: int) -> int:
        require(-self.rank <= dim < self.rank, "a dimension is out of range")
        return dim % self.rank

    def apply(self, op: str, *others: Operand | Number, **attributes: Any) -> Operand:
        """A pointwise operator. The other operands are cast to this one's dtype."""
        operands = [self.builder.tensor(other, self.dtype) for other in others]
        dtype = BOOL if op in _COMPARISONS else self.dtype
        return self.builder.pointwise(op, self, *operands, dtype=dtype, **attributes)

    def to(self, dtype: DType) -> Operand:
        if dtype == self.dtype:
            return self
        if self.is_constant:
            return self.builder.derive(np.asarray, self, dtype, dtype=dtype)
        require(dtype in ELEMENT_TYPES, f"{dtype} is not supported")
        is_narrowing = self.dtype.kind == "f" and dtype in (UINT8, INT8)
        require(not is_narrowing, "a cast from float to a byte may differ")
        return self.builder.pointwise("Cast", self, dtype=dtype, to=ELEMENT_TYPES[dtype])

    def expand(self, shape: Shape) -> Operand:
        if shape == self.shape:
            return self
        return self.builder.emit("Expand", self.unexpanded, self.builder.ints(shape), shape=shape)

    @property
    def unexpanded(self) -> Operand:
        """A tensor that broadcasts to this one. ONNX's `Expand` copies, so it is put off."""
        return self.source if self.op == "Expand" else self

    def __repr__(self) -> str:
        return f"<{self.op} {self.dtype}>"


TensorLike: TypeAlias = Operand | Number


class OnnxBuilder:
    """Makes operands. Asking twice for the same one gives the same object."""

    node: Node  # the one being lowered

    def __init__(self) -> None:
        self.sizes = SizeProgram()
        self.alarms: list[Operand] = []  # float scalars; a NaN in one declines the call
        self._operands: dict[tuple[Any, ...], Operand] = {}
        self._checked_shapes: set[Shape] = set()

    @property
    def result_type(self) -> TensorType:
        type_ = self.node.output(0).type
        if not isinstance(type_, TensorType):
            raise RefusalError("the result is not a tensor")
        return type_

    @property
    def dtype(self) -> DType:
        """The dtype of the node's result, so torch's promotion is already applied."""
        if self.result_type.dtype is None:
            raise RefusalError("the result's dtype is unknown")
        return self.result_type.dtype

    def emit(
        self,
        op: str,
        *inputs: Operand | None,
        shape: Sequence[Size],
        dtype: DType | None = None,
        output: int = 0,
        recipe: Recipe | None = None,
        **attributes: Any,
    ) -> Operand:
        """One result of an operator. It has the first input's dtype unless told otherwise."""
        if dtype is None:
            dtype = next(filter(None, inputs)).dtype
        attributes = {k: tuple(v) if isinstance(v, list) else v for k, v in attributes.items()}
        shape = tuple(shape)
        key = (op, inputs, shape, dtype.str, output, recipe and recipe.key, *attributes.items())
        if key not in self._operands:
            require(dtype in ELEMENT_TYPES or op == CONSTANT, f"{dtype} is not supported")
            require(op == NUMBERS or not _has_symbol(attributes.values()), "an option varies")
            if op != CONSTANT:
                self._check_shape(shape, is_allocated=op != INPUT)
                data = inputs[:1] if op == "Reshape" else inputs  # a 0-d shape is an empty vector
                require(all(x is None or 0 not in x.shape for x in data), "a tensor is empty")
            self._operands[key] = Operand(
                self, op, inputs, dtype, shape, attributes, output, recipe
            )
        return self._operands[key]

    def _check_shape(self, shape: Shape, is_allocated: bool) -> None:
        # Empty tensors stay out: some of ONNX Runtime's kernels divide by a size, and die.
        if shape not in self._checked_shapes:
            for size in shape:
                require(size > 0, "a tensor is empty")
            if is_allocated:
                compute(_check_allocation, product(shape))
                self._checked_shapes.add(shape)

    def pointwise(self, op: str, *inputs: Operand, dtype: DType, **attributes: Any) -> Operand:
        compact = [operand.unexpanded for operand in inputs]
        shape = broadcast_shapes(*(operand.shape for operand in compact))
        result = self.emit(op, *compact, shape=shape, dtype=dtype, **attributes)
        return result.expand(broadcast_shapes(*(operand.shape for operand in inputs)))

    def constant(self, array: Tensor) -> Operand:
        return self.derive(np.asarray, array, shape=array.shape, dtype=array.dtype)

    def derive(
        self,
        function: Callable[..., Tensor],
        *arguments: Any,
        shape: Sequence[Size] | None = None,
        dtype: DType | None = None,
    ) -> Operand:
        """A constant computed from others, by default of the first one's shape and dtype."""
        operands = [argument for argument in arguments if isinstance(argument, Operand)]
        require(all(operand.is_constant for operand in operands), "weights must be constants")
        sources = tuple(a.recipe if isinstance(a, Operand) else a for a in arguments)
        return self.emit(
            CONSTANT,
            shape=operands[0].shape if shape is None else shape,
            dtype=operands[0].dtype if dtype is None else dtype,
            recipe=Recipe(function, sources),
        )

    def tensor(self, value: TensorLike, dtype: DType) -> Operand:
        """A tensor or a number, as a tensor of this dtype."""
        if isinstance(value, Operand):
            return value.to(dtype)
        return self.numbers([value], (), dtype)

    def ints(self, values: Sequence[Size]) -> Operand:
        """An int64 vector, as ONNX takes shapes and axes."""
        return self.numbers(values, (len(values),), INT64)

    def numbers(self, values: Sequence[Number], shape: tuple[int, ...], dtype: DType) -> Operand:
        if _has_symbol(values):
            return self.emit(NUMBERS, shape=shape, dtype=dtype, values=tuple(values))
        return self.constant(array_of(values, dtype).reshape(shape))

    def decline_if_nan(self, x: Operand) -> None:
        """Leave to NumPy any call in which `x` holds a NaN. It costs one read of `x`."""
        self.alarms.append(self._magnitude(x))

    def decline_unless_finite(self, x: Operand) -> None:
        self.alarms.append(self._magnitude(x) * 0)

    def decline_unless(self, condition: Operand) -> None:
        """The same for a call in which any element of the condition is false."""
        self.decline_if_nan(0 / condition.to(FLOAT32))

    def _magnitude(self, x: Operand) -> Operand:
        while x.op in ("Expand", "Reshape", "Transpose"):
            x = x.source
        x = x.to(FLOAT32)
        return self.emit("ReduceL1", x, shape=(), keepdims=0) if x.rank else x


def array_of(values: Sequence[Any], dtype: DType) -> Tensor:
    """Torch wraps some numbers that do not fit and raises on others, so NumPy's kernels decide."""
    try:
        with np.errstate(over="raise", invalid="raise"):
            return np.array(values, dtype)
    except (ArithmeticError, TypeError, ValueError) as error:
        raise RefusalError(f"a number does not fit in {dtype}") from error


def _check_allocation(elements: int) -> None:
    check_limit("allocation_bytes", elements * FLOAT32.itemsize)


def _has_symbol(values: Iterable[Any]) -> bool:
    return any(_has_symbol(v) if isinstance(v, tuple) else isinstance(v, Symbol) for v in values)


def in_order(results: Iterable[Operand]) -> list[Operand]:
    """The results and all that they depend on, each after its inputs."""
    ordered: dict[Operand, None] = {}
    pending = list(results)[::-1]
    while pending:
        operand = pending[-1]
        missing = [x for x in operand.inputs if x is not None and x not in ordered]
        if missing:
            pending.extend(reversed(missing))
        else:
            ordered[pending.pop()] = None
    return list(ordered)
