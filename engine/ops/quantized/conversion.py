"""From floats to quantized tensors and back, and what a model may ask of such a tensor."""

from typing import Any

import numpy as np

from ...errors import ExecutionError, UnsupportedOperatorError
from ...ir.dtypes import FLOAT32, FLOAT64, INT64, DType, Tensor, is_floating
from ..checks import widened
from ..layouts import like_first
from ..registry import op
from .tensor import (
    STORAGE_BY_CODE,
    QuantizedTensor,
    Quantizer,
    dequantize,
    integers_of,
    make_quantized,
    quantize,
    quantizer_of,
    requantize,
)

SMALLEST_SCALE = float(np.float32(6.1e-5))  # float16 must be able to hold a scale
_PER_TENSOR_AFFINE, _PER_CHANNEL_AFFINE = 0, 1
_FAKE_RANGE = "int quant_min, int quant_max"


def _storage(x: Tensor, code: int) -> DType:
    if x.dtype != FLOAT32:
        raise ExecutionError(f"quantize only works on a float32 tensor, not on {x.dtype}")
    if code not in STORAGE_BY_CODE:
        raise UnsupportedOperatorError(f"quantizing to the dtype with code {code} is not supported")
    return STORAGE_BY_CODE[code]


def choose_quantizer(x: Tensor, reduce_range: bool, low: int = 0, high: int = 255) -> Quantizer:
    """The quantizer that spreads `x` and zero over the integers from `low` to `high`."""
    if reduce_range:
        low, high = int(low / 2), int(high / 2)
    smallest, largest = float(x.min(initial=0)), float(x.max(initial=0))
    if not np.isfinite(largest - smallest):
        raise ExecutionError("can't choose a scale for a tensor that holds NaN or infinity")
    scale = (largest - smallest) / (high - low) or 0.1
    zero_point = round(low - smallest / scale)
    return Quantizer(float(np.float32(max(scale, SMALLEST_SCALE))), zero_point)


@op(
    "aten::quantize_per_tensor(Tensor self, float scale, int zero_point, int dtype) -> Tensor",
    "aten::quantize_per_tensor.tensor_qparams(Tensor self, Tensor scale, Tensor zero_point, "
    "int dtype) -> Tensor",
)
def quantize_per_tensor(x: Tensor, scale: Any, zero_point: Any, code: int) -> Tensor:
    quantizer = Quantizer(float(np.asarray(scale).item()), int(np.asarray(zero_point).item()))
    return quantize(x, quantizer, _storage(x, code))


@op("aten::quantize_per_tensor_dynamic(Tensor self, int dtype, bool reduce_range) -> Tensor")
def quantize_per_tensor_dynamic(x: Tensor, code: int, reduce_range: bool) -> Tensor:
    dtype = _storage(x, code)
    limits = np.iinfo(dtype)
    return quantize(x, choose_quantizer(x, reduce_range, limits.min, limits.max), dtype)


@op(
    "aten::quantize_per_channel(Tensor self, Tensor scales, Tensor zero_points, int axis, "
    "int dtype) -> Tensor"
)
def quantize_per_channel(
    x: Tensor, scales: Tensor, zero_points: Tensor, axis: int, code: int
) -> Tensor:
    return requantize(x, Quantizer(scales.copy(), zero_points.copy(), axis), _storage(x, code))


@op(
    "aten::_make_per_tensor_quantized_tensor(Tensor self, float scale, int zero_point) -> Tensor",
    "aten::_make_per_channel_quantized_tensor(Tensor self, Tensor scale, Tensor zero_point, "
    "int axis) -> Tensor",
)
def make_quantized_tensor(integers: Tensor, *parameters: Any) -> Tensor:
    return make_quantized(integers.copy(), *parameters)


@op("aten::dequantize.self(Tensor self) -> Tensor", layout=like_first)
def dequantize_tensor(x: Tensor) -> Tensor:
    return x.astype(FLOAT32) if is_floating(x.dtype) else dequantize(x)


@op("aten::dequantize.tensors(Tensor[] tensors) -> Tensor[]")
def dequantize_list(tensors: list[Tensor]) -> list[Tensor]:
    return list(map(dequantize_tensor, tensors))


