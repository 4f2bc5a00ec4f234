"""Batch, layer, group and instance normalisation."""

from typing import Any

import numpy as np

from ....ir.dtypes import FLOAT32, Tensor
from ..builder import OnnxBuilder, Operand
from ..sizes import Size, product, quotient, require, same
from ..table import lowers
from ..tensors import require_dtype, reshape
from .reductions import float_mean


def _per_channel(x: Operand, vector: Operand) -> Operand:
    same(product(vector.shape), x.shape[1])
    return reshape(vector.to(FLOAT32), (product(vector.shape),) + (1,) * (x.rank - 2))


def _affine(x: Operand, weight: Operand | None, bias: Operand | None) -> Operand:
    x = x if weight is None else x * _per_channel(x, weight)
    return x if bias is None else x + _per_channel(x, bias)


def _scale_of(variance: Tensor, eps: float, weight: Tensor | None) -> Tensor:
    scale: Tensor = (1 if weight is None else weight) / np.sqrt(variance + eps)
    return scale


def _shift_of(mean: Tensor, scale: Tensor, bias: Tensor | None) -> Tensor:
    shift: Tensor = (0 if bias is None else bias) - mean * scale
    return shift


@lowers("aten::batch_norm")
def batch_norm(
    onnx: OnnxBuilder,
    x: Operand,
    weight: Operand | None,
    bias: Operand | None,
    mean: Operand,
    variance: Operand,
    training: bool,
    momentum: Any,
    eps: float,
    cudnn_enabled: bool,
) -> Operand:
    """A scale and a shift, as in torch. A rewrite folds them into a convolution before them."""
    require_dtype(onnx.dtype)
    require(not training, "it uses the batch's statistics")
    require(isinstance(eps, float), "eps must be a constant")
    if all(given is None or given.is_constant for given in (weight, bias, mean, variance)):
        scale = onnx.derive(_scale_of, variance, eps, weight)
        return _affine(x, scale, onnx.derive(_shift_of, mean, scale, bias))
    for given in filter(None, (weight, bias, mean, variance)):
        same(product(given.shape), x.shape[1])
    scale = (weight or 1) / (variance + eps).apply("Sqrt")
    return _affine(x, scale, (bias or 0) - mean * scale)


def _standardized(
    x: Operand, count: int, eps: float, weight: Operand | None = None, bias: Operand | None = None
) -> Operand:
    """With mean 0 and variance 1 over the last `count` axes."""
    onnx = x.builder
    require_dtype(x.dtype)
    if weight is None:
        weight = onnx.tensor(1, FLOAT32).expand(x.shape[-count:])
    op = "LayerNormalization"
    return onnx.emit(op, x, weight, bias, shape=x.shape, axis=-count, epsilon=eps)


def _with_trailing(x: Operand, sizes: list[Size], *parameters: Operand | None) -> Operand:
    """`x`, once its last axes and the parameters are known to have these sizes."""
    count = len(sizes)
    for tensor in filter(None, (x, *parameters)):
        sizes = [same(*pair) for pair in zip(tensor.shape[-count:], sizes, strict=True)]
    return reshape(x, (*x.shape[:-count], *sizes))


@lowers("aten::layer_norm")
def layer_norm(
    onnx: OnnxBuilder,
    x: Operand,
    sizes: list[Size],
    weight: Operand | None,
    bias: Operand | None,
    eps: float,
    cudnn_enable: bool,
) -> Operand:
    return _standardized(_with_trailing(x, sizes, weight, bias), len(sizes), eps, weight, bias)


@lowers("aten::rms_norm")
def rms_norm(
    onnx: OnnxBuilder, x: Operand, sizes: list[Size], weight: Operand | None, eps: float | None
) -> Operand:
    require_dtype(onnx.dtype)
    x = _with_trailing(x, sizes, weight)
    square = float_mean(x * x, range(x.rank - len(sizes), x.rank), True)
    eps = float(np.finfo(np.float32).eps) if eps is None else eps
    result = x * (1 / (square + eps).apply("Sqrt"))
    return result if weight is None else result * weight


@lowers("aten::group_norm")
def group_norm(
    onnx: OnnxBuilder,
    x: Operand,
    groups: Size,
    weight: Operand | None,
    bias: Operand | None,
    eps: float,
    cudnn_enabled: bool,
) -> Operand:
    length = product([quotient([x.shape[1]], [groups]), *x.shape[2:]])
    require(length > 1, "a group has one element")
    rows = reshape(x, (product([x.shape[0], groups]), length))
    return _affine(reshape(_standardized(rows, 1, eps), x.shape), weight, bias)


@lowers("aten::instance_norm")
def instance_norm(
    onnx: OnnxBuilder,
    x: Operand,
    weight: Operand | None,
    bias: Operand | None,
    mean: Operand,
    variance: Operand,
    use_input_stats: bool,
    momentum: Any,
    eps: float,
    cudnn_enabled: bool,
) -> Operand:
    if not use_input_stats:
        return batch_norm(onnx, x, weight, bias, mean, variance, False, momentum, eps, False)
    require(mean is None and variance is None, "it updates the running statistics")
    return group_norm(onnx, x, x.shape[1], weight, bias, eps, cudnn_enabled)
