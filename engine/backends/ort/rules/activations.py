"""Activation functions and softmax."""

from typing import Any

from ..builder import OnnxBuilder, Operand
from ..sizes import require
from ..table import lowers
from ..tensors import require_broadcastable, reshape, where
from .arithmetic import floating


@lowers("aten::relu")
def relu(onnx: OnnxBuilder, x: Operand) -> Operand:
    return floating(onnx, x).apply("Relu")


@lowers("aten::relu6")
def relu6(onnx: OnnxBuilder, x: Operand) -> Operand:
    return floating(onnx, x).apply("Clip", 0, 6)


@lowers("aten::leaky_relu")
def leaky_relu(onnx: OnnxBuilder, x: Operand, slope: float) -> Operand:
    require(isinstance(slope, int | float), "the slope must be a constant")
    return floating(onnx, x).apply("LeakyRelu", alpha=float(slope))


@lowers("aten::prelu")
def prelu(onnx: OnnxBuilder, x: Operand, weight: Operand) -> Operand:
    require(x.rank >= 2 and weight.rank == 1, "there must be a slope for each channel")
    slope = reshape(weight, weight.shape + (1,) * (x.rank - 2))
    require_broadcastable(slope.shape, x.shape)
    return floating(onnx, x).apply("PRelu", slope)


def _one_plus_exp_of_minus(x: Operand) -> Operand:
    """ONNX Runtime's own Sigmoid is 0 below -18, and has lost most digits well before."""
    return x.apply("Neg").apply("Exp") + 1


@lowers("aten::sigmoid")
def sigmoid(onnx: OnnxBuilder, x: Operand) -> Operand:
    return 1 / _one_plus_exp_of_minus(floating(onnx, x))


@lowers("aten::silu")
def silu(onnx: OnnxBuilder, x: Operand) -> Operand:
    return x / _one_plus_exp_of_minus(floating(onnx, x))


@lowers("aten::hardsigmoid")
def hardsigmoid(onnx: OnnxBuilder, x: Operand) -> Operand:
    return floating(onnx, x).apply("HardSigmoid", alpha=1 / 6, beta=0.5)


@lowers("aten::hardswish")
def hardswish(onnx: OnnxBuilder, x: Operand) -> Operand:
    return x * hardsigmoid(onnx, x)


@lowers("aten::gelu")
def gelu(onnx: OnnxBuilder, x: Operand, approximate: str = "none") -> Operand:
    op = "com.microsoft:FastGelu" if approximate == "tanh" else "com.microsoft:Gelu"
    require(x.rank > 0, "a tensor must have an axis")
    return floating(onnx, x).apply(op)


@lowers("aten::elu")
def elu(onnx: OnnxBuilder, x: Operand, alpha: float, scale: float, input_scale: float) -> Operand:
    # exp(v) - 1 cancels near 0; with t = tanh(v / 2) it is 2t / (1 - t), which does not.
    t = (floating(onnx, x).apply("Min", 0) * (input_scale / 2)).apply("Tanh")
    positive = x.apply("Relu") if scale == 1 else x.apply("Relu") * scale
    return positive + t / (1 - t) * (2 * alpha * scale)


@lowers("aten::softplus")
def softplus(onnx: OnnxBuilder, x: Operand, beta: float, threshold: float) -> Operand:
    require(threshold <= 80, "torch's exponential would overflow")
    scaled = floating(onnx, x) * beta
    return where(scaled > threshold, x, scaled.apply("Softplus") / beta, x.dtype)


@lowers("aten::mish")
def mish(onnx: OnnxBuilder, x: Operand) -> Operand:
    # tanh(log(1 + e)) is n / (n + 2) for n = e * (e + 2), and 1 from x = 20 on.
    e = floating(onnx, x).apply("Min", 20).apply("Exp")
    n = e * (e + 2)
    return x * (n / (n + 2))


@lowers("aten::softmax")
def softmax(onnx: OnnxBuilder, x: Operand, dim: int, dtype: Any = None) -> Operand:
    return onnx.emit("Softmax", floating(onnx, x), shape=x.shape, axis=x.axis(dim))


@lowers("aten::log_softmax")
def log_softmax(onnx: OnnxBuilder, x: Operand, dim: int, dtype: Any = None) -> Operand:
    return onnx.emit("LogSoftmax", floating(onnx, x), shape=x.shape, axis=x.axis(dim))
