"""Quantizing, and the layers. Each rounds as its kernel does, and so gives the same integers."""

import math
from functools import partial
from typing import Any

import numpy as np

from ...ir.dtypes import FLOAT32, FLOAT64, INT8, INT32, UINT8, DType
from ...ir.objects import ScriptObject
from ...ir.refusal import require
from ...ops.quantized.conversion import SMALLEST_SCALE
from ...ops.quantized.packed import ConvLayer, Layer, unpack
from ...ops.quantized.tensor import STORAGE_BY_CODE, QuantizedTensor, Quantizer, integers_of
from .. import products
from ..composites import Quantize
from ..elementwise import (
    Convert,
    checked,
    clamp,
    convert,
    equal,
    is_finite,
    maximum,
    minimum,
    rint,
    select,
)
from ..joins import pad
from ..reductions import highest, reduce, total
from ..sources import constant, iota
from ..term import Term
from ..views import along, new_axis, reshape, swap_last, without_axes
from ..weights import evaluated, number_in
from .operands import Quantized
from .products import linear
from .registry import lowers, rule_named

lowers_quantized = partial(lowers, quantized=True)

# Values gather around their zero point, and torch's default for x86 keeps them within seven bits.
_LOW_ZERO_POINT = 96
_EXACT_IN_FLOATS = 2**24 // (255 * 128)  # products of bytes in one sum


def centered(x: Quantized) -> Term:
    return convert(x.term, FLOAT32) - x.quantizer.zero_point  # type: ignore[no-any-return]


def dequantized(x: Any) -> Any:
    return centered(x) * x.quantizer.scale if isinstance(x, Quantized) else x


def _range_of(dtype: DType) -> tuple[int, int]:
    require(dtype in (INT8, UINT8), "it has no lowering for qint32")
    return np.iinfo(dtype).min, np.iinfo(dtype).max


def nearest(levels: Term, dtype: DType, most: int = 255) -> Term:
    low, high = _range_of(dtype)
    return Convert(dtype)(clamp(rint(levels), low, min(most, high)))


def from_steps(steps: Term, quantizer: Quantizer, dtype: DType, relu: bool = False) -> Quantized:
    low, high = (end - quantizer.zero_point for end in _range_of(dtype))
    bounds = max(low, 0) if relu else low, high
    return Quantized(Quantize(dtype, quantizer.zero_point, bounds)(steps), quantizer)


def requantized(values: Term, quantizer: Quantizer, dtype: DType) -> Quantized:
    return from_steps(values * (1 / values.like(quantizer.scale)), quantizer, dtype)


def _quantized(x: Term, scale: Term, zero_point: Term, dtype: DType, most: int = 255) -> Term:
    """The scale is of float32 and the zero point of float64."""
    shifted = convert(x, FLOAT64) * convert(1 / scale, FLOAT64) + zero_point
    return nearest(convert(shifted, FLOAT32), dtype, most)


def known_number(given: Any) -> Any:
    number = number_in(given) if isinstance(given, Term) else given
    require(isinstance(number, int | float), "its scale is known only at run time")
    return number


def quantized_input(x: Term, quantizer: Quantizer, dtype: DType) -> Quantized:
    zero = convert(x.like(quantizer.zero_point), FLOAT64)
    return Quantized(_quantized(x, x.like(quantizer.scale), zero, dtype), quantizer)


@lowers("quantize_per_tensor")
def quantize_per_tensor(x: Term, scale: Any, zero_point: Any, code: int) -> Quantized:
    quantizer = Quantizer(float(known_number(scale)), int(known_number(zero_point)))
    return quantized_input(x, quantizer, STORAGE_BY_CODE[code])


lowers_quantized("dequantize")(dequantized)
lowers_quantized("int_repr")(lambda x: x.term)
lowers_quantized("dim")(lambda x: x.term.ndim)
lowers_quantized("q_scale")(lambda x: x.quantizer.scale)
lowers_quantized("q_zero_point")(lambda x: x.quantizer.zero_point)
lowers_quantized("prim::is_quantized")(lambda x: True)


def _sums(x: Term, zero_point: Term, layer: Layer) -> Term:
    """Of the input less its zero point, times the weights. Both go in as they are stored."""
    weight = layer.weight
    assert isinstance(weight, QuantizedTensor)
    is_symmetric = weight.dtype == INT8 and not np.any(weight.quantizer.zero_point)
    if x.dtype != UINT8 or not is_symmetric or _is_better_in_floats(layer):
        return _sums_in_floats(convert(x, FLOAT32) - convert(zero_point, FLOAT32), layer)
    steps = constant(integers_of(weight))
    offsets = total(convert(steps, INT32), range(1, steps.ndim)) * convert(zero_point, INT32)
    is_mostly_small = zero_point.is_known and int(evaluated(zero_point)) <= _LOW_ZERO_POINT
    if not isinstance(layer, ConvLayer):
        rows = x if x.ndim > 1 else new_axis(x, 0)
        sums = products.Matmul(is_mostly_small)(rows, swap_last(steps))
        sums = reshape(sums, (*x.shape[:-1], steps.shape[0]))
        return convert(sums - _per_output(offsets, sums, layer), FLOAT32)
    image = x if x.ndim == steps.ndim else new_axis(x, 2)  # torch packs 1-d as 2-d of height 1
    margins = ((0, 0),) * len(layer.stride)
    geometry = tuple(layer.stride), margins, tuple(layer.dilation), layer.groups
    window = products.Convolution(*geometry, is_mostly_small)
    sums = window(pad(image, [(n, n) for n in layer.padding], zero_point), steps)
    sums = sums if x.ndim == steps.ndim else without_axes(sums, [2])
    return convert(sums - _per_output(offsets, sums, layer), FLOAT32)


