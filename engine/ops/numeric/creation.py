"""New tensors: constant, evenly spaced, or made of script values."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ...errors import ExecutionError
from ...ir.dtypes import (
    BFLOAT16,
    FLOAT16,
    FLOAT32,
    INT64,
    DType,
    Scalar,
    Tensor,
    is_complex,
    is_integral,
)
from ...ir.node import Node
from ...ir.types import BOOL, COMPLEX, FLOAT, INT, ListType, Type
from ..checks import check_allocation, require
from ..promotion import result_type
from ..registry import op
from .conversion import convert, dtype_or
from .memory import allocate, allocate_like, check_strided
from .operands import NUMBERS, REALS, Operand, cast, cast_exactly

OPTIONS = "*, int? dtype=None, int? layout=None, Device? device=None, bool? pin_memory=None"
LIKE_OPTIONS = f"{OPTIONS}, int? memory_format=None"
LONG_OPTIONS = OPTIONS.replace("dtype=None", "dtype=4")
_LITERAL_OPTIONS = "*, int? dtype=None, Device? device=None"
_EXAMPLES: dict[Type, Scalar] = {BOOL: False, INT: 0, FLOAT: 0.0, COMPLEX: 0j}

# What follows the `*` of a factory's schema: dtype, layout, device, pin_memory, memory_format.
Options = tuple[Any, ...]


def chosen_dtype(options: Options, default: DType = FLOAT32) -> DType:
    dtype, layout = options[:2]
    check_strided(layout)
    return dtype_or(dtype, default)


def _filled(tensor: Tensor, value: Scalar) -> Tensor:
    may_overflow = tensor.size == 1 and tensor.dtype in (FLOAT16, BFLOAT16)  # as in torch
    tensor[...] = (cast if may_overflow else cast_exactly)(value, tensor.dtype)
    return tensor


@op(f"aten::zeros(int[] size, {OPTIONS}) -> Tensor")
def zeros(size: list[int], *options: Any) -> Tensor:
    return allocate(size, chosen_dtype(options))


@op(f"aten::empty.memory_format(int[] size, {LIKE_OPTIONS}) -> Tensor", layout=None)
def empty(size: list[int], *options: Any) -> Tensor:
    return allocate(size, chosen_dtype(options), options[-1])


@op(f"aten::ones(int[] size, {OPTIONS}) -> Tensor")
def ones(size: list[int], *options: Any) -> Tensor:
    return full(size, 1.0, *options)


@op(f"aten::full(int[] size, Scalar fill_value, {OPTIONS}) -> Tensor")
def full(size: list[int], value: Scalar, *options: Any) -> Tensor:
    return _filled(allocate(size, chosen_dtype(options, result_type(value))), value)


@op(f"aten::scalar_tensor(Scalar s, {OPTIONS}) -> Tensor")
def scalar_tensor(value: Scalar, *options: Any) -> Tensor:
    return _filled(zeros([], *options), value)


@op(
    f"aten::zeros_like(Tensor self, {LIKE_OPTIONS}) -> Tensor",
    f"aten::empty_like(Tensor self, {LIKE_OPTIONS}) -> Tensor",
    layout=None,
)
def zeros_like(model: Tensor, *options: Any) -> Tensor:
    return allocate_like(model, chosen_dtype(options, model.dtype), options[-1])


@op(f"aten::ones_like(Tensor self, {LIKE_OPTIONS}) -> Tensor", layout=None)
def ones_like(model: Tensor, *options: Any) -> Tensor:
    return full_like(model, 1, *options)


@op(f"aten::full_like(Tensor self, Scalar fill_value, {LIKE_OPTIONS}) -> Tensor", layout=None)
def full_like(model: Tensor, value: Scalar, *options: Any) -> Tensor:
    return _filled(zeros_like(model, *options), value)


@op(
    f"aten::new_zeros(Tensor self, int[] size, {OPTIONS}) -> Tensor",
    f"aten::new_empty(Tensor self, int[] size, {OPTIONS}) -> Tensor",
)
def new_zeros(model: Tensor, size: list[int], *options: Any) -> Tensor:
    return allocate(size, chosen_dtype(options, model.dtype))


@op(f"aten::new_ones(Tensor self, int[] size, {OPTIONS}) -> Tensor")
def new_ones(model: Tensor, size: list[int], *options: Any) -> Tensor:
    return new_full(model, size, 1, *options)


@op(f"aten::new_full(Tensor self, int[] size, Scalar fill_value, {OPTIONS}) -> Tensor")
def new_full(model: Tensor, size: list[int], value: Scalar, *options: Any) -> Tensor:
    return _filled(new_zeros(model, size, *options), value)


# Longer forms come first, or a call by position would take the extra number for a dtype.
@op(f"aten::eye.m(int n, int m, {OPTIONS}) -> Tensor")
def eye(rows: int, columns: int, *options: Any) -> Tensor:
    matrix = zeros([rows, columns], *options)
    np.fill_diagonal(matrix, 1)
    return matrix


@op(f"aten::eye(int n, {OPTIONS}) -> Tensor")
def square_eye(size: int, *options: Any) -> Tensor:
    return eye(size, size, *options)


@op(f"aten::arange.start_step(Scalar start, Scalar end, Scalar step=1, {OPTIONS}) -> Tensor")
def arange(start: float, end: float, step: float, *options: Any) -> Tensor:
    is_whole = all(isinstance(bound, int) for bound in (start, end, step))
    dtype = REALS.admit(chosen_dtype(options, INT64 if is_whole else FLOAT32))
    if dtype == INT64:
        start, end, step, is_whole = int(start), int(end), int(step), True
    if step == 0 or (end - start) * step < 0 or not math.isfinite(end - start):
        raise ExecutionError(f"cannot count from {start} to {end} in steps of {step}")
    count = int(-((start - end) // step)) if is_whole else math.ceil((end - start) / step)
    if is_integral(dtype):
        start, step = int(start), int(step)
    check_allocation([count], INT64)
    return cast(np.arange(count) * step + start, dtype)


@op(f"aten::arange.start(Scalar start, Scalar end, {OPTIONS}) -> Tensor")
def arange_between(start: float, end: float, *options: Any) -> Tensor:
    return arange(start, end, 1, *options)


@op(f"aten::arange(Scalar end, {OPTIONS}) -> Tensor")
def arange_to(end: float, *options: Any) -> Tensor:
    return arange(0, end, 1, *options)


def _end_points(start: Operand, end: Operand, options: Options) -> tuple[Any, Any, DType]:
    require(np.ndim(start) == np.ndim(end) == 0, "start and end must be numbers or 0-d tensors")
    first, last = np.asarray(start).item(), np.asarray(end).item()
    dtype = NUMBERS.admit(chosen_dtype(options, result_type(first, last, 0.0)))
    if is_integral(dtype):
        first, last = cast_exactly(first, dtype).item(), cast_exactly(last, dtype).item()
    return first, last, dtype


def _line(first: Any, last: Any, steps: int) -> Any:
    """Each half is measured from its own end, so that both ends are exact."""
    check_allocation([steps], INT64)
    index, step = np.arange(steps), (last - first) / max(steps - 1, 1)
    is_early = index < max(steps // 2, 1)
    return np.where(is_early, first + step * index, last - step * (steps - 1 - index))


_BOUNDS = [f"{a} start, {b} end" for a in ("Scalar", "Tensor") for b in ("Scalar", "Tensor")]


@op(*(f"aten::linspace({bounds}, int steps, {OPTIONS}) -> Tensor" for bounds in _BOUNDS))
def linspace(start: Operand, end: Operand, steps: int, *options: Any) -> Tensor:
    first, last, dtype = _end_points(start, end, options)
    return cast(_line(first, last, steps), dtype)


@op(
    *(f"aten::logspace({ends}, int steps, float base=10., {OPTIONS}) -> Tensor" for ends in _BOUNDS)
)
def logspace(start: Operand, end: Operand, steps: int, base: float, *options: Any) -> Tensor:
    first, last, dtype = _end_points(start, end, options)
    return cast(
        np.power(base + 0j if is_complex(dtype) else base, _line(first, last, steps)), dtype
    )


def _literal_schemas(parameter: str) -> list[str]:
    return [
        f"aten::tensor({parameter}, {_LITERAL_OPTIONS}, bool requires_grad=False) -> Tensor",
        f"aten::as_tensor({parameter}, {_LITERAL_OPTIONS}) -> Tensor",
    ]


@op(*(schema for element in _EXAMPLES for schema in _literal_schemas(f"{element} t")))
def tensor_of_number(number: Scalar, dtype: int | None, *placement: Any) -> Tensor:
    natural = result_type(number)
    return cast(cast(number, natural), dtype_or(dtype, natural))


@op(f"aten::as_tensor(Tensor(a) data, {_LITERAL_OPTIONS}) -> Tensor(a)")
def as_tensor(tensor: Tensor, dtype: int | None, device: Any) -> Tensor:
    return convert(tensor, dtype_or(dtype, tensor.dtype))


@op(*_literal_schemas("t[] data"), takes_node=True)
def tensor_of_list(node: Node) -> Callable[..., Tensor]:
    """The static type decides the dtype, since an empty list has no item to show it."""
    element = node.inputs[0].type
    while isinstance(element, ListType):
        element = element.element

    def kernel(data: list[Any], dtype: int | None, *placement: Any) -> Tensor:
        if element not in _EXAMPLES:
            raise ExecutionError(f"Input must be of ints, floats, or bools, got {element}")
        natural = result_type(_EXAMPLES[element])
        check_allocation(_nested_shape(data), natural)
        return cast(np.array(data, natural), dtype_or(dtype, natural))

    return kernel


def _nested_shape(data: Any) -> list[int]:
    if not isinstance(data, list):
        return []
    return [len(data), *_nested_shape(data[0])] if data else [0]


def _triangle_indices(name: str, indices: Callable[..., Any]) -> None:
    @op(f"aten::{name}(int row, int col, int offset=0, {LONG_OPTIONS}) -> Tensor")
    def kernel(rows: int, columns: int, offset: int, *options: Any) -> Tensor:
        check_allocation([rows, columns], INT64)
        return cast(np.stack(indices(rows, offset, columns)), chosen_dtype(options, INT64))


_triangle_indices("tril_indices", np.tril_indices)
_triangle_indices("triu_indices", np.triu_indices)


@op(f"aten::range.step(Scalar start, Scalar end, Scalar step=1, {OPTIONS}) -> Tensor")
def closed_range(start: float, end: float, step: float, *options: Any) -> Tensor:
    """As `arange`, but the end is included."""
    dtype = REALS.admit(chosen_dtype(options))
    if is_integral(dtype):
        start, end, step = int(start), int(end), int(step)
    steps = arange(0, math.floor((end - start) / step) + 1, 1, None, None)
    return cast(steps * step + start, dtype)


@op(f"aten::range(Scalar start, Scalar end, {OPTIONS}) -> Tensor")
def closed_unit_range(start: float, end: float, *options: Any) -> Tensor:
    return closed_range(start, end, 1, *options)
