"""Activation functions."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ...errors import ExecutionError
from ...ir.dtypes import Scalar, Tensor, is_integral
from ..checks import check_same_dtype, wrap_dim
from ..dispatch import Aten
from ..registry import composite, op, pointwise
from .comparison import clamp
from .elementary import define_unary
from .error_function import erf
from .operands import (
    AS_FLOAT,
    AS_INEXACT,
    FLOATS,
    INEXACT,
    REALS,
    Domain,
    Formula,
    apply,
    cast_exactly,
    unary,
    unary_schemas,
)

_SELU_ALPHA = 1.6732632423543772
_SELU_SCALE = 1.0507009873554805


def _activation(signature: str, domain: Domain = FLOATS) -> Callable[[Formula], Formula]:
    """Register the decorated formula, with its in-place and `out=` forms."""

    def register(formula: Formula) -> Formula:
        pointwise(f"aten::{signature} -> Tensor", inplace=True, out=True)(unary(formula, domain))
        return formula

    return register


def _one_plus_exp_of_negative(x: Tensor) -> Any:
    result = np.exp(-x)
    result += 1
    return result


def _sigmoid(x: Tensor) -> Any:
    return np.reciprocal(_one_plus_exp_of_negative(x))


def _log_one_plus_exp(x: Tensor) -> Any:
    return np.maximum(x, 0) + np.log1p(np.exp(-abs(x)))


def _hard_sigmoid(x: Tensor) -> Any:
    return (x + 3).clip(0, 6) / 6


define_unary("relu", lambda x: np.maximum(x, 0), REALS)
define_unary("relu6", lambda x: x.clip(0, 6), REALS)
define_unary("sigmoid special_expit", _sigmoid, AS_INEXACT)
define_unary("silu", lambda x: x / _one_plus_exp_of_negative(x), INEXACT)
define_unary("mish", lambda x: x * np.tanh(_log_one_plus_exp(x)), FLOATS)
define_unary("hardsigmoid", _hard_sigmoid, FLOATS)
define_unary("hardswish", lambda x: x * _hard_sigmoid(x), FLOATS)
define_unary("selu", lambda x: elu(x, _SELU_ALPHA, _SELU_SCALE, 1), FLOATS)
op(*unary_schemas("log_sigmoid"), inplace=True, out=True)(  # contiguous, unlike the others
    unary(lambda x: -_log_one_plus_exp(-x), FLOATS)
)


@_activation('gelu(Tensor self, *, str approximate="none")')
def gelu(x: Tensor, approximate: str) -> Any:
    if approximate == "none":
        gate = erf(x * math.sqrt(0.5))
    elif approximate == "tanh":
        gate = np.tanh(math.sqrt(2 / math.pi) * x * (1 + 0.044715 * x * x))
    else:
        raise ExecutionError("approximate argument must be either none or tanh.")
    gate += 1
    gate *= 0.5
    gate *= x
    return gate


@_activation("elu(Tensor self, Scalar alpha=1, Scalar scale=1, Scalar input_scale=1)")
def elu(x: Tensor, alpha: float, scale: float, input_scale: float) -> Any:
    below_zero = np.expm1(np.minimum(x, 0) * input_scale) * alpha
    return (np.maximum(x, 0) + below_zero) * scale


@_activation("celu(Tensor self, Scalar alpha=1.0)")
def celu(x: Tensor, alpha: float) -> Any:
    return elu(x, alpha, 1, 1 / alpha)


@_activation("leaky_relu(Tensor self, Scalar negative_slope=0.01)")
def leaky_relu(x: Tensor, slope: float) -> Any:
    return np.maximum(x, x * slope) if 0 < slope <= 1 else np.where(x > 0, x, x * slope)


@_activation("softplus(Tensor self, Scalar beta=1, Scalar threshold=20)")
def softplus(x: Tensor, beta: float, threshold: float) -> Any:
    scaled = x * beta
    return np.where(scaled > threshold, x, np.log1p(np.exp(scaled)) / beta)


@_activation("hardshrink(Tensor self, Scalar lambd=0.5)")
def hard_shrink(x: Tensor, margin: float) -> Any:
    return np.where(abs(x) <= margin, 0, x)


@_activation("softshrink(Tensor self, Scalar lambd=0.5)")
def soft_shrink(x: Tensor, margin: float) -> Any:
    if margin < 0:
        raise ExecutionError(f"lambda must be greater or equal to 0, but found to be {margin}")
    return x - x.clip(-margin, margin)


@_activation("threshold(Tensor self, Scalar threshold, Scalar value)", REALS)
def threshold(x: Tensor, limit: Scalar, value: Scalar) -> Any:
    return np.where(x <= cast_exactly(limit, x.dtype), cast_exactly(value, x.dtype), x)


@_activation("special_logit(Tensor self, float? eps=None)", AS_FLOAT)
@_activation("logit(Tensor self, float? eps=None)", AS_FLOAT)
def logit(x: Tensor, eps: float | None) -> Any:
    if eps is not None and eps >= 0:
        x = np.where(x < eps, eps, np.minimum(x, 1 - eps))
    return np.log(x / (1 - x))


@pointwise(
    "aten::hardtanh(Tensor self, Scalar min_val=-1, Scalar max_val=1) -> Tensor",
    inplace=True,
    out=True,
)
def hard_tanh(tensor: Tensor, low: float, high: float) -> Tensor:
    if is_integral(REALS.admit(tensor.dtype)):
        low, high = int(low), int(high)
        if tensor.dtype.kind == "u" and min(low, high) < 0:
            raise ExecutionError("cannot do hardtanh on an unsigned type with negative limits")
    return clamp(tensor, low, high)


@composite("aten::prelu(Tensor self, Tensor weight) -> Tensor")
def prelu(aten: Aten, tensor: Tensor, weight: Tensor) -> Any:
    check_same_dtype(tensor, weight)
    FLOATS.admit(tensor.dtype)
    channels = aten.size(tensor, 1) if tensor.ndim > 1 else 1
    if weight.ndim > 1 or (weight.shape not in ((), (1,)) and weight.shape != (channels,)):
        raise ExecutionError("prelu: the weight must hold one value, or one for each channel")
    slopes = aten.reshape(weight, [-1] + [1] * (tensor.ndim - 2) if tensor.ndim > 1 else [])
    return aten.where(aten.gt(tensor, 0), tensor, aten.mul(tensor, slopes))


def _glu_in_steps(aten: Aten, tensor: Tensor, dim: int) -> Any:
    size = aten.size(tensor, dim)
    gate = aten.sigmoid(aten.slice(tensor, dim, size // 2, size))
    return aten.mul(aten.slice(tensor, dim, 0, size // 2), gate)


@pointwise("aten::glu(Tensor self, int dim=-1) -> Tensor", decomposition=_glu_in_steps, out=True)
def glu(tensor: Tensor, dim: int) -> Tensor:
    axis = wrap_dim(dim, tensor.ndim)
    if tensor.ndim == 0 or tensor.shape[axis] % 2:
        raise ExecutionError(f"Halving dimension must be even, but the shape is {tensor.shape}")
    return apply(lambda value, gate: value * _sigmoid(gate), FLOATS, *np.split(tensor, 2, axis))
