"""Batch, instance, layer, group, RMS and weight normalisation."""

import math
from typing import Any

import numpy as np

from ...errors import ExecutionError, UnsupportedOperatorError
from ...ir.dtypes import Tensor
from ...ir.operators import Effects
from ..checks import check_same_dtype, widened
from ..dispatch import Aten
from ..layouts import format_of_first
from ..promotion import math_type
from ..registry import check_writable, composite, op
from .arrays import check_floating, converted, per_channel

WithStatistics = tuple[Tensor, Tensor, Tensor]  # the result, the mean and 1 / standard deviation

_AFFINE = "Tensor input, Tensor? weight, Tensor? bias"
_RUNNING = "Tensor? running_mean, Tensor? running_var"
_RATES = "float momentum, float eps"
_TRIPLE = "(Tensor, Tensor, Tensor)"
_UPDATES_STATISTICS = Effects(writes=("running_mean", "running_var"), only_if=("training",))


def _standardize(rows: Tensor, eps: float) -> tuple[Tensor, Tensor, Tensor]:
    """Fresh rows with mean 0 and variance 1, and the mean and variance that they had."""
    rows, length = np.ascontiguousarray(rows, math_type(rows.dtype)), rows.shape[-1]
    mean = np.add.reduce(rows, axis=-1) / max(length, 1)
    centered = rows - mean[..., None]
    variance = np.add.reduce(np.square(centered), axis=-1) / length
    centered *= _inverse_deviation(variance, eps)[..., None]
    return centered, mean, variance


def _inverse_deviation(variance: Tensor, eps: float) -> Tensor:
    inverse: Tensor = 1 / np.sqrt(variance + eps)
    return inverse


def _scale_and_shift(fresh: Tensor, weight: Tensor | None, bias: Tensor | None) -> None:
    if weight is not None:
        fresh *= widened(weight)
    if bias is not None:
        fresh += widened(bias)


def _scale_and_shift_channels(fresh: Tensor, *affine: Tensor | None) -> None:
    weight, bias = (None if p is None else per_channel(p, fresh.ndim) for p in affine)
    _scale_and_shift(fresh, weight, bias)


def _check_parameters(x: Tensor, shape: tuple[int, ...], *parameters: Tensor | None) -> None:
    """Parameters have the dtype of `x`, or float32 beside half precision."""
    check_floating("normalisation", x)
    for parameter in parameters:
        if parameter is None:
            continue
        if parameter.shape != shape:
            raise ExecutionError(
                f"expected parameters of size {list(shape)} for an input of size "
                f"{list(x.shape)}, but got {list(parameter.shape)}"
            )
        if parameter.dtype != math_type(x.dtype):
            check_same_dtype(x, parameter)


def _check_channels(x: Tensor, *parameters: Tensor | None) -> None:
    if x.ndim < 2:
        raise ExecutionError(f"expected an input with channels, but got size {list(x.shape)}")
    _check_parameters(x, x.shape[1:2], *parameters)


def _with_statistics(
    result: Tensor, mean: Tensor, variance: Tensor, eps: float, x: Tensor, weight: Tensor | None
) -> WithStatistics:
    dtype = (x if weight is None else weight).dtype
    inverse = _inverse_deviation(variance, eps)
    return result.astype(x.dtype, copy=False), np.asarray(mean, dtype), np.asarray(inverse, dtype)


def _update(running: Tensor | None, observed: Tensor, momentum: float) -> None:
    if running is not None:
        check_writable(running)
        running[...] = momentum * observed + (1 - momentum) * widened(running)


@op(
    f"aten::native_batch_norm({_AFFINE}, {_RUNNING}, bool training, {_RATES}) -> {_TRIPLE}",
    f"aten::_native_batch_norm_legit({_AFFINE}, Tensor(a!) running_mean, Tensor(b!) running_var, "
    f"bool training, {_RATES}) -> {_TRIPLE}",
    effects=_UPDATES_STATISTICS,
    layout=format_of_first,
)
def native_batch_norm(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    training: bool,
    momentum: float,
    eps: float,
) -> WithStatistics:
    _check_channels(x, weight, bias, running_mean, running_var)
    if not training:
        result = _apply_running_statistics(x, weight, bias, running_mean, running_var, eps)
        return _with_statistics(result, np.empty(0), np.empty(0), eps, x, weight)
    by_channel = x.swapaxes(0, 1)
    count = math.prod(by_channel.shape[1:])
    rows, mean, variance = _standardize(by_channel.reshape(len(by_channel), count), eps)
    result = np.ascontiguousarray(rows.reshape(by_channel.shape).swapaxes(0, 1))
    _scale_and_shift_channels(result, weight, bias)
    if count:
        _update(running_mean, mean, momentum)
        _update(running_var, variance * count / (count - 1), momentum)
    return _with_statistics(result, mean, variance, eps, x, weight)


