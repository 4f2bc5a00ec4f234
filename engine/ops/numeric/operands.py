"""Turns a NumPy function into a pointwise kernel with torch's promotion, rounding and refusals."""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy import asarray, ndarray

from ...errors import ExecutionError
from ...ir.dtypes import BFLOAT16, BOOL, BY_DTYPE, FLOAT32, FLOAT64, INT64, DType, Scalar, Tensor
from ..checks import check_broadcast, widened
from ..promotion import floating, math_type, result_type

Operand = Tensor | Scalar
Formula = Callable[..., Any]  # on arrays of one dtype; may give a NumPy scalar for 0-d ones
TensorKernel = Callable[..., Tensor]

# The numbers that leave a tensor's dtype as it is, in NumPy as in torch.
_ABSORBED_NUMBERS = {"b": (), "i": (int,), "f": (float, int)}
_TRACED = {FLOAT64, INT64}  # the dtypes of the 0-d tensors that a trace makes of numbers
_WORTH_CHECKING = 1 << 20  # elements that two operands could broadcast to


class Domain(NamedTuple):
    """The kinds of dtype that an operator takes, by NumPy's letters."""

    kinds: str
    to_float: bool = False  # integers are computed as float32

    def admit(self, dtype: DType) -> DType:
        """The dtype of the result for operands of `dtype`."""
        if ("f" if dtype == BFLOAT16 else dtype.kind) not in self.kinds:
            raise ExecutionError(f"not implemented for '{BY_DTYPE[dtype].name}' tensors")
        return floating(dtype) if self.to_float else dtype


EVERYTHING = Domain("biufc")
NUMBERS = Domain("iufc")
ORDERED = Domain("biuf")
REALS = Domain("iuf")
FLOATS = Domain("f")
INEXACT = Domain("fc")
INTEGERS = Domain("iu")
BITS = Domain("biu")
AS_INEXACT = Domain("biufc", to_float=True)
AS_FLOAT = Domain("biuf", to_float=True)


def cast(value: Any, dtype: DType) -> Tensor:
    """`value` as a tensor of `dtype`, without a copy if it is one. Integers wrap, as in C."""
    tensor: Tensor = np.asanyarray(value)
    if tensor.dtype == dtype:
        return tensor
    if tensor.dtype.kind == "c" and dtype.kind not in "cb":
        tensor = tensor.real
    if dtype.kind == "u" and tensor.dtype.kind not in "biu":
        tensor = tensor.astype(INT64)  # a negative float has no defined unsigned value
    return tensor.astype(dtype)


def cast_exactly(value: Operand, dtype: DType) -> Tensor:
    """As `cast`, but refuses a number that does not fit, as torch does for fills and bounds."""
    if not isinstance(value, ndarray) and _overflows(value, dtype):
        name = BY_DTYPE[dtype].name
        raise ExecutionError(f"value {value} cannot be converted to type {name} without overflow")
    return cast(value, dtype)


def _overflows(value: Scalar, dtype: DType) -> bool:
    if dtype.kind in "bc":
        return False
    if value.imag:
        return True
    if dtype.kind in "iu":
        lowest, highest = value_range(dtype)
        if dtype.kind == "u" and isinstance(value, int):
            lowest = -highest  # torch lets a negative int wrap around
        return not lowest <= value.real <= highest
    return value_range(dtype)[1] < abs(value.real) < np.inf


@cache
def value_range(dtype: DType) -> tuple[float, float]:
    if dtype.kind in "iu":
        return np.iinfo(dtype).min, np.iinfo(dtype).max
    largest = np.nextafter(np.array(np.inf, dtype), np.array(0, dtype)).item()
    return -largest, largest


def narrow(result: Any, dtype: DType) -> Tensor:
    """Round what was computed for operands of `dtype`. A test's or a magnitude's dtype stays."""
    tensor = asarray(result)
    is_widened = tensor.dtype.kind == "f" and dtype.kind != "c"
    return cast(tensor, dtype) if is_widened else tensor


def apply(formula: Formula, domain: Domain, *operands: Operand) -> Tensor:
    dtype = domain.admit(result_type(*operands))
    check_broadcast(dtype, *operands)
    return narrow(formula(*[widened(cast(operand, dtype)) for operand in operands]), dtype)


def unary(formula: Formula, domain: Domain) -> TensorKernel:
    """Arguments after the tensor reach the formula as they are."""
    native = FLOAT32 if "f" in domain.kinds else None

    def kernel(tensor: Tensor, *options: Any) -> Tensor:
        if tensor.dtype is native:
            return asarray(formula(tensor, *options))
        dtype = domain.admit(tensor.dtype)
        return narrow(formula(widened(cast(tensor, dtype)), *options), dtype)

    return kernel


def binary(formula: Formula, domain: Domain, *, keeps_number_wide: bool = False) -> TensorKernel:
    """The formula's second operand may be a Python number.

    `keeps_number_wide`: a lone second operand is not first rounded to half precision.
    """
    natives = {d for d in (BOOL, INT64, FLOAT32, FLOAT64) if d.kind in domain.kinds}
    natives = {dtype for dtype in natives if domain.admit(dtype) == dtype}

    def kernel(left: Any, right: Any) -> Tensor:
        if type(left) is ndarray and (dtype := left.dtype) in natives:
            if type(right) is not ndarray:
                if type(right) in _ABSORBED_NUMBERS[dtype.kind]:
                    return asarray(formula(left, right))
            elif right.dtype is dtype:
                if left.size * right.size > _WORTH_CHECKING:
                    check_broadcast(dtype, left, right)
                return asarray(formula(left, right))
            elif right.ndim == 0 < left.ndim and dtype.kind == "f" and right.dtype in _TRACED:
                return asarray(formula(left, right.astype(dtype)))
        dtype = domain.admit(result_type(left, right))
        check_broadcast(dtype, left, right)
        if not (keeps_number_wide and np.size(right) == 1):
            right = cast(right, dtype)
        return narrow(formula(widened(cast(left, dtype)), cast(right, math_type(dtype))), dtype)

    return kernel


def in_double(formula: Formula) -> Formula:
    """Run a formula that needs the headroom on flat float64 arrays of one length."""

    def kernel(first: Tensor, *rest: Operand) -> Tensor:
        operands = np.broadcast_arrays(first, *(cast(operand, first.dtype) for operand in rest))
        result = formula(*(cast(operand, FLOAT64).ravel() for operand in operands))
        return cast(result, first.dtype).reshape(operands[0].shape)

    return kernel


def unary_schemas(*names: str) -> list[str]:
    return [f"aten::{name}(Tensor self) -> Tensor" for name in names]


def tensor_schemas(*names: str) -> list[str]:
    return [f"aten::{name}(Tensor self, Tensor other) -> Tensor" for name in names]


def binary_schemas(*names: str, options: str = "") -> list[str]:
    """For each name, the overloads whose second operand is a tensor and a number."""
    return [
        f"aten::{name}.{kind}(Tensor self, {kind} other{options}) -> Tensor"
        for name in names
        for kind in ("Tensor", "Scalar")
    ]


def reflected_schemas(*names: str) -> list[str]:
    return [f"aten::{name}.Scalar_Tensor(Scalar self, Tensor other) -> Tensor" for name in names]


def operand_schemas(name: str, first: str, second: str) -> list[str]:
    """The overloads of a special function, either of whose operands may be a number."""
    kinds = (("Tensor", "Tensor"), ("Scalar", "Tensor"), ("Tensor", "Scalar"))
    return [f"aten::{name}({a} {first}, {b} {second}) -> Tensor" for a, b in kinds]
