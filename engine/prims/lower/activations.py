"""Activation functions, each in the form that gives torch's tails, NaNs and infinities."""

from ..composites import Gelu, Silu, sigmoid
from ..elementwise import clamp, convert, exp, expm1, log1p, maximum, minimum, select, tanh, widen
from ..term import Term
from .registry import lowers, pointwise

_SELU_ALPHA, _SELU_SCALE = 1.6732632423543772, 1.0507009873554805

pointwise("sigmoid special_expit", floats=True)(sigmoid)
pointwise("silu")(Silu())
pointwise("relu")(lambda x: maximum(0, x))
pointwise("relu6")(lambda x: clamp(x, 0, 6))
pointwise("hardtanh", options=2)(clamp)
pointwise("hardsigmoid")(lambda x: clamp(x + 3, 0, 6) / 6)
pointwise("hardswish")(lambda x: x * clamp(x + 3, 0, 6) / 6)
pointwise("leaky_relu", options=1)(lambda x, slope: select(x > 0, x, x * slope))
pointwise("threshold", options=2)(lambda x, limit, value: select(x <= limit, value, x))
pointwise("hardshrink", options=1)(lambda x, limit: select(abs(x) <= limit, 0, x))
pointwise("softshrink", options=1)(lambda x, limit: x - clamp(x, -limit, limit))
pointwise("mish")(lambda x: x * tanh(log1p(exp(x))))
pointwise("log_sigmoid")(lambda x: minimum(0, x) - log1p(exp(-abs(x))))


@pointwise("elu", options=3)
def elu(x: Term, alpha: Term, scale: Term, input_scale: Term) -> Term:
    return select(x > 0, x * scale, expm1(x * input_scale) * (alpha * scale))


pointwise("selu")(lambda x: elu(x, x.like(_SELU_ALPHA), x.like(_SELU_SCALE), x.like(1)))
pointwise("celu", options=1)(lambda x, alpha: elu(x, alpha, x.like(1), 1 / alpha))


@pointwise("softplus", options=2)
def softplus(x: Term, beta: Term, limit: Term) -> Term:
    return select(x * beta > limit, x, log1p(exp(x * beta)) / beta)


@lowers("gelu")
def gelu(x: Term, approximate: str = "none") -> Term:
    return convert(Gelu(approximate == "tanh")(widen(x)), x.dtype)