def _apply_running_statistics(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    mean: Tensor | None,
    variance: Tensor | None,
    eps: float,
) -> Tensor:
    if mean is None or variance is None:
        raise ExecutionError("running_mean and running_var must be defined in evaluation mode")
    scale = _inverse_deviation(widened(variance), eps)
    _scale_and_shift(scale, weight, None)
    shift = -widened(mean) * scale
    _scale_and_shift(shift, None, bias)
    result: Tensor = widened(x) * per_channel(scale, x.ndim)
    result += per_channel(shift, x.ndim)
    return result


def _decompose_batch_norm(
    aten: Aten,
    x: Any,
    weight: Any,
    bias: Any,
    mean: Any,
    variance: Any,
    training: bool,
    momentum: float,
    eps: float,
    cudnn_enabled: bool,
) -> Any:
    if training:
        raise UnsupportedOperatorError("batch_norm has no decomposition in training mode")
    scale = aten.rsqrt(aten.add(converted(aten, variance, math_type(x.dtype)), eps))
    if weight is not None:
        scale = aten.mul(scale, weight)
    shift = aten.mul(aten.neg(mean), scale)
    if bias is not None:
        shift = aten.add(shift, bias)
    shape = [-1, *[1] * (x.ndim - 2)]
    result = aten.add(aten.mul(x, aten.reshape(scale, shape)), aten.reshape(shift, shape))
    return converted(aten, result, x.dtype)


@op(
    f"aten::batch_norm({_AFFINE}, {_RUNNING}, bool training, {_RATES}, bool cudnn_enabled)"
    " -> Tensor",
    effects=_UPDATES_STATISTICS,
    decomposition=_decompose_batch_norm,
    layout=format_of_first,
)
def batch_norm(x: Tensor, *arguments: Any) -> Tensor:
    return native_batch_norm(x, *arguments[:-1])[0] if x.size else x.copy()


@op(
    f"aten::_native_batch_norm_legit.no_stats({_AFFINE}, bool training, {_RATES}) -> {_TRIPLE}",
    layout=format_of_first,
)
def batch_norm_without_statistics(
    x: Tensor, weight: Tensor | None, bias: Tensor | None, *options: Any
) -> WithStatistics:
    return native_batch_norm(x, weight, bias, None, None, *options)


@op(
    f"aten::_batch_norm_with_update({_AFFINE}, Tensor(a!) running_mean, Tensor(b!) running_var, "
    f"{_RATES}) -> (Tensor, Tensor, Tensor, Tensor)",
    layout=format_of_first,
)
def batch_norm_with_update(*arguments: Any) -> tuple[Tensor, ...]:
    with_training: list[Any] = [*arguments[:5], True, *arguments[5:]]
    return *native_batch_norm(*with_training), np.empty(0, np.uint8)


@op(
    f"aten::instance_norm({_AFFINE}, {_RUNNING}, bool use_input_stats, {_RATES}, "
    "bool cudnn_enabled) -> Tensor",
    effects=Effects(writes=("running_mean", "running_var"), only_if=("use_input_stats",)),
)
def instance_norm(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    use_input_stats: bool,
    momentum: float,
    eps: float,
    cudnn_enabled: bool,
) -> Tensor:
    _check_channels(x, weight, bias, running_mean, running_var)
    if use_input_stats:
        count = math.prod(x.shape[2:])
        rows, mean, variance = _standardize(x.reshape(*x.shape[:2], count), eps)
        result = rows.reshape(x.shape)
        _scale_and_shift_channels(result, weight, bias)
        if len(x):
            _update(running_mean, mean.mean(0), momentum)
            _update(running_var, variance.mean(0) * count / (count - 1), momentum)
    else:
        result = _apply_running_statistics(x, weight, bias, running_mean, running_var, eps)
    return result.astype(x.dtype, copy=False)


def _normalized_axes(x: Any, shape: list[int]) -> list[int]:
    if not 0 < len(shape) <= x.ndim:
        raise ExecutionError(f"normalized_shape={shape} does not fit an input of {x.ndim} axes")
    return list(range(x.ndim - len(shape), x.ndim))


def _normalize_layer(
    x: Tensor, shape: list[int], weight: Tensor | None, bias: Tensor | None, eps: float
) -> tuple[Tensor, Tensor, Tensor]:
    if not shape or x.shape[-len(shape) :] != tuple(shape):
        raise ExecutionError(
            f"normalized_shape={shape} does not match an input of size {list(x.shape)}"
        )
    _check_parameters(x, tuple(shape), weight, bias)
    rows, mean, variance = _standardize(x.reshape(*x.shape[: -len(shape)], math.prod(shape)), eps)
    result = rows.reshape(x.shape)
    _scale_and_shift(result, weight, bias)
    return result.astype(x.dtype, copy=False), mean, variance


