"""Tensors made from sizes and numbers. The dtype among their options is the result's own."""

from functools import partial
from typing import Any

from ....ir.dtypes import FLOAT32, INT64
from ....ir.types import INT
from ..builder import OnnxBuilder, Operand, TensorLike
from ..sizes import Number, Size, compute, require
from ..table import lowers
from ..tensors import count_up, require_dtype

_TENSOR_OPTIONS = 4  # dtype, layout, device, pin_memory


@lowers("aten::full")
def full(onnx: OnnxBuilder, shape: list[Size], value: TensorLike, *options: Any) -> Operand:
    return onnx.tensor(value, onnx.dtype).expand(tuple(shape))


@lowers("aten::full_like", "aten::fill")
def full_like(onnx: OnnxBuilder, x: Operand, value: TensorLike, *options: Any) -> Operand:
    return full(onnx, list(x.shape), value)


@lowers("aten::new_full")
def new_full(
    onnx: OnnxBuilder, x: Operand, shape: list[Size], value: Number, *options: Any
) -> Operand:
    return full(onnx, shape, value)


@lowers("aten::scalar_tensor")
def scalar_tensor(onnx: OnnxBuilder, value: Number, *options: Any) -> Operand:
    return full(onnx, [], value)


def filled(value: int, onnx: OnnxBuilder, shape: list[Size], *options: Any) -> Operand:
    return full(onnx, shape, value)


def filled_like(value: int, onnx: OnnxBuilder, x: Operand, *options: Any) -> Operand:
    return full_like(onnx, x, value)


def new_filled(
    value: int, onnx: OnnxBuilder, x: Operand, shape: list[Size], *options: Any
) -> Operand:
    return full(onnx, shape, value)


for _name, _value in (("zeros", 0), ("ones", 1)):
    lowers(f"aten::{_name}")(partial(filled, _value))
    lowers(f"aten::{_name}_like")(partial(filled_like, _value))
    lowers(f"aten::new_{_name}")(partial(new_filled, _value))


@lowers("aten::arange")
def arange(onnx: OnnxBuilder, *arguments: Any) -> Operand:
    require_dtype(onnx.dtype, (INT64, FLOAT32))
    bounds = arguments[:-_TENSOR_OPTIONS]
    types = [value.type for value in onnx.node.inputs[: len(bounds)]]
    require(set(types) == {INT}, "the bounds must be integers")
    if len(bounds) == 1:
        return count_up(onnx, bounds[0]).to(onnx.dtype)
    start, end, step = (*bounds, 1)[:3]
    require(step != 0, "the step is zero")
    length = compute(_range_length, start, end, step)
    return (count_up(onnx, length) * step + start).to(onnx.dtype)


def _range_length(start: int, end: int, step: int) -> int:
    return len(range(start, end, step))
