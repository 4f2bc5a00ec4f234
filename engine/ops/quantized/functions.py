"""The `quantized::` operators without packed weights: compute on floats, then quantize again."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ...ir.dtypes import FLOAT32, DType, Tensor
from ...ir.operators import Effects
from ..dispatch import aten
from ..registry import op
from .tensor import (
    QuantizedTensor,
    Quantizer,
    centered,
    dequantize,
    from_steps,
    integers_of,
    quantize,
    quantizer_of,
    requantize,
    with_quantizer,
)

_OUTPUT = "float output_scale, int output_zero_point"
_AFFINE = "Tensor? weight, Tensor? bias"


def _requantized(function: Callable[..., Tensor], position: int, x: Tensor, *others: Any) -> Tensor:
    """Call `function` on floats. The result's scale and zero point are at `position`."""
    rest = (dequantize(each) if isinstance(each, QuantizedTensor) else each for each in others)
    operands: list[Any] = [dequantize(x), *rest]
    quantizer = Quantizer(operands.pop(position), operands.pop(position))
    return requantize(function(*operands), quantizer, x.dtype)


def _through_floats(name: str, before: str, function: Callable[..., Any], after: str = "") -> None:
    position = before.count(",") + 1
    op(f"quantized::{name}({before}, {_OUTPUT}{after}) -> Tensor")(
        partial(_requantized, function, position)
    )


def _then_relu(function: Callable[..., Tensor], *arguments: Any) -> Any:
    return aten.relu(function(*arguments))


def _batch_norm(x: Tensor, weight: Any, bias: Any, mean: Tensor, var: Tensor, eps: float) -> Any:
    return aten.batch_norm(x, weight, bias, mean, var, False, 0.0, eps, False)


def _instance_norm(x: Tensor, weight: Any, bias: Any, eps: float) -> Any:
    return aten.instance_norm(x, weight, bias, None, None, True, 0.0, eps, False)


def _leaky_relu(x: Tensor, negative_slope: float, inplace: bool) -> Any:
    return aten.leaky_relu(x, negative_slope)


_through_floats("hardswish", "Tensor input", aten.hardswish)
_through_floats("sigmoid", "Tensor qx", aten.sigmoid)
_through_floats("softmax", "Tensor qx, int dim", aten.softmax)
_through_floats("leaky_relu", "Tensor qx, Scalar negative_slope, bool inplace", _leaky_relu)
_through_floats("celu", "Tensor self", aten.celu, ", Scalar alpha=1")
_through_floats(
    "elu", "Tensor self", aten.elu, ", Scalar alpha=1, Scalar scale=1, Scalar input_scale=1"
)
_through_floats(
    "layer_norm", f"Tensor input, int[] normalized_shape, {_AFFINE}, float eps", aten.layer_norm
)
_through_floats(
    "group_norm", f"Tensor input, int num_groups, {_AFFINE}, float eps", aten.group_norm
)
_through_floats("instance_norm", f"Tensor input, {_AFFINE}, float eps", _instance_norm)
for _rank in ("", "1d", "2d", "3d"):
    _operands = f"Tensor qx, {_AFFINE}, Tensor mean, Tensor var, float eps"
    _through_floats(f"batch_norm{_rank}", _operands, _batch_norm)
    _through_floats(f"batch_norm{_rank}_relu", _operands, partial(_then_relu, _batch_norm))


def _add(left: Tensor, right: Tensor, scale: float, zero_point: int) -> Tensor:
    total = aten.add(dequantize(left), dequantize(right))
    return requantize(total, Quantizer(scale, zero_point), left.dtype)


def unit_of_products(left: Quantizer, right: Quantizer, scale: float) -> float:
    """How many steps of `scale` a step of `left` times a step of `right` makes."""
    return float(np.float32(left.scale) * right.scale / scale)


def _product(
    multiply: Callable[..., Tensor], left: Tensor, right: Tensor, scale: float, zero_point: int
) -> Tensor:
    unit = unit_of_products(quantizer_of(left), quantizer_of(right), scale)
    steps = multiply(centered(left), centered(right)) * unit
    return from_steps(steps, Quantizer(scale, zero_point), left.dtype)


