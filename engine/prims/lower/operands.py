"""What rules get as arguments, and torch's ways of reading them.

A tensor is a `Term`, an int is a `Size`, a number that only the call will tell is a `Number`, and
any other constant is itself.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np

from ...ir.dtypes import BOOL, FLOAT64, INT64, DType, dtype_of_code, is_floating
from ...ir.refusal import Refusal, require
from ...ir.sizes import Polynomial, Size, example_of, fixed, slope, symbols_of
from ...ops.promotion import result_type
from ...ops.quantized.tensor import Quantizer
from ..elementwise import NARROW, checked, convert, is_finite, widen
from ..term import Term, literal


@dataclass(frozen=True, eq=False)
class Number:
    """A script float, int or bool. Unlike a 0-d tensor it has no say in promotion."""

    term: Term  # of float64, int64 or bool, without axes

    def __bool__(self) -> bool:
        raise Refusal("its condition depends on tensor data")


@dataclass(frozen=True, eq=False)
class Quantized:
    """A tensor of integers, with one scale and zero point."""

    term: Term
    quantizer: Quantizer


@dataclass(frozen=True, eq=False)
class Nested:
    """Sequences of several lengths, as [batch, length, width] with anything in the padding."""

    term: Term
    is_padding: Term


UNCOMPUTED = object()  # a result that a rule leaves out. The node is refused if it is used.


def promoted(*operands: Any) -> DType:
    """The dtype that torch computes with."""

    def stand_in(operand: Any) -> Any:
        if isinstance(operand, Term):
            return np.empty((0,) * min(operand.ndim, 1), operand.dtype)
        if isinstance(operand, Number):
            return operand.term.dtype.type(0).item()
        require(isinstance(operand, int | float | Polynomial), "an argument is no real number")
        return 0 if isinstance(operand, Polynomial) else operand

    return result_type(*map(stand_in, operands))


def as_term(operand: Any, dtype: DType) -> Term:
    """A number that does not fit is refused: some operators wrap it, and others raise."""
    if isinstance(operand, Term):
        return convert(operand, dtype)
    if isinstance(operand, Number):
        return convert(_fitting(operand.term, dtype), dtype)
    if dtype == BOOL and isinstance(operand, int | float):
        return literal(bool(operand), BOOL)
    if isinstance(operand, float) and not is_floating(dtype):
        require(abs(operand) < 2.0**63, "a float fits no integer")
        operand = int(operand)
    if dtype.kind in "iu" and dtype != INT64:
        limits = np.iinfo(dtype)
        require(limits.min <= operand <= limits.max, f"a number does not fit {dtype}")
    elif is_floating(dtype) and isinstance(operand, int | float) and np.isfinite(float(operand)):
        with np.errstate(over="ignore"):
            require(np.isfinite(dtype.type(operand)), f"a number does not fit {dtype}")
    wide = INT64 if dtype == BOOL else NARROW.get(dtype, dtype)
    return convert(literal(operand, wide), dtype)


def _fitting(number: Term, dtype: DType) -> Term:
    """The same for a number that only the call will tell, which is then declined."""
    if dtype in (BOOL, INT64, FLOAT64) or number.dtype == BOOL:
        return number
    limits_of: Any = ml_dtypes.finfo if is_floating(dtype) else np.iinfo
    limits = limits_of(dtype)
    wide = convert(number, FLOAT64)
    fits = (wide >= float(limits.min)) & (wide <= float(limits.max))
    return checked(number, fits | ~is_finite(wide), f"a number does not fit {dtype}")


def as_wide(operand: Any, dtype: DType) -> Term:
    """Rounded to `dtype`, in the dtype that its arithmetic is done in."""
    return widen(as_term(operand, dtype))


def as_own_term(number: Any) -> Term:
    """A script number in the widest dtype of its kind."""
    dtype = promoted(number)
    return as_term(number, FLOAT64 if is_floating(dtype) else dtype)


def dtype_or(code: int | None, default: DType) -> DType:
    return default if code is None else dtype_of_code(fixed(code))


def axis_of(dim: Size, rank: int) -> int:
    require(rank > 0, "a 0-d tensor has no dimensions")
    require(-rank <= fixed(dim) < rank, "a dimension is out of range")
    return fixed(dim) % rank


def axes_of(dims: Size | Sequence[Size], rank: int) -> list[int]:
    """One dimension, or a list in which none may repeat."""
    axes = [axis_of(dim, rank) for dim in (dims if isinstance(dims, Sequence) else [dims])]
    require(len(set(axes)) == len(axes), "a dimension is named twice")
    return axes


def per_axis(option: Size | Sequence[Size], count: int) -> tuple[int, ...]:
    """Torch lets one number stand for all the axes."""
    values = tuple(map(fixed, option if isinstance(option, Sequence) else [option]))
    return values * count if len(values) == 1 else values


def from_start(index: Size, size: Size) -> Size:
    """A negative index counts from the end."""
    loops = (symbol for symbol in symbols_of(index) if symbol.is_loop_index)
    is_rising = any(example_of(slope(index, loop) or 0) > 0 for loop in loops)
    if is_rising and example_of(index) < 0:  # as `t - 1`, whose sign changes during the loop
        require(-size <= index < size, "an index is out of range")
        return index % size
    return index if index >= 0 else index + size