def _is_better_in_floats(layer: Layer) -> bool:
    """A group with one output fills no tile, and outside tiles floats multiply and add faster."""
    if not isinstance(layer, ConvLayer):
        return False
    outputs, *window = layer.weight.shape
    return layer.transposed or (layer.groups == outputs and math.prod(window) <= _EXACT_IN_FLOATS)


def _sums_in_floats(x: Term, layer: Layer) -> Term:
    """The zero point has been taken from `x`."""
    steps = constant(layer.steps)
    if not isinstance(layer, ConvLayer):
        return linear(x, steps, None)
    image = x if x.ndim == steps.ndim else new_axis(x, 2)
    window = layer.stride, layer.padding, layer.dilation, layer.transposed, layer.output_padding
    sums: Term = rule_named("convolution")(image, steps, None, *window, layer.groups)
    return sums if x.ndim == steps.ndim else without_axes(sums, [2])


def _per_output(values: Any, like: Term, layer: Layer) -> Term:
    term = values if isinstance(values, Term) else constant(np.asarray(values, FLOAT32))
    return along(term, 1 if isinstance(layer, ConvLayer) else like.ndim - 1, like.ndim)


def static_layer(relu: bool, x: Quantized, packed: ScriptObject, *options: Any) -> Quantized:
    """Older archives pass the geometry again, before the result's scale and zero point."""
    layer, result = unpack(packed), Quantizer(*options[-2:])
    steps = _sums(x.term, constant(np.asarray(x.quantizer.zero_point, x.term.dtype)), layer)
    unit = layer.scale * x.quantizer.scale
    if layer.bias is not None:
        steps += _per_output(layer.bias / unit, steps, layer)
    steps *= _per_output(unit / result.scale, steps, layer)
    return from_steps(steps, result, x.term.dtype, relu)


def _chosen_quantizer(x: Term, levels: int) -> tuple[Term, Term]:
    """The scale and the zero point that spread `x` and zero over the levels."""
    axes = range(x.ndim)
    extremes = minimum(0, reduce(minimum, x, axes)), maximum(0, highest(x, axes))
    low, high = (convert(reshape(extreme, ()), FLOAT64) for extreme in extremes)
    span = checked(high - low, is_finite(high - low), "a tensor to quantize is not finite")
    scale = select(equal(span, 0), 0.1, span / levels)
    return convert(maximum(SMALLEST_SCALE, scale), FLOAT32), rint(0 - low / scale)


def dynamic_linear(layer: Layer, reduce_range: bool, x: Term) -> Term:
    if isinstance(layer.weight, QuantizedTensor):
        levels = 127 if reduce_range else 255
        scale, zero_point = _chosen_quantizer(x, levels)
        # Rounding the zero point can add one level. A backend may make use of the bound.
        integers = _quantized(x, scale, zero_point, UINT8, most=levels + 1)
        sums = _sums(integers, Convert(UINT8)(zero_point), layer)
        result = sums * (_per_output(layer.scale, sums, layer) * scale)
    else:
        result = linear(x, constant(layer.weight), None)
    return result if layer.bias is None else result + constant(layer.bias)


def _dynamic_layer(relu: bool, x: Term, packed: ScriptObject, reduce_range: bool = False) -> Term:
    result = dynamic_linear(unpack(packed), reduce_range, x)
    return maximum(0, result) if relu else result


for _suffix, _relu in (("", False), ("_relu", True)):
    for _layer in ("linear", "conv1d", "conv2d", "conv3d"):
        lowers_quantized(f"quantized::{_layer}{_suffix}")(partial(static_layer, _relu))
    for _kind in ("dynamic", "dynamic_fp16"):
        lowers(f"quantized::linear{_suffix}_{_kind}")(partial(_dynamic_layer, _relu))
for _rank in (1, 2, 3):
    lowers_quantized(f"quantized::conv_transpose{_rank}d")(partial(static_layer, False))


@lowers("quantized::embedding_byte")
def embedding(packed: ScriptObject, indices: Term, pruned_weights: bool) -> Any:
    return rule_named("embedding")(constant(unpack(packed)), indices)


@lowers("quantized::embedding_bag_byte")
def embedding_bag(packed: ScriptObject, ids: Term, offsets: Term | None, *options: Any) -> Any:
    """Torch sums each bag, whatever the mode."""
    _, _, _, weights, _, has_last_offset = options
    offsets = iota(ids.shape[0]) * ids.shape[1] if offsets is None else offsets
    flat = [x if x is None else reshape(x, [x.numel]) for x in (ids, weights)]
    arguments = flat[0], offsets, False, 0, False, flat[1], has_last_offset
    return rule_named("embedding_bag")(constant(unpack(packed)), *arguments)[0]
