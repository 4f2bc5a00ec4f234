"""Activation functions, each in the form that gives torch's tails, NaNs and infinities."""

import math

from ..machine.elementary import at_least, at_most, erf, exp, expm1, log1p, tanh
from ..machine.values import Value, select
from ..program.builder import Builder
from ..program.views import View
from .registry import lowers, pointwise, require

_SELU_ALPHA, _SELU_SCALE = 1.6732632423543772, 1.0507009873554805


def relu(x: Value) -> Value:
    return at_least(x, 0)


@lowers("aten::relu")
def rectify(builder: Builder, x: View) -> View:
    result = builder.apply(relu, x)
    builder.rectified.add(result.buffer)
    return result


@pointwise("aten::relu6", dtypes="fi")
def relu6(x: Value) -> Value:
    return at_most(relu(x), 6)


@pointwise("aten::leaky_relu")
def leaky_relu(x: Value, slope: Value) -> Value:
    return select(x > 0, x, x * slope)


@pointwise("aten::threshold")
def threshold(x: Value, limit: Value, value: Value) -> Value:
    return select(x <= limit, value, x)


@pointwise("aten::elu")
def elu(x: Value, alpha: Value, scale: Value, input_scale: Value) -> Value:
    return select(x > 0, x * scale, expm1(x * input_scale) * (alpha * scale))


@pointwise("aten::selu")
def selu(x: Value) -> Value:
    return elu(x, x.like(_SELU_ALPHA), x.like(_SELU_SCALE), x.like(1))


@pointwise("aten::silu")
def silu(x: Value) -> Value:
    return x / (1 + exp(-x))


@pointwise("aten::softplus")
def softplus(x: Value, beta: Value, limit: Value) -> Value:
    return select(x * beta > limit, x, log1p(exp(x * beta)) / beta)


@pointwise("aten::mish")
def mish(x: Value) -> Value:
    return x * tanh(log1p(exp(x)))


@pointwise("aten::log_sigmoid")
def log_sigmoid(x: Value) -> Value:
    return at_most(x, 0) - log1p(exp(-abs(x)))


@pointwise("aten::hardsigmoid")
def hardsigmoid(x: Value) -> Value:
    return relu6(x + 3) / 6


@pointwise("aten::hardswish")
def hardswish(x: Value) -> Value:
    return x * relu6(x + 3) / 6


def _exact_gelu(x: Value) -> Value:
    return x * 0.5 * (1 + erf(x * math.sqrt(0.5)))


def _tanh_gelu(x: Value) -> Value:
    return x * 0.5 * (1 + tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * (x * x * x))))


@lowers("aten::gelu")
def gelu(builder: Builder, x: View, approximate: str = "none") -> View:
    require(approximate in ("none", "tanh"), "the approximation is unknown")
    return builder.apply(_tanh_gelu if approximate == "tanh" else _exact_gelu, x)
