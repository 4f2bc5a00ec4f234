"""Casts, copies and fills, and the passage between tensors and script values."""

from typing import Any

import numpy as np

from ...errors import ExecutionError
from ...ir.dtypes import (
    BOOL,
    FLOAT64,
    INT64,
    SCALAR_TYPES,
    DType,
    Scalar,
    Tensor,
    dtype_of_code,
    is_complex,
    is_floating,
)
from ...ir.objects import Device
from ...ir.operators import Effects
from ...limits import check_limit
from ..checks import widened
from ..layouts import like_first, looks_channels_last
from ..registry import check_no_partial_overlap, check_writable, op
from .memory import CONTIGUOUS, PRESERVE, allocate_like, check_strided, has_format
from .operands import Operand, cast, cast_exactly

_MAY_RETURN_SELF = Effects(aliases=("self",))
_FLAGS = "bool non_blocking=False, bool copy=False"
_FORMAT = "int? memory_format=None"
_PLACEMENT = "int? dtype=None, int? layout=None, Device? device=None, bool? pin_memory=None"
_BYTES_PER_LIST_ITEM = 32


def convert(
    tensor: Tensor, dtype: DType, copy: bool = False, memory_format: int | None = None
) -> Tensor:
    """The tensor itself if nothing has to change and no copy is asked for."""
    keeps_format = memory_format in (None, PRESERVE) or has_format(tensor, memory_format or 0)
    passes_for_it = memory_format == CONTIGUOUS and not looks_channels_last(tensor)  # as in torch
    if dtype == tensor.dtype and (keeps_format or passes_for_it) and not copy:
        return tensor
    if keeps_format and tensor.flags.c_contiguous:
        return tensor.copy() if dtype == tensor.dtype else cast(tensor, dtype)
    result = allocate_like(tensor, dtype, memory_format)
    result[...] = cast(tensor, dtype)
    return result


def dtype_or(code: int | None, default: DType) -> DType:
    return default if code is None else dtype_of_code(code)


# A model's `device` arguments are ignored: where it runs is decided when it is loaded.
@op(
    f"aten::to.device(Tensor(a) self, Device device, int dtype, {_FLAGS}, {_FORMAT}) -> Tensor(a)",
    f"aten::to.prim_Device(Tensor(a) self, Device? device, int? dtype=None, {_FLAGS}) -> Tensor(a)",
)
def to_device(tensor: Tensor, device: Device | None, *options: Any) -> Tensor:
    return to_dtype(tensor, *options)


@op(
    f"aten::to.dtype(Tensor(a) self, int dtype, {_FLAGS}, {_FORMAT}) -> Tensor(a)",
    f"aten::to.prim_dtype(Tensor(a) self, int? dtype=None, {_FLAGS}) -> Tensor(a)",
)
def to_dtype(
    tensor: Tensor,
    dtype: int | None,
    non_blocking: bool,
    copy: bool,
    memory_format: int | None = None,
) -> Tensor:
    return convert(tensor, dtype_or(dtype, tensor.dtype), copy, memory_format)


@op(f"aten::to.other(Tensor(a) self, Tensor other, {_FLAGS}, {_FORMAT}) -> Tensor(a)")
def to_other(
    tensor: Tensor, other: Tensor, non_blocking: bool, copy: bool, memory_format: int | None
) -> Tensor:
    return convert(tensor, other.dtype, copy, memory_format)


@op(f"aten::to.dtype_layout(Tensor(a) self, *, {_PLACEMENT}, {_FLAGS}, {_FORMAT}) -> Tensor(a)")
def to_placement(
    tensor: Tensor, dtype: int | None, layout: int | None, device: Any, pin: Any, *options: Any
) -> Tensor:
    check_strided(layout)
    return to_dtype(tensor, dtype, *options)


@op(f"aten::to.prim_other(Tensor(a) self, {_FLAGS}) -> Tensor(a)")
def to_itself(tensor: Tensor, non_blocking: bool, copy: bool) -> Tensor:
    return convert(tensor, tensor.dtype, copy)


@op(
    f"aten::_to_copy(Tensor self, *, {_PLACEMENT}, bool non_blocking=False, {_FORMAT}) -> Tensor",
    layout=None,
)
def to_copy(tensor: Tensor, *options: Any) -> Tensor:
    *placement, memory_format = options
    return to_placement(tensor, *placement, True, memory_format)


@op("aten::type_as(Tensor self, Tensor other) -> Tensor", effects=_MAY_RETURN_SELF)
def type_as(tensor: Tensor, other: Tensor) -> Tensor:
    return convert(tensor, other.dtype)


def _named_cast(name: str, dtype: DType) -> None:
    schema = f"aten::_cast_{name}(Tensor self, bool non_blocking=False) -> Tensor"
    op(schema, effects=_MAY_RETURN_SELF)(lambda tensor, non_blocking: convert(tensor, dtype))


for _scalar_type in SCALAR_TYPES[:8]:
    _named_cast(_scalar_type.name, _scalar_type.dtype)


@op(
    "aten::cpu(Tensor(a) self) -> Tensor(a)",
    "aten::cuda(Tensor(a) self) -> Tensor(a)",
    "aten::detach_(Tensor(a) self) -> Tensor(a)",
    "aten::lift_fresh(Tensor(a) self) -> Tensor(a)",
    "aten::pin_memory(Tensor(a) self, Device? device=None) -> Tensor(a)",
    "aten::requires_grad_(Tensor(a) self, bool requires_grad=True) -> Tensor(a)",
    "aten::resolve_conj(Tensor(a) self) -> Tensor(a)",
    "aten::resolve_neg(Tensor(a) self) -> Tensor(a)",
    expression="{0}",
)
def unchanged(tensor: Tensor, *ignored: Any) -> Tensor:
    return tensor