@op(
    "aten::native_layer_norm(Tensor input, int[] normalized_shape, Tensor? weight, Tensor? bias, "
    f"float eps) -> {_TRIPLE}"
)
def native_layer_norm(
    x: Tensor, shape: list[int], weight: Tensor | None, bias: Tensor | None, eps: float
) -> WithStatistics:
    result, mean, variance = _normalize_layer(x, shape, weight, bias, eps)
    kept = (*mean.shape, *[1] * len(shape))
    return _with_statistics(result, mean.reshape(kept), variance.reshape(kept), eps, x, weight)


def _divide_by_rms(aten: Aten, x: Any, axes: list[int], eps: float) -> Any:
    return aten.mul(x, aten.rsqrt(aten.add(aten.mean(aten.mul(x, x), axes, True), eps)))


def _decompose_layer_norm(
    aten: Aten, x: Any, shape: list[int], weight: Any, bias: Any, eps: float, cudnn_enable: bool
) -> Any:
    axes, wide = _normalized_axes(x, shape), converted(aten, x, math_type(x.dtype))
    result = _divide_by_rms(aten, aten.sub(wide, aten.mean(wide, axes, True)), axes, eps)
    if weight is not None:
        result = aten.mul(result, weight)
    if bias is not None:
        result = aten.add(result, bias)
    return converted(aten, result, x.dtype)


@op(
    "aten::layer_norm(Tensor input, int[] normalized_shape, Tensor? weight=None, "
    "Tensor? bias=None, float eps=1e-05, bool cudnn_enable=True) -> Tensor",
    decomposition=_decompose_layer_norm,
)
def layer_norm(*arguments: Any) -> Tensor:
    return _normalize_layer(*arguments[:-1])[0]


@composite(
    "aten::rms_norm(Tensor input, int[] normalized_shape, Tensor? weight=None, float? eps=None)"
    " -> Tensor",
    layout=format_of_first,
)
def rms_norm(aten: Aten, x: Any, shape: list[int], weight: Any, eps: float | None) -> Any:
    wide = converted(aten, x, math_type(x.dtype))
    if eps is None:
        eps = float(np.finfo(wide.dtype).eps)
    result = _divide_by_rms(aten, wide, _normalized_axes(x, shape), eps)
    return converted(aten, result if weight is None else aten.mul(result, weight), x.dtype)


def _normalize_groups(
    x: Tensor, groups: int, weight: Tensor | None, bias: Tensor | None, eps: float
) -> WithStatistics:
    _check_channels(x, weight, bias)
    if groups < 1 or x.shape[1] % groups:
        raise ExecutionError(f"{x.shape[1]} channels are not divisible into {groups} groups")
    grouped = x.reshape(len(x), groups, math.prod(x.shape[1:]) // groups)
    rows, mean, variance = _standardize(grouped, eps)
    result = rows.reshape(x.shape)
    _scale_and_shift_channels(result, weight, bias)
    return _with_statistics(result, mean, variance, eps, x, weight)


@op(
    "aten::group_norm(Tensor input, int num_groups, Tensor? weight=None, Tensor? bias=None, "
    "float eps=1e-05, bool cudnn_enabled=True) -> Tensor",
    layout=format_of_first,
)
def group_norm(*arguments: Any) -> Tensor:
    return _normalize_groups(*arguments[:-1])[0]


@op(
    f"aten::native_group_norm({_AFFINE}, int N, int C, int HxW, int group, float eps) -> {_TRIPLE}",
    layout=format_of_first,
)
def native_group_norm(
    x: Tensor, weight: Tensor | None, bias: Tensor | None, *options: Any
) -> WithStatistics:
    *_, groups, eps = options
    return _normalize_groups(x, groups, weight, bias, eps)


@composite("aten::norm_except_dim(Tensor v, int pow=2, int dim=0) -> Tensor")
def norm_except_dim(aten: Aten, v: Any, power: int, dim: int) -> Any:
    if dim == -1:  # torch's way to say "no axis"
        return aten.linalg_vector_norm(v, power)
    others = [axis for axis in range(v.ndim) if axis != dim % v.ndim]
    if not others:
        return aten.linalg_vector_norm(aten.unsqueeze(v, 1), power, [1])
    return aten.linalg_vector_norm(v, power, others, True)


@composite("aten::_weight_norm(Tensor v, Tensor g, int dim=0) -> Tensor")
def weight_norm(aten: Aten, v: Any, g: Any, dim: int) -> Any:
    return aten.mul(v, aten.div(g, norm_except_dim(aten, v, 2, dim)))