@op("aten::int_repr(Tensor self) -> Tensor")
def int_repr(x: Tensor) -> Tensor:
    quantizer_of(x)
    return integers_of(x).copy()


@op("prim::is_quantized(Tensor a) -> bool")
def is_quantized(x: Tensor) -> bool:
    return isinstance(x, QuantizedTensor)


@op("aten::qscheme(Tensor self) -> int")
def qscheme(x: Tensor) -> int:
    return _PER_TENSOR_AFFINE if quantizer_of(x).axis is None else _PER_CHANNEL_AFFINE


def _quantizer_with(scheme: int, x: Tensor) -> Quantizer:
    if qscheme(x) != scheme:
        wanted = "tensor" if scheme == _PER_TENSOR_AFFINE else "channel"
        raise ExecutionError(f"expected a tensor that is quantized per {wanted}")
    return quantizer_of(x)


@op("aten::q_scale(Tensor self) -> float")
def q_scale(x: Tensor) -> float:
    return float(_quantizer_with(_PER_TENSOR_AFFINE, x).scale)


@op("aten::q_zero_point(Tensor self) -> int")
def q_zero_point(x: Tensor) -> int:
    return int(_quantizer_with(_PER_TENSOR_AFFINE, x).zero_point)


@op("aten::q_per_channel_scales(Tensor self) -> Tensor")
def q_per_channel_scales(x: Tensor) -> Tensor:
    return np.array(_quantizer_with(_PER_CHANNEL_AFFINE, x).scale, FLOAT64)


@op("aten::q_per_channel_zero_points(Tensor self) -> Tensor")
def q_per_channel_zero_points(x: Tensor) -> Tensor:
    zero_points = _quantizer_with(_PER_CHANNEL_AFFINE, x).zero_point
    return np.array(zero_points, None if is_floating(zero_points.dtype) else INT64)


@op("aten::q_per_channel_axis(Tensor self) -> int")
def q_per_channel_axis(x: Tensor) -> int | None:
    return _quantizer_with(_PER_CHANNEL_AFFINE, x).axis


@op(
    "aten::fake_quantize_per_channel_affine(Tensor self, Tensor scale, Tensor zero_point, "
    f"int axis, {_FAKE_RANGE}) -> Tensor",
    layout=like_first,
)
def fake_quantize(
    x: Tensor, scale: Any, zero_point: Any, axis: int | None, low: int, high: int
) -> Tensor:
    scale, zero_point = Quantizer(scale, zero_point, axis).broadcast(x.ndim)
    integers = np.clip(np.rint(widened(x) * (1 / scale)) + zero_point, low, high)
    return np.asarray((integers - zero_point) * scale, x.dtype)


@op(
    "aten::fake_quantize_per_tensor_affine(Tensor self, float scale, int zero_point, "
    f"{_FAKE_RANGE}) -> Tensor",
    "aten::fake_quantize_per_tensor_affine.tensor_qparams(Tensor self, Tensor scale, "
    f"Tensor zero_point, {_FAKE_RANGE}) -> Tensor",
    layout=like_first,
)
def fake_quantize_per_tensor(x: Tensor, scale: Any, zero_point: Any, low: int, high: int) -> Tensor:
    return fake_quantize(x, scale, zero_point, None, low, high)


@op(
    "aten::fused_moving_avg_obs_fake_quant(Tensor self, Tensor observer_on, Tensor fake_quant_on, "
    "Tensor(a!) running_min, Tensor(b!) running_max, Tensor(c!) scale, Tensor(d!) zero_point, "
    f"float averaging_const, {_FAKE_RANGE}, int ch_axis, bool per_row_fake_quant=False, "
    "bool symmetric_quant=False) -> Tensor"
)
def observed_fake_quantize(x: Tensor, observer_on: Tensor, is_on: Tensor, *options: Any) -> Tensor:
    """What quantization-aware training leaves in a model that was never converted."""
    _, _, scale, zero_point, _, low, high, axis, is_per_channel, _ = options
    if observer_on.item():
        raise UnsupportedOperatorError(
            "the model still calibrates its quantization: apply `disable_observer` before saving"
        )
    if not is_on.item():
        return x.copy()
    return fake_quantize(x, scale, zero_point, axis if is_per_channel else None, low, high)