def steps_of_one(quantizer: Quantizer, dtype: DType) -> float:
    """Torch quantizes the slope of `prelu` above zero as a weight too, so it may be less than 1."""
    return float(centered(quantize(np.ones((), FLOAT32), quantizer, dtype)))


@op(f"quantized::prelu(Tensor qx, Tensor weight, {_OUTPUT}) -> Tensor")
def prelu(x: Tensor, weight: Tensor, scale: float, zero_point: int) -> Tensor:
    one = steps_of_one(quantizer_of(weight), weight.dtype)

    def multiply(steps: Tensor, slopes: Tensor) -> Tensor:
        return np.where(steps > 0, steps * one, aten.prelu(steps, slopes))

    return _product(multiply, x, weight, scale, zero_point)


def after_adding(quantizer: Quantizer, dtype: DType, number: float) -> tuple[int, float, Quantizer]:
    """Move the zero point. Where it would leave the integers' range, widen the scale instead.

    Gives what to add to the steps, what to multiply them by then, and their quantizer.
    """
    limits, shift = np.iinfo(dtype), round(float(number) / quantizer.scale)
    moved = quantizer.zero_point - shift
    widening = (max(limits.max, moved) - min(limits.min, moved)) / (limits.max - limits.min)
    result = Quantizer(quantizer.scale * widening, min(max(moved, limits.min), limits.max))
    return shift, 1 / widening, result


def _add_number(x: Tensor, number: float) -> Tensor:
    shift, factor, result = after_adding(quantizer_of(x), x.dtype, number)
    return from_steps((centered(x) + shift) * factor, result, x.dtype)


def after_multiplying(quantizer: Quantizer, dtype: DType, number: float) -> tuple[int, Quantizer]:
    """The steps take the number's sign, and the scale its size."""
    if number == 0:
        return 0, Quantizer(1.0, 0)
    limits, scale = np.iinfo(dtype), quantizer.scale * abs(float(number))
    if number > 0:
        return 1, Quantizer(scale, quantizer.zero_point)
    return -1, Quantizer(scale, limits.min + limits.max - quantizer.zero_point)


def _multiply_by_number(x: Tensor, number: float) -> Tensor:
    sign, result = after_multiplying(quantizer_of(x), x.dtype, number)
    if sign == 1:
        return with_quantizer(integers_of(x).copy(), result)
    return from_steps(centered(x) * sign, result, x.dtype)


def concatenate(
    tensors: list[Tensor], dim: int, scale: float | None = None, zero_point: int | None = None
) -> Tensor:
    first = quantizer_of(tensors[0])
    quantizer = Quantizer(
        first.scale if scale is None else scale,
        first.zero_point if zero_point is None else zero_point,
    )
    return requantize(aten.cat(list(map(dequantize, tensors)), dim), quantizer, tensors[0].dtype)


def _register_with_relu(kernel: Callable[..., Tensor], *schemas: str) -> None:
    """`{}` marks where each schema's name takes the suffix of the fused form."""
    op(*(schema.format("") for schema in schemas))(kernel)
    op(*(schema.format("_relu") for schema in schemas))(partial(_then_relu, kernel))


_BINARY = "(Tensor qa, Tensor qb, float scale, int zero_point) -> Tensor"
op(f"quantized::matmul{_BINARY}")(partial(_product, np.matmul))
for _name, _with_tensor, _with_number in (
    ("quantized::add", _add, _add_number),
    ("quantized::mul", partial(_product, np.multiply), _multiply_by_number),
):
    _register_with_relu(_with_tensor, _name + "{}" + _BINARY)
    _register_with_relu(
        _with_number,
        _name + "{}.Scalar(Tensor qa, Scalar b) -> Tensor",
        _name + "_scalar{}(Tensor qa, Scalar b) -> Tensor",
        _name + "_scalar{}.Tensor(Tensor qa, Tensor b) -> Tensor",
    )
_register_with_relu(
    concatenate, "quantized::cat{}(Tensor[] qx, int dim, float? scale, int? zero_point) -> Tensor"
)


@op(
    "quantized::relu6(Tensor qx, bool inplace=False) -> Tensor",
    effects=Effects(writes=("qx",), aliases=("qx",), only_if=("inplace",)),
)
def relu6(x: Tensor, inplace: bool) -> Any:
    return aten.hardtanh_(x, 0.0, 6.0) if inplace else aten.hardtanh(x, 0.0, 6.0)