@op(
    "aten::alias(Tensor(a) self) -> Tensor(a)",
    "aten::detach(Tensor(a) self) -> Tensor(a)",
    "prim::data(Tensor(a) a) -> Tensor(a)",
    expression="{0}.view()",
)
def alias(tensor: Tensor) -> Tensor:
    """A view of its own, so that reshaping it in place leaves the original as it is."""
    return tensor.view()


@op(f"aten::clone(Tensor self, *, {_FORMAT}) -> Tensor", layout=None)
def clone(tensor: Tensor, memory_format: int | None = None) -> Tensor:
    return convert(tensor, tensor.dtype, True, memory_format)


@op(
    "aten::copy_(Tensor(a!) self, Tensor src, bool non_blocking=False) -> Tensor(a!)",
    "aten::copy_.Tensor(Tensor(a!) self, Tensor other) -> Tensor(a!)",
    "aten::copy_.int(Tensor(a!) self, int other) -> Tensor(a!)",
    "aten::copy_.float(Tensor(a!) self, float other) -> Tensor(a!)",
)
def copy_into(target: Tensor, source: Operand, non_blocking: bool = False) -> Tensor:
    check_writable(target)
    check_no_partial_overlap(target, source)
    values = cast(source, target.dtype)
    if values.ndim > target.ndim:
        raise ExecutionError(f"cannot copy shape {list(values.shape)} into {list(target.shape)}")
    target[...] = values
    return target


@op("aten::copy(Tensor self, Tensor src, bool non_blocking=False) -> Tensor", layout=like_first)
def copy_like(model: Tensor, source: Tensor, non_blocking: bool) -> Tensor:
    return copy_into(allocate_like(model, model.dtype, None), source)


@op(
    "aten::fill.Scalar(Tensor self, Scalar value) -> Tensor",
    "aten::fill.Tensor(Tensor self, Tensor value) -> Tensor",
    inplace=True,
    layout=like_first,
)
def fill(model: Tensor, value: Operand) -> Tensor:
    if np.ndim(value):
        raise ExecutionError("fill_ only supports a 0-dimension value tensor")
    return copy_like(model, cast_exactly(value, model.dtype), False)


@op("aten::zero(Tensor self) -> Tensor", inplace=True, layout=like_first)
def zero(model: Tensor) -> Tensor:
    return allocate_like(model, model.dtype, None)


@op("prim::NumToTensor.Scalar(Scalar a) -> Tensor", "prim::NumToTensor.bool(bool a) -> Tensor")
def number_to_tensor(number: Scalar) -> Tensor:
    return np.array(number)


@op("aten::item(Tensor self) -> Scalar")
def item(tensor: Tensor) -> Any:
    if tensor.size != 1:
        raise ExecutionError(f"a Tensor with {tensor.size} elements cannot be converted to Scalar")
    return tensor.item()


@op("aten::Bool.Tensor(Tensor a) -> bool", "aten::is_nonzero(Tensor self) -> bool")
def to_bool(tensor: Tensor) -> bool:
    if tensor.size != 1:
        raise ExecutionError(f"Boolean value of Tensor with {tensor.size} values is ambiguous")
    return bool(tensor.item())


@op("aten::Int.Tensor(Tensor a) -> int")
def to_int(tensor: Tensor) -> Any:
    value = item(tensor)
    return value if type(value) is int else cast_exactly(value, INT64).item()


@op("aten::Float.Tensor(Tensor a) -> float")
def to_float(tensor: Tensor) -> Any:
    value = item(tensor)
    return value if type(value) is float else cast_exactly(value, FLOAT64).item()


@op("aten::ScalarImplicit(Tensor a) -> Scalar")
def implicit_scalar(tensor: Tensor) -> Any:
    if tensor.ndim:
        raise ExecutionError("Cannot input a tensor of dimension other than 0 as a scalar argument")
    return tensor.item()


@op("aten::IntImplicit(Tensor a) -> int")
def implicit_int(tensor: Tensor) -> int:
    if tensor.dtype.kind not in "iu":
        raise ExecutionError(
            f"Cannot input a tensor of type {tensor.dtype} as an integral argument"
        )
    return int(implicit_scalar(tensor))


@op("aten::FloatImplicit(Tensor a) -> float")
def implicit_float(tensor: Tensor) -> float:
    return float(implicit_scalar(tensor))


@op("aten::ComplexImplicit(Tensor a) -> complex")
def implicit_complex(tensor: Tensor) -> complex:
    return complex(implicit_scalar(tensor))


@op("prim::tolist(Tensor self, int dim, int type) -> Any")
def to_list(tensor: Tensor, rank: int, element_code: int) -> Any:
    """`element_code` counts through int, float, bool and complex."""
    dtype = tensor.dtype
    fits = (dtype.kind in "iu", is_floating(dtype), dtype == BOOL, is_complex(dtype))
    if rank != tensor.ndim or not fits[element_code]:
        raise ExecutionError(
            f"the annotation of tolist() does not match a {tensor.ndim}-d tensor of {dtype}"
        )
    check_limit("allocation_bytes", tensor.size * _BYTES_PER_LIST_ITEM)
    return widened(tensor).tolist()


@op("aten::_shape_as_tensor(Tensor self) -> Tensor")
def shape_as_tensor(tensor: Tensor) -> Tensor:
    return np.array(tensor.shape, INT64)
